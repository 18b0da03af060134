// Computes the means for mean ablation, from reference documents or an atlas.

#include "engine/window_batcher.hpp"
#include "gpt2/activations.hpp"
#include "gpt2/edits.hpp"
#include "interpret/neurons/atlas_file.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

struct MeanAccumulator : Hook {
  struct Sum {
    Edit* edit;
    ColumnRange columns;
    std::vector<double> values;
    std::size_t row_count = 0;
  };

  [[nodiscard]] bool applies_to(Site site, std::size_t layer) const override {
    return std::ranges::any_of(sums,
                               [&](const Sum& sum) { return sum.columns.site == site && sum.columns.layer == layer; });
  }
  void visit(Site site, std::size_t layer, std::span<const Row> rows, MatrixView values) override {
    for (Sum& sum : sums) {
      for (std::size_t row = 0; sum.columns.site == site && sum.columns.layer == layer && row < rows.size(); ++row) {
        if (rows[row].position < batcher->get_chunk(rows[row]).result_begin) continue;
        ++sum.row_count;
        for (std::size_t i = 0; i < sum.columns.count; ++i) sum.values[i] += values[row][sum.columns.first + i];
      }
    }
  }

  std::vector<Sum> sums;
  std::optional<WindowBatcher> batcher;
};

struct NoResultJob : WindowBatcher::Job {
  void finish() override {}
};

}  // namespace

void compute_ablation_means(std::vector<Edit>& edits, Engine& engine, const EncodedDocumentReader& documents) {
  MeanAccumulator accumulator;
  WindowBatcher::Options batcher_options{
      .result_source = WindowBatcher::ResultSource::activations, .result_hook = &accumulator, .end_layer = 0};
  for (Edit& edit : edits) {
    if (edit.kind != Edit::Kind::ablate_mean) continue;
    const ColumnRange columns = edit.get_target_columns(engine.config());
    accumulator.sums.push_back({&edit, columns, std::vector<double>(columns.count)});
    batcher_options.end_layer = std::max(batcher_options.end_layer, columns.layer + 1);
  }
  if (accumulator.sums.empty()) return;
  WindowBatcher& batcher = accumulator.batcher.emplace(engine, batcher_options);
  while (std::optional<EncodedDocument> document = documents()) {
    const auto job = std::make_shared<NoResultJob>();
    job->tokens = std::move(document->ids);
    job->result_begin = 1;
    batcher.submit(job);
  }
  batcher.drain();
  for (const MeanAccumulator::Sum& sum : accumulator.sums) {
    if (sum.row_count == 0)
      fail("mean ablation requires a reference document of at least 2 tokens, because position 0 is excluded");
    sum.edit->values.clear();
    for (const double total : sum.values)
      sum.edit->values.push_back(static_cast<float>(total / static_cast<double>(sum.row_count)));
  }
}

void compute_ablation_means(std::vector<Edit>& edits, const Model& model, const std::filesystem::path& atlas) {
  for (Edit& edit : edits) {
    if (edit.kind != Edit::Kind::ablate_mean) continue;
    const ColumnRange columns = edit.get_target_columns(model.config());
    if (columns.site != Site::mlp_post) {
      fail<UsageError>("an atlas has the means of neurons and MLPs, but not of {}; use reference instead of atlas",
                       edit.component.name());
    }
    AtlasReader reader(atlas, &model);
    if (reader.header().token_count == 0) fail("{} covers no tokens, so it has no means", atlas.string());
    edit.values.clear();
    for (std::size_t i = 0; i < columns.count; ++i)
      edit.values.push_back(static_cast<float>(reader.read_neuron(columns.layer, columns.first + i).mean));
    edit.atlas = atlas.string();
  }
}

}  // namespace gpt2
