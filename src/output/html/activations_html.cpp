// All values of a long document would take gigabytes, so the HTML report holds each token's top neurons, and the values
// on all tokens for as many of those neurons as fit.

#include <map>

#include "output/common.hpp"
#include "util/fail.hpp"
#include "util/top_k.hpp"

namespace gpt2 {
namespace {

constexpr std::size_t kMaxTokens = 500'000;
constexpr std::size_t kMaxValues = 2'000'000;
constexpr std::size_t kMaxTopEntries = 300'000;
constexpr std::size_t kMaxNeurons = 3000;
constexpr std::size_t kMaxSavedBytes = std::size_t{192} << 20;  // A larger dump is computed a second time.

/// Numbers are embedded as strings of thousandths, so that the script parses only those that it displays.
void append_number(std::string& list, long number) {
  list.append(list.empty() ? "" : ",").append(std::to_string(number));
}

/// Passes each document's header, and then each of its rows, to callbacks.
class RowSink : public DumpSink {
 public:
  using OnRow = std::function<void(std::size_t position, std::span<const float> values)>;
  RowSink(std::function<void(const Activations&)> on_begin, OnRow on_row)
      : on_begin_(std::move(on_begin)), on_row_(std::move(on_row)) {}

  void begin(const Activations& header) override { on_begin_(*(header_ = &header)); }
  void write_rows(std::span<const float> values, std::span<const std::int32_t> /*indices*/) override {
    for (; !values.empty(); values = values.subspan(header_->get_row_size()))
      on_row_(header_->positions[row_index_++], values.first(header_->get_row_size()));
  }
  void end() override {}

 private:
  std::function<void(const Activations&)> on_begin_;
  OnRow on_row_;
  const Activations* header_ = nullptr;
  std::size_t row_index_ = 0;
};

class ActivationsHtmlBuilder {
 public:
  ActivationsHtmlBuilder(const Reporter& reporter, std::size_t token_count, const ReplayCallback& replay)
      : reporter_(reporter), token_count_(std::max<std::size_t>(1, token_count)), replay_(replay) {
    if (token_count > kMaxTokens)
      fail("an HTML report shows at most {} tokens, but the input has {}; select fewer positions", kMaxTokens,
           token_count);
    replay([&] {
      return std::make_shared<RowSink>([&](const Activations& header) { add_document(header); },
                                       [&](std::size_t position, std::span<const float> row) {
                                         is_pattern() ? add_top_keys(row) : add_top_neurons(position, row);
                                       });
    });
  }

  std::string render(const NeuronProfileProvider& get_profile) {
    if (!layout_) fail("an HTML report requires at least one document");
    Value data = reporter_.serialize_header();
    data.add_all(serialize_layout(*layout_));
    if (!layout_->options.positions.selects_all()) data.add("selected_positions", layout_->options.positions.text());
    if (!is_pattern()) data.add("retained_neurons", serialize_retained_neurons(get_profile));
    for (std::size_t i = 0; i < documents_.size(); ++i)
      documents_[i].add(is_pattern() ? "weights" : "top_neurons", serialized_top_k_[i]);
    return render_html(is_pattern() ? "attention" : "activations", data.add("documents", std::move(documents_)));
  }

 private:
  [[nodiscard]] bool is_pattern() const { return layout_->options.site == Site::attn_pattern; }

  void add_document(const Activations& header) {
    if (layout_ && layout_->options.site != header.layout->options.site)
      fail<UsageError>("an HTML report shows one site");
    layout_ = header.layout;
    if (layout_->options.top > 0 || layout_->options.pool != Pool::none)
      fail<UsageError>("an HTML report does not support top or pool");
    Value& document = documents_.emplace_back(serialize_location(header.input.document.line, std::nullopt));
    document.add_all(serialize_selected_tokens(reporter_.tokenizer(), header));
    if (is_pattern()) document.add("keys", reporter_.tokenizer().decode_each(header.input.ids));
    serialized_top_k_.emplace_back(is_pattern() ? layout_->layers.size() * layout_->neurons.size() : 0);
    max_ranking_scores_.resize(layout_->layers.size() * layout_->neurons.size());
    const std::size_t dump_bytes = token_count_ * header.get_row_size() * sizeof(float);
    if (!is_pattern() && dump_bytes <= kMaxSavedBytes) saved_rows_.reserve(dump_bytes);
  }

  /// Appends each head's top keys as "key,weight,key,weight", with a ';' after each query.
  void add_top_keys(std::span<const float> row) {
    std::vector<std::string>& lists = serialized_top_k_.back();
    const std::size_t key_count = row.size() / lists.size();
    for (std::size_t head = 0; head < lists.size(); ++head) {
      std::string list;
      const auto weights = row.subspan(head * key_count, key_count);
      for (const std::size_t key :
           find_top_k_indices(weights, std::max<std::size_t>(4, kMaxValues / 2 / (token_count_ * lists.size())))) {
        if (to_thousandths(weights[key]) == 0) break;
        append_number(list, static_cast<long>(key));
        append_number(list, to_thousandths(weights[key]));
      }
      lists[head] += list + ';';
    }
  }

