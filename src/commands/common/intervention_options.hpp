#pragma once

#include "commands/common/input_options.hpp"

namespace gpt2::commands {

/// Ablation, steering and the other changes to activations during the forward pass.
class InterventionOptions {
 public:
  /// With `input`, each record may name its own positions.
  void declare_options(OptionSet& options, InputOptions* input, bool accepts_hooks = false);
  void validate_options(const OptionSet& options) const;

  /// Returns the edits, followed by the caller's hooks. `text` is how the reference documents are tokenized.
  Hooks create_hooks(FrontEnd& front_end, const TextOptions& text);
  /// The edits that `create_hooks` built, or null if no intervention was specified.
  [[nodiscard]] const std::shared_ptr<Edits>& edits() const { return edits_; }

 private:
  std::vector<std::pair<Edit::Kind, OptionValue>> specifications_;
  IndexList positions_;
  float strength_ = 1;
  std::filesystem::path atlas_;
  InputSource reference_;
  Hooks hooks_;
  std::shared_ptr<Edits> edits_;
};

}  // namespace gpt2::commands
