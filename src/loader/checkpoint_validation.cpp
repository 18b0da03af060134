#include <algorithm>
#include <cmath>

#include "loader/checkpoint.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

constexpr std::array<std::string_view, 5> kTaskHeadPrefixes = {"score.", "classifier.", "qa_outputs.", "v_head.",
                                                               "multiple_choice_head."};

template <class Predicate>
bool all_values_match(const Tensor& tensor, const Predicate& predicate) {
  std::vector<float> values;
  for (std::size_t first = 0; first < tensor.element_count; first += values.size()) {
    values.resize(std::min<std::size_t>(1 << 16, tensor.element_count - first));
    tensor.read(first, values);
    if (!std::ranges::all_of(values, predicate)) return false;
  }
  return true;
}

}  // namespace

void Checkpoint::reject_peft_tensors() const {
  fail(
      "{} has unmerged LoRA tensors among its weights; save the adapter alone with peft's save_pretrained(), and pass "
      "that directory",
      source_);
}

void Checkpoint::check_no_ignored_tensors() const {
  if (!adapter_ && exists(directory_ / kAdapterConfigName)) {
    fail(
        "{0} has both weights and an adapter, which may already be merged; to apply it to these weights, add --adapter "
        "{0}; if they are merged, also pass the base model as --model",
        directory_.empty() ? "." : directory_.string());
  }
  for (const auto& [name, tensor] : tensors_) {
    const std::string_view module_name = std::string_view(name).substr(0, name.rfind('.'));
    const bool is_weight = name.ends_with(".weight");
    bool is_used =
        module_name == "wte" || module_name == "wpe" || module_name == "lm_head" ? is_weight : module_name == "ln_f";
    if (module_name.starts_with("h."))
      is_used = std::ranges::count(kBlockModules, module_name.substr(module_name.find('.', 2) + 1)) > 0;
    if (!tensor.is_float() || is_mask(name) || (is_used && (is_weight || name.ends_with(".bias")))) continue;
    // A task head, such as a classifier or a value head, does not affect the logits.
    const auto has_prefix = [&, &name = name](std::string_view prefix) { return name.starts_with(prefix); };
    if (std::ranges::any_of(kTaskHeadPrefixes, has_prefix)) continue;
    if (name.find("lora_") != std::string::npos) reject_peft_tensors();
    if (name == "lm_head.bias" && all_values_match(tensor, [](float value) { return value == 0; })) continue;
    fail(
        "{} has the tensor {}, which is not part of GPT-2's architecture; merge it into the other weights, or remove "
        "it",
        source_, name);
  }
}

void Checkpoint::check_unchanged() const {
  for (const auto& file : files_) file->check_unchanged();
}

void Checkpoint::throw_non_finite() const {
  check_unchanged();
  for (const auto& [name, tensor] : tensors_) {
    if (tensor.is_float() && !is_mask(name) &&
        !all_values_match(tensor, [](float value) { return std::isfinite(value); }))
      fail("{}: {} holds NaN or infinite weights; the checkpoint is corrupt", source_, name);
  }
  fail("the model's values overflowed to infinity or NaN; reduce the magnitude of any edit");
}

}  // namespace gpt2