  /// Appends one token's top neurons as "neuron,value,neuron,value", with a ';' after each layer.
  void add_top_neurons(std::size_t position, std::span<const float> row) {
    const std::size_t neuron_count = layout_->neurons.size();
    std::string& lists = serialized_top_k_.back().emplace_back();
    if (saved_rows_.size() > 0) std::ranges::copy(row, saved_rows_.as<float>() + saved_row_count_++ * row.size());
    std::vector<float> ranking_scores(neuron_count);
    for (std::size_t layer_index = 0; layer_index < layout_->layers.size(); ++layer_index) {
      std::string list;
      const auto values = row.subspan(layer_index * neuron_count, neuron_count);
      // After GELU, rank by value; at other sites, by magnitude.
      std::ranges::transform(values, ranking_scores.begin(), [&](float value) {
        return layout_->options.site == Site::mlp_post ? value : std::abs(value);
      });
      for (const std::size_t i : find_top_k_indices(
               ranking_scores,
               std::clamp<std::size_t>(kMaxTopEntries / (token_count_ * layout_->layers.size()), 1, 10))) {
        append_number(list, static_cast<long>(layout_->neurons[i]));
        append_number(list, to_thousandths(values[i]));
        // Position 0 has outlier activations, so its neurons get the lowest priority above 0.
        max_ranking_scores_[layer_index * neuron_count + i] = std::max(
            {max_ranking_scores_[layer_index * neuron_count + i], position == 0 ? 0 : ranking_scores[i], 1e-9F});
      }
      lists += list + ';';
    }
  }

  /// Maps each retained neuron's name to its values on all tokens, and the tokens that it promotes and suppresses.
  Value serialize_retained_neurons(const NeuronProfileProvider& get_profile) {
    std::vector<std::size_t> retained =
        find_top_k_indices(max_ranking_scores_, std::min(kMaxNeurons, kMaxValues / token_count_));
    std::erase_if(retained, [&](std::size_t i) { return max_ranking_scores_[i] == 0; });
    std::ranges::sort(retained);
    std::vector<std::string> values(retained.size());
    const auto append_row = [&](std::size_t /*position*/, std::span<const float> row) {
      for (std::size_t i = 0; i < retained.size(); ++i) append_number(values[i], to_thousandths(row[retained[i]]));
    };
    const std::size_t row_size = max_ranking_scores_.size();
    for (std::size_t row = 0; row < saved_row_count_; ++row)
      append_row(0, {saved_rows_.as<float>() + row * row_size, row_size});
    if (saved_row_count_ == 0)
      replay_([&] { return std::make_shared<RowSink>([](const Activations& /*header*/) {}, append_row); });
    saved_rows_ = {};  // Before the LM head is read.

    std::map<std::size_t, std::vector<std::size_t>> by_layer;
    for (const std::size_t i : retained)
      by_layer[layout_->layers[i / layout_->neurons.size()]].push_back(layout_->neurons[i % layout_->neurons.size()]);
    const bool is_mlp_site = layout_->options.site == Site::mlp_post || layout_->options.site == Site::mlp_pre;
    Value fields = Value::Members();
    for (auto next = values.begin(); const auto& [layer, neurons] : by_layer) {
      const auto profiles = is_mlp_site ? get_profile(layer, neurons) : std::vector<NeuronProfile>();
      for (std::size_t i = 0; i < neurons.size(); ++i) {
        Value entry = make_object({{"values", std::move(*next++)}});
        if (is_mlp_site) entry.add_all(serialize_logit_weights(reporter_.tokenizer(), profiles[i]));
        fields.add(fmt::format("{}.{}", layer, neurons[i]), std::move(entry));
      }
    }
    return fields;
  }

  const Reporter& reporter_;
  std::size_t token_count_;
  const ReplayCallback& replay_;
  std::shared_ptr<const DumpLayout> layout_;
  Value::List documents_;
  std::vector<std::vector<std::string>> serialized_top_k_;  // Each document's top neurons or top keys.
  std::vector<float> max_ranking_scores_;                   // Each neuron's maximum; 0 if in no top list.
  AlignedBuffer saved_rows_;
  std::size_t saved_row_count_ = 0;
};

}  // namespace

std::string render_activations_html(const Reporter& reporter, const NeuronProfileProvider& get_profile,
                                    std::size_t token_count, const ReplayCallback& replay) {
  return ActivationsHtmlBuilder(reporter, token_count, replay).render(get_profile);
}

std::string render_activations_html(const Reporter& reporter, const NeuronProfileProvider& get_profile,
                                    std::span<const Activations> documents) {
  std::size_t token_count = 0;
  for (const Activations& document : documents) token_count += document.positions.size();
  return render_activations_html(reporter, get_profile, token_count, [&](const auto& create_sink) {
    for (const Activations& document : documents) {
      const std::shared_ptr<DumpSink> sink = create_sink();
      sink->begin(document);
      const Array<float> values = document.to_float_values();
      sink->write_rows(values, {});
    }
  });
}

}  // namespace gpt2
