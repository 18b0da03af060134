#include "engine/engine_context.hpp"

#include <cmath>
#include <utility>

#include "util/fail.hpp"

namespace gpt2 {

EngineContext::EngineContext(Model model, EngineOptions options, ComputeContext compute)
    : model_(std::move(model)),
      options_(std::move(options)),
      state_(std::move(compute)),
      prefix_cache_(model_.config()) {
  state_.before_each_layer = options_.before_each_layer;
}

void EngineContext::multiply_matrices(MatrixView left, MatrixView right, MatrixView output) const {
  plan_fp32_gemm(kernels(), left, to_gemm_weights(right), nullptr, output).run(state_.compute);
}

MatrixView EngineContext::backpropagate_lm_head(MatrixView d_logits, Matrix& d_hidden) {
  return transformer().lm_head.backward(state_.compute, d_logits, d_hidden);
}

void EngineContext::backpropagate(MatrixView d_hidden, const ActivationCache& activations, const Hooks& hooks,
                                  bool use_relp, std::size_t first_layer) const {
  BackwardState backward_state(state_, activations, hooks, use_relp);
  backward_state.first_layer = first_layer;
  transformer().backward(backward_state, d_hidden);
  check_weights_unchanged();
}

MatrixView EngineContext::compute_top_k_logits(MatrixView hidden, std::size_t top_k, float error_margin) {
  const MatrixView logits = transformer().lm_head.compute_top_k_logits(state_.compute, options_.precision, hidden,
                                                                       top_k, error_margin, logits_);
  check_weights_unchanged();
  return logits;
}

Engine& EngineContext::get_draft_engine() {
  if (draft_engine_) return *draft_engine_;
  ComputeContext compute{kernels(), state_.compute.pool, Precision::int8};
  return draft_engine_.emplace(Engine(std::make_unique<EngineContext>(model_, options_, std::move(compute))));
}

void EngineContext::build_draft_model() {
  if (options_.precision == Precision::int8) return;
  get_draft_engine().load_weights();
  draft_stats_.is_built = true;
}

void EngineContext::check_finite(std::span<const float> values) const {
  int non_finite_count = 0;  // Branch-free, so that the loop is vectorized.
  for (const float value : values) non_finite_count += std::isfinite(value) ? 0 : 1;
  if (non_finite_count > 0) throw_non_finite();
}

void EngineContext::throw_non_finite() const { transformer().checkpoint.throw_non_finite(); }

ReentrancyGuard::ReentrancyGuard(const Engine& engine) : context_(engine.context()) {
  if (std::exchange(context_.is_busy_, true))
    fail<UsageError>("a hook or callback cannot run the engine that called it; load the model a second time");
}

}  // namespace gpt2
