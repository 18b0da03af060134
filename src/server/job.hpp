#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "gpt2/generate.hpp"
#include "server/api.hpp"

namespace gpt2::server {

/// The part of one sample that was generated since its previous update.
struct SampleUpdate {
  std::size_t prompt_index;
  std::size_t sample_index;
  Completion delta;
  bool is_finished;
};

/// One request's work. The engine thread produces its results and never waits; a connection's thread consumes them.
class Job {
 public:
  /// The job finishes after `part_count` parts: one per sample, or one for a command.
  explicit Job(std::size_t part_count) : remaining_count_(part_count) {}

  void push_update(SampleUpdate update) {
    change_state([&] {
      remaining_count_ -= update.is_finished ? 1 : 0;
      updates_.push_back(std::move(update));
    });
  }
  void finish_part() {
    change_state([&] { --remaining_count_; });
  }
  void set_error(int status, const char* message) {
    change_state([&] {
      if (!has_ended()) error_ = {status, message};
    });
    is_cancelled = true;
  }

  /// Waits up to `timeout`, and moves any new updates to `updates`. Returns whether the job is unfinished. Throws its
  /// error.
  bool wait_for_updates(std::chrono::milliseconds timeout, std::vector<SampleUpdate>& updates) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, timeout, [&] { return !updates_.empty() || has_ended(); });
    if (error_) throw HttpError(error_->first, error_->second);
    updates = std::exchange(updates_, {});
    return remaining_count_ > 0;
  }

  [[nodiscard]] std::size_t count_unfinished_parts() {
    const std::lock_guard lock(mutex_);
    return remaining_count_;
  }

  /// Waits up to `timeout` for the job's end, without waking for updates.
  void wait_for_end(std::chrono::milliseconds timeout) {
    std::unique_lock lock(mutex_);
    ended_.wait_for(lock, timeout, [&] { return has_ended(); });
  }

  std::atomic<bool> is_cancelled = false;

 private:
  [[nodiscard]] bool has_ended() const { return remaining_count_ == 0 || error_; }
  void change_state(const auto& change) {
    std::unique_lock lock(mutex_);
    change();
    if (has_ended()) ended_.notify_one();
    lock.unlock();
    changed_.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable ended_;
  std::size_t remaining_count_;
  std::vector<SampleUpdate> updates_;
  std::optional<std::pair<int, std::string>> error_;  // The HTTP status and the message.
};

}  // namespace gpt2::server
