#include <fmt/ranges.h>

#include "engine/engine_context.hpp"
#include "gpt2/activations.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

/// Forwards selected rows to the caller's hooks, with their original row indices as positions.
class PositionMappingHook : public Hook {
 public:
  PositionMappingHook(Hooks hooks, std::span<const std::size_t> positions)
      : hooks_(std::move(hooks)), positions_(positions) {}

  [[nodiscard]] bool applies_to(Site site, std::size_t layer) const override {
    return std::ranges::any_of(hooks_, [&](const auto& hook) { return hook->applies_to(site, layer); });
  }
  void validate(const Config& config, LayerRange layers) const override {
    for (const auto& hook : hooks_) hook->validate(config, layers);
  }
  void visit(Site site, std::size_t layer, std::span<const Row> rows, MatrixView values) override {
    std::vector<Row> mapped_rows(rows.begin(), rows.end());
    for (Row& row : mapped_rows) row.position = positions_[row.position];
    for (const auto& hook : hooks_) {
      if (hook->applies_to(site, layer)) hook->visit(site, layer, mapped_rows, values);
    }
  }

 private:
  Hooks hooks_;
  std::span<const std::size_t> positions_;
};

}  // namespace

SublayerResult run_sublayer(Engine& engine, const Component& component, const Array<float>& residual,
                            const IndexList& positions, const Hooks& hooks) {
  const Config& config = engine.config();
  const bool is_mlp = component.kind == Component::Kind::mlp;
  if (!is_mlp && component.kind != Component::Kind::attention)
    fail<UsageError>("specify a sublayer such as mlp.5 or attn.5");
  const std::size_t count = residual.shape().size() > 1 ? residual.shape()[0] : 1;
  if (residual.size() == 0 || residual.size() != count * config.hidden_size) {
    fail("the rows have the shape [{}], but rows of {} are needed; dump one layer of the residual stream",
         fmt::join(residual.shape(), ", "), config.hidden_size);
  }
  SublayerResult result{component, positions.resolve(count), {}};
  const std::vector<std::size_t>& selected = result.positions;
  if (!is_mlp && selected.size() > config.context_length)
    fail("attention reads at most {} rows, not {}; choose some positions", config.context_length, selected.size());
  result.values = Array<float>({selected.size(), config.hidden_size});

  // One hook substitutes the sublayer's input, and another copies its output.
  const auto write_input = [&](std::size_t /*layer*/, std::span<const Row> rows, MatrixView values) {
    for (std::size_t row = 0; row < rows.size(); ++row)
      std::copy_n(&residual[selected[rows[row].position] * config.hidden_size], config.hidden_size,
                  values[row].begin());
  };
  const auto read_output = [&](std::size_t /*layer*/, std::span<const Row> rows, MatrixView values) {
    for (std::size_t row = 0; row < rows.size(); ++row)
      std::ranges::copy(values[row], result.values.row(rows[row].position).begin());
  };
  const Hooks all_hooks = {hook_at(is_mlp ? Site::resid_mid : Site::resid_pre, component.layer, write_input),
                           std::make_shared<PositionMappingHook>(hooks, selected),
                           hook_at(get_column_range(component, config).site, component.layer, read_output)};
  for (std::size_t first = 0; first < selected.size(); first += config.context_length) {
    const Tokens placeholders(std::min(config.context_length, selected.size() - first));
    KvCache cache(config, placeholders.size());
    const SequenceInput segment{&cache, placeholders, 0, first, {count - 1}};
    engine.forward({&segment, 1}, all_hooks, {component.layer, component.layer + 1});
  }
  engine.context().check_finite(result.values);
  return result;
}

}  // namespace gpt2
