#pragma once

#include "commands/common/input_options.hpp"

namespace gpt2::commands {

/// The sampling and stopping options of `generate` and `activations --generate`.
struct DecodingOptions {
  /// The options in this group override the model's generation_config.json.
  static constexpr std::string_view kGroup = "Decoding (generation_config.json overrides these defaults)";

  void declare_options(OptionSet& options);
  /// Applies the options over the model's defaults, and validates the result.
  void resolve(const OptionSet& options, FrontEnd& front_end);

  GenerateOptions generate;
  std::optional<std::uint64_t> seed;
};

}  // namespace gpt2::commands
