#include "commands/command.hpp"
#include "util/fail.hpp"

namespace gpt2::commands {
namespace {

/// The block's other sites are computed from placeholder rows, and changes there cannot reach the result.
void reject_hooks_outside(const Component& sublayer, const Hooks& hooks, const Config& config,
                          bool allows_other_layers) {
  using enum Site;
  const auto sites = sublayer.kind == Component::Kind::mlp
                         ? std::vector{resid_mid, mlp_norm, mlp_pre, mlp_post, mlp_out}
                         : std::vector{resid_pre, attn_norm, q, k, v, attn_pattern, z, attn_out};
  for (const Site site : list_enum_values<Site>()) {
    for (std::size_t layer = 0; layer < get_layer_count(site, config); ++layer) {
      if (std::ranges::count(sites, site) > 0 && (allows_other_layers || layer == sublayer.layer)) continue;
      if (std::ranges::any_of(hooks, [&](const auto& hook) { return hook->applies_to(site, layer); }))
        fail<UsageError>("an intervention or hook at {} of layer {} is outside the sublayer", to_string(site), layer);
    }
  }
}

class SublayerCommand : public Command {
 public:
  void declare_options(OptionSet& options) override {
    options.add("part", component_, "mlp.LAYER or attn.LAYER", {.is_positional = true});
    options.add_custom("rows", OptionType::array, "Rows of the residual stream, before the sublayer's norm",
                       [this](const OptionValue& value) { rows_ = value; }, {.is_python_positional = true});
    options.add_indices("positions", positions_, "row", "The rows to process");
    interventions_.declare_options(options, nullptr, true);
  }

  void check_option_combination(const OptionSet& options) override {
    if (!options.is_set("part") || !options.is_set("rows"))
      fail<UsageError>("specify a sublayer such as mlp.5, and {}", options.spell("rows"));
  }

  void execute(const OptionSet& /*options*/, FrontEnd& front_end) override {
    const Config& config = front_end.get_model().config();
    const Component component = parse_component(component_, config);
    const Hooks hooks = interventions_.create_hooks(front_end, {});
    reject_hooks_outside(component, to_hooks(interventions_.edits()), config, false);
    reject_hooks_outside(component, hooks, config, true);
    front_end.write_result([&] {
      const auto* path = std::get_if<std::string>(&rows_);
      const SublayerResult result =
          run_sublayer(front_end.get_engine(), component,
                       path != nullptr ? read_npy_array(*path) : std::get<Array<float>>(rows_), positions_, hooks);
      return Result{.report = Reporter(create_provenance(front_end)).report_sublayer(result), .array = result.values};
    });
  }

 private:
  std::string component_;
  OptionValue rows_;
  IndexList positions_;
};

}  // namespace

const CommandInfo kSublayer = {
    .name = "sublayer",
    .summary = "Run one MLP or attention sublayer on rows of the residual stream",
    .examples = R"(  gpt2 activations "The river bank" --site resid_mid --layers 5 -o rows.npy
  gpt2 sublayer mlp.5 --rows rows.npy --positions last)",
    .create = create_command<SublayerCommand>,
    .has_array = true,
    .needs_tokenizer = false};

}  // namespace gpt2::commands
