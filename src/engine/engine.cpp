#include <future>

#include "engine/engine_context.hpp"
#include "kernels/dispatch.hpp"
#include "util/fail.hpp"
#include "util/system.hpp"

namespace gpt2 {
namespace {

std::unique_ptr<EngineContext> create_context(const Model& model, EngineOptions options) {
  constexpr std::size_t kMaxThreads = 1024;
  if (options.thread_count > kMaxThreads)
    fail<UsageError>("threads ({}) must be at most {}", options.thread_count, kMaxThreads);
  if (options.thread_count == 0) options.thread_count = get_available_cores();
  if (options.isa == Isa::automatic) options.isa = get_supported_isas().front();
  ComputeContext compute{get_kernels(options.isa), std::make_shared<ThreadPool>(options.thread_count),
                         options.precision};
  return std::make_unique<EngineContext>(model, std::move(options), std::move(compute));
}

}  // namespace

Engine::Engine(const Model& model, const EngineOptions& options) : Engine(create_context(model, options)) {
  context_->transformer().checkpoint.check_no_ignored_tensors();
}
Engine::Engine(std::unique_ptr<EngineContext> context) : context_(std::move(context)) {}
Engine::Engine(Engine&&) noexcept = default;

Engine::~Engine() {
  if (!context_) return;
  context_.reset();
  AlignedBuffer::clear_pool();
}

const Model& Engine::model() const { return context_->model_; }
const EngineOptions& Engine::options() const { return context_->options_; }

MatrixView Engine::forward(std::span<const SequenceInput> batch, const Hooks& hooks, LayerRange layers) {
  const ReentrancyGuard guard(*this);
  for (const auto& hook : hooks) hook->validate(config(), layers);
  try {
    context_->state_.begin_pass(config(), batch, hooks);
    const MatrixView hidden = context_->transformer().forward(context_->state_, layers);
    context_->check_weights_unchanged();
    for (std::size_t row = 0; row < hidden.row_count; ++row) context_->check_finite(hidden[row]);
    return hidden;
  } catch (const Error&) {
    context_->state_.rollback_caches();
    context_->check_weights_unchanged();  // A modified file is the root cause of any other error.
    throw;
  } catch (...) {
    context_->state_.rollback_caches();
    throw;
  }
}

MatrixView Engine::compute_logits(MatrixView hidden) {
  if (hidden.column_count != config().hidden_size || hidden.stride < round_up(hidden.column_count, kLanes))
    fail<UsageError>("hidden must be a view of a Matrix with {} columns", config().hidden_size);
  if (options().before_each_layer) options().before_each_layer();
  const MatrixView output = context_->transformer().lm_head(context_->state_.compute, hidden, context_->logits_);
  context_->check_weights_unchanged();
  return output;
}

void Engine::load_weights() const {
  const ComputeContext& compute = context_->state_.compute;
  const Transformer& transformer = context_->transformer();
  for (const WeightMatrix* weight : transformer.get_weight_matrices())
    weight->get_storage(compute.precision).load(compute);
  if (compute.precision == Precision::int8) transformer.lm_head.weight().get_int4_storage().load(compute);
  context_->check_weights_unchanged();
}

Tokenizer load_tokenizer_with_warm_up(const Engine& engine, const ModelFiles& files, bool needs_lm_head) {
  auto tokenizer = std::async([&] { return Tokenizer::load_with_id_fallback(files, engine.config().vocab_size); });
  const Precision precision = engine.options().precision;
  const ComputeContext single_thread{engine.context().kernels(), std::make_shared<ThreadPool>(1), precision};
  std::vector<const WeightMatrix*> weights = engine.context().transformer().get_weight_matrices();
  if (!needs_lm_head) weights.pop_back();
  for (const WeightMatrix* weight : weights) {
    if (tokenizer.wait_for(std::chrono::seconds(0)) != std::future_status::timeout) break;
    weight->get_storage(precision).warm_up(single_thread);
  }
  return tokenizer.get();
}

}  // namespace gpt2
