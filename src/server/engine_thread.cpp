#include "server/engine_thread.hpp"

#include "engine/engine_context.hpp"

namespace gpt2::server {
namespace {

EngineOptions add_layer_callback(EngineOptions options, std::function<void()> callback) {
  options.before_each_layer = std::move(callback);
  return options;
}

/// How much of a sample its earlier updates covered.
struct SampleCursor {
  std::size_t text_size = 0;
  std::size_t token_count = 0;

  Completion take_delta(const Completion& completion) {
    if (token_count == 0) {
      *this = {completion.text.size(), completion.ids.size()};
      return completion;
    }
    const auto take_tail = [&](const auto& items) {
      return std::decay_t<decltype(items)>(
          items.begin() + static_cast<std::ptrdiff_t>(std::min(token_count, items.size())), items.end());
    };
    Completion delta{take_tail(completion.ids), completion.text.substr(text_size), completion.finish,
                     take_tail(completion.logprobs), take_tail(completion.alternatives)};
    *this = {completion.text.size(), completion.ids.size()};
    return delta;
  }
};

/// Returns the request for one sample. `index` counts the samples of all prompts.
Request create_request(const std::shared_ptr<Job>& job, const CompletionRequest& completion, std::size_t index) {
  const std::size_t prompt_index = index / completion.options.samples;
  const std::size_t sample_index = index % completion.options.samples;
  Request request{.prompt = completion.prompts[prompt_index].ids,
                  .line = prompt_index + 1,
                  .options = completion.options,
                  .first_sample_index = sample_index};
  request.options->samples = 1;
  request.options->is_cancelled = [job] { return job->is_cancelled.load(); };
  request.on_update = [=, is_streaming = completion.is_streaming, cursor = SampleCursor()](
                          std::size_t /*index*/, const Completion& so_far, bool is_finished) mutable {
    if (is_streaming || is_finished)
      job->push_update({prompt_index, sample_index, cursor.take_delta(so_far), is_finished});
  };
  request.on_error = [job](const Error& error) { job->set_error(400, error.what()); };
  return request;
}

}  // namespace

EngineThread::EngineThread(const ServedModel& served, bool uses_draft)
    : tokenizer_(served.tokenizer),
      uses_draft_(uses_draft),
      engine_(served.model, served.options.engine),
      command_engine_(served.model, add_layer_callback(served.options.engine, [this] { yield_to_generation(); })),
      generator_(std::in_place, engine_, tokenizer_, GenerateOptions()) {
  engine_.load_weights();
  if (uses_draft) engine_.context().build_draft_model();
  thread_ = std::thread(&EngineThread::run_loop, this);
}

EngineThread::~EngineThread() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  has_work_.notify_one();
  thread_.join();
}

template <class Item>
std::optional<Item> EngineThread::pop_item(std::deque<Item>& queue) {
  const std::lock_guard lock(mutex_);
  if (queue.empty()) return std::nullopt;
  Item item = std::move(queue.front());
  queue.pop_front();
  return item;
}

template <class Item>
void EngineThread::push_item(std::deque<Item>& queue, Item item) {
  const std::lock_guard lock(mutex_);
  std::erase_if(queue, [](const Item& queued) { return queued.job->is_cancelled.load(); });
  queue.push_back(std::move(item));
  has_work_.notify_one();
}

std::shared_ptr<Job> EngineThread::submit_completion(const CompletionRequest& request) {
  auto job = std::make_shared<Job>(request.count_samples());
  const auto copy = std::make_shared<CompletionRequest>(request);
  copy->options.draft = request.options.draft && uses_draft_;
  push_item(completions_, {job, copy});
  return job;
}

std::shared_ptr<Job> EngineThread::submit_command(std::function<void(Engine&)> command) {
  auto job = std::make_shared<Job>(1);
  push_item(commands_, {job, std::move(command)});
  return job;
}

void EngineThread::run_loop() {
  while (true) {
    {
      std::unique_lock lock(mutex_);
      has_work_.wait(lock,
                     [&] { return is_generating_ || is_stopping_ || !completions_.empty() || !commands_.empty(); });
      if (is_stopping_) return;
    }
    step_generation();
    run_next_command();
  }
}

void EngineThread::step_generation() try {
  admit_samples();
  is_generating_ = generator_->step();
  since_last_step_ = {};
} catch (const std::exception& error) {
  // Requests were validated, so the cause is the model's file or a lack of memory.
  for (const std::weak_ptr<Job>& entry : std::exchange(generating_jobs_, {})) {
    if (const auto job = entry.lock()) job->set_error(500, error.what());
  }
  generator_.emplace(engine_, tokenizer_, GenerateOptions());
}

/// Takes one sample from each request in turn, so that a large request does not starve the others.
void EngineThread::admit_samples() {
  constexpr std::size_t kMaxRunningPerRequest = 28;  // Leaves part of the batch free for a new request.
  constexpr double kMaxAdmissionSeconds = 0.02;
  std::erase_if(generating_jobs_, std::mem_fn(&std::weak_ptr<Job>::expired));
  const Stopwatch stopwatch;
  const Job* first_skipped = nullptr;
  while (!generator_->is_full() && stopwatch.elapsed_seconds() < kMaxAdmissionSeconds) {
    std::optional<QueuedCompletion> next = pop_item(completions_);
    if (!next) return;
    if (next->job->is_cancelled) continue;
    const std::size_t sample_count = next->request->count_samples();
    const bool has_cycled = next->job.get() == first_skipped;
    if (next->job->count_unfinished_parts() - (sample_count - next->admitted_count) < kMaxRunningPerRequest) {
      if (next->admitted_count == 0) generating_jobs_.push_back(next->job);
      generator_->enqueue(create_request(next->job, *next->request, next->admitted_count++));
      first_skipped = nullptr;
    } else if (first_skipped == nullptr) {
      first_skipped = next->job.get();
    }
    if (next->admitted_count < sample_count) push_item(completions_, std::move(*next));
    if (has_cycled) return;
  }
}

void EngineThread::run_next_command() {
  const std::optional<QueuedCommand> next = pop_item(commands_);
  if (!next) return;
  command_job_ = next->job;
  try {
    next->run(command_engine_);
    next->job->finish_part();
  } catch (const std::exception& error) {
    next->job->set_error(get_http_status(error), error.what());
  }
}

void EngineThread::yield_to_generation() {
  constexpr double kTimeSliceSeconds = 0.05;
  if (command_job_->is_cancelled) fail("the request was cancelled");
  if (since_last_step_.elapsed_seconds() > kTimeSliceSeconds) step_generation();
}

}  // namespace gpt2::server
