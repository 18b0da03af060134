#include "gpt2/hooks.hpp"

#include "util/fail.hpp"

namespace gpt2 {
namespace {

class FunctionHook : public Hook {
 public:
  FunctionHook(Site site, std::optional<std::size_t> layer, HookFunction function)
      : site_(site), layer_(layer), function_(std::move(function)) {}

  [[nodiscard]] bool applies_to(Site site, std::size_t layer) const override {
    return site == site_ && layer == layer_.value_or(layer);
  }
  void visit(Site /*site*/, std::size_t layer, std::span<const Row> rows, MatrixView values) override {
    function_(layer, rows, values);
  }
  void validate(const Config& config, LayerRange layers) const override {
    if (const std::size_t layer_count = get_layer_count(site_, config); layer_.value_or(0) >= layer_count)
      fail<UsageError>("hook layer {} is out of range for {}, which has layers 0 to {}", *layer_, to_string(site_),
                       layer_count - 1);
    Hook::validate(config, layers);
  }

 private:
  Site site_;
  std::optional<std::size_t> layer_;
  HookFunction function_;
};

}  // namespace

void Hook::validate(const Config& config, LayerRange layers) const {
  const std::size_t end_layer = std::min(layers.end, config.layer_count);
  if ((layers.first == 0 && end_layer == config.layer_count) || signature({})) return;
  std::string skipped_site;
  for (const Site site : list_enum_values<Site>()) {
    for (std::size_t layer = 0; layer < get_layer_count(site, config); ++layer) {
      if (!applies_to(site, layer)) continue;
      if (site == Site::final_norm ? end_layer == config.layer_count : layer >= layers.first && layer < end_layer)
        return;
      skipped_site = fmt::format("{} of layer {}", to_string(site), layer);
    }
  }
  if (skipped_site.empty()) return;
  fail<UsageError>("the hook at {} would never be called: this pass runs only layers [{}, {})", skipped_site,
                   layers.first, end_layer);
}

std::shared_ptr<Hook> hook_at(Site site, std::optional<std::size_t> layer, HookFunction function) {
  return std::make_shared<FunctionHook>(site, layer, std::move(function));
}

}  // namespace gpt2
