#include "gpt2/contrast.hpp"

#include "interpret/neurons/permutation_test.hpp"
#include "interpret/statistics.hpp"
#include "util/fail.hpp"
#include "util/top_k.hpp"

namespace gpt2 {
namespace {

using SetStats = std::array<RunningStats, 2>;

/// Cohen's d. NaN unless both sets have two values.
float compute_separation(const SetStats& sets) {
  if (sets[0].count() < 2 || sets[1].count() < 2) return NAN;
  return static_cast<float>(compute_cohens_d(sets[0].mean() - sets[1].mean(), sets[0].variance(), sets[1].variance()));
}

}  // namespace

Contrast contrast(Engine& engine, const Tokenizer& tokenizer, const EncodedDocumentReader& first,
                  const EncodedDocumentReader& second, const ContrastOptions& options) {
  if (options.pool == Pool::none)
    fail<UsageError>("contrast requires one row per document; set pool to mean, max or last");
  ActivationDumper dumper(
      engine, tokenizer,
      {.site = options.site, .layers = options.layers, .pool = options.pool, .hooks = options.hooks});
  const std::size_t column_count = dumper.layout().neurons.size();
  const std::vector<std::size_t>& layers = dumper.layout().layers;
  Contrast result{options.site, options.pool, layers, {}, Array<float>({layers.size(), column_count}), {}, NAN};
  std::vector<SetStats> stats(result.difference.size());

  // The permutation test needs both set sizes before the first row.
  std::array<std::vector<EncodedDocument>, 2> documents;
  for (const std::size_t set : {0, 1}) {
    while (std::optional<EncodedDocument> input = (set == 0 ? first : second)()) {
      if (dumper.layout().get_shape(input->ids.size())[0] == 0) {
        ++result.skipped_count;
      } else {
        documents[set].push_back(
            {{.line = input->document.line, .edit_positions = input->document.edit_positions}, std::move(input->ids)});
      }
    }
    result.document_counts[set] = documents[set].size();
    if (result.document_counts[set] == 0)
      fail("the {} set has no document of at least 2 tokens", set == 0 ? "first" : "second");
  }
  std::optional<MaxPermutationTest> null_test;
  if (std::ranges::min(result.document_counts) > 1) null_test.emplace(engine, result.document_counts, stats.size());
  for (const std::size_t set : {0, 1}) {
    for (EncodedDocument& document : documents[set]) {
      dumper.submit(std::move(document), [&, set](const Activations& row) {
        for (std::size_t column = 0; column < stats.size(); ++column) stats[column][set].add(row.values[column]);
        if (null_test) null_test->add_row(row.values);
      });
    }
  }
  dumper.drain();
  if (null_test) result.significance_threshold = null_test->compute_threshold();

  std::vector<float> magnitudes(stats.size());
  for (std::size_t column = 0; column < stats.size(); ++column) {
    result.difference[column] = static_cast<float>(stats[column][0].mean() - stats[column][1].mean());
    const float separation = compute_separation(stats[column]);
    magnitudes[column] = std::abs(std::isnan(separation) ? result.difference[column] : separation);
  }
  for (const std::size_t column : find_top_k_indices(magnitudes, options.top_k)) {
    const MeanEstimate a = stats[column][0].get_estimate();
    const MeanEstimate b = stats[column][1].get_estimate();
    result.top_columns.push_back({result.layers[column / column_count],
                                  column % column_count,
                                  {a.value, b.value},
                                  result.difference[column],
                                  std::hypot(a.standard_error.value_or(NAN), b.standard_error.value_or(NAN)),
                                  compute_separation(stats[column])});
  }
  return result;
}

}  // namespace gpt2
