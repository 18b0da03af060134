#pragma once

#include <deque>
#include <thread>

#include "server/completion_request.hpp"
#include "server/job.hpp"
#include "util/stopwatch.hpp"

namespace gpt2::server {

/// The one thread that runs the model. All completions share its batch. Commands run one at a time on a second engine,
/// and yield to the batch between their layers.
class EngineThread {
 public:
  /// Packs or quantizes the weights, so that the first request is as fast as the others.
  EngineThread(const ServedModel& served, bool uses_draft);
  /// Abandons any unfinished jobs.
  ~EngineThread();

  std::shared_ptr<Job> submit_completion(const CompletionRequest& request);
  std::shared_ptr<Job> submit_command(std::function<void(Engine&)> command);

 private:
  struct QueuedCompletion {
    std::shared_ptr<Job> job;
    std::shared_ptr<const CompletionRequest> request;
    std::size_t admitted_count = 0;  // Of the samples of all prompts.
  };
  struct QueuedCommand {
    std::shared_ptr<Job> job;
    std::function<void(Engine&)> run;
  };

  void run_loop();
  void step_generation();
  void admit_samples();
  void run_next_command();
  void yield_to_generation();
  /// Removes and returns the first item of `queue`.
  template <class Item>
  std::optional<Item> pop_item(std::deque<Item>& queue);
  template <class Item>
  void push_item(std::deque<Item>& queue, Item item);

  Tokenizer tokenizer_;
  bool uses_draft_;
  Engine engine_;
  Engine command_engine_;
  std::optional<Generator> generator_;
  std::vector<std::weak_ptr<Job>> generating_jobs_;
  bool is_generating_ = false;
  Stopwatch since_last_step_;
  std::shared_ptr<Job> command_job_;

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable has_work_;
  std::deque<QueuedCompletion> completions_;
  std::deque<QueuedCommand> commands_;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace gpt2::server
