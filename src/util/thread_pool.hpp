#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <future>
#include <thread>
#include <vector>

#include "util/fork_safety.hpp"

namespace gpt2 {

/// A work-stealing pool for parallel loops. Decoding one token runs about 60 loops, so dispatch must take under a
/// microsecond. The caller never waits for a worker that has not claimed an index, so a descheduled worker does not
/// stall the loop. After fork(), the child restarts the workers at its first loop.
class ThreadPool {  // NOLINT(clang-analyzer-optin.performance.Padding)
 public:
  explicit ThreadPool(std::size_t thread_count);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  [[nodiscard]] std::size_t size() const { return ranges_.size(); }
  /// Excludes the worker that is running background tasks.
  [[nodiscard]] std::size_t count_available_threads() const { return size() - (background_count_ > 0 ? 1 : 0); }

  /// Calls `body(index, thread)` for each index below `count`, and rethrows the first exception. Not reentrant.
  template <class Body>
  void parallel_for(std::size_t count, const Body& body) {
    run(count, &body, [](const void* erased, std::size_t index, std::size_t thread) {
      (*static_cast<const Body*>(erased))(index, thread);
    });
  }

  /// Runs `task` on the last worker, after the tasks enqueued before it. Meanwhile the other threads take over that
  /// worker's part of each loop, so I/O overlaps with computation on `size()` threads. A pool of one thread runs `task`
  /// at once. Wait for the result before destroying the pool.
  std::future<void> enqueue(std::packaged_task<void()> task);

 private:
  using Invoker = void (*)(const void* body, std::size_t index, std::size_t thread);
  struct alignas(128) WorkRange {
    std::atomic<std::uint64_t> range{0};  // The next index in the low half, the end in the high half.
  };

  void run(std::size_t count, const void* body, Invoker invoke);
  void run_tasks(std::size_t thread);
  void run_background_tasks();
  void run_worker(std::size_t thread);
  void wake_workers();
  void restart_after_fork();
  void start_workers();
  void stop_workers();
  void reset_after_fork();

  std::vector<WorkRange> ranges_;
  const void* body_ = nullptr;
  Invoker invoke_ = nullptr;
  std::atomic<bool> has_error_{false};
  std::exception_ptr error_;
  std::vector<std::thread> workers_;
  unsigned fork_generation_ = 0;
  ForkSafeMutex background_mutex_;
  std::deque<std::packaged_task<void()>> background_tasks_;
  std::atomic<std::size_t> background_count_{0};  // Includes the running task.
  std::atomic<bool> stopping_{false};
  // The caller polls one counter and idle workers poll the other, so each has its own pair of cache lines.
  alignas(128) std::atomic<std::size_t> pending_count_{0};
  alignas(128) std::atomic<std::uint32_t> epoch_{0};
};

}  // namespace gpt2
