#include "util/thread_pool.hpp"

#include <utility>

#include "gpt2/array.hpp"
#include "util/fail.hpp"
#include "util/fork_safety.hpp"
#include "util/stopwatch.hpp"

namespace gpt2 {
namespace {

/// Polls `is_ready` for up to `seconds`: it spins first, because most waits are short, and then yields.
template <class Predicate>
bool spin_until(double seconds, const Predicate& is_ready) {
  for (int spin = 0; spin < 256; ++spin) {
    if (is_ready()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
  for (const Stopwatch stopwatch; stopwatch.elapsed_seconds() < seconds; std::this_thread::yield()) {
    if (is_ready()) return true;
  }
  return false;
}

}  // namespace

ThreadPool::ThreadPool(std::size_t thread_count) : ranges_(thread_count) { start_workers(); }

ThreadPool::~ThreadPool() { stop_workers(); }

void ThreadPool::start_workers() {
  fork_generation_ = get_fork_generation();
  try {
    for (std::size_t thread = 1; thread < size(); ++thread)
      workers_.emplace_back([this, thread] { run_worker(thread); });
  } catch (const std::system_error& error) {
    stop_workers();
    fail("cannot start {} threads ({}); use fewer threads", size(), error.what());
  }
}

void ThreadPool::stop_workers() {
  reset_after_fork();
  stopping_ = true;
  wake_workers();
  for (std::thread& worker : workers_) worker.join();
  workers_.clear();
}

/// fork() copies only the calling thread, so the workers' handles can be neither joined nor destroyed.
void ThreadPool::reset_after_fork() {
  if (fork_generation_ == get_fork_generation()) return;
  for (std::thread& worker : workers_) new (&worker) std::thread();
  workers_.clear();
  // Another thread of the parent may have been inside a loop.
  for (WorkRange& work : ranges_) work.range = 0;
  new (&error_) std::exception_ptr();
  has_error_ = false;
  new (&background_tasks_) std::deque<std::packaged_task<void()>>();  // They are the parent's to run.
  background_count_ = 0;
}

void ThreadPool::restart_after_fork() {
  if (fork_generation_ == get_fork_generation()) return;
  reset_after_fork();
  start_workers();
}

void ThreadPool::wake_workers() {
  ++epoch_;
  epoch_.notify_all();
}

std::future<void> ThreadPool::enqueue(std::packaged_task<void()> task) {
  std::future<void> result = task.get_future();
  if (size() == 1) {
    task();
    return result;
  }
  restart_after_fork();
  {
    const std::lock_guard lock(background_mutex_);
    background_tasks_.push_back(std::move(task));
  }
  ++background_count_;
  wake_workers();
  return result;
}

void ThreadPool::run_background_tasks() {
  for (; background_count_ > 0; --background_count_) {
    std::unique_lock lock(background_mutex_);
    std::packaged_task<void()> task = std::move(background_tasks_.front());
    background_tasks_.pop_front();
    lock.unlock();
    task();
  }
}

void ThreadPool::run(std::size_t count, const void* body, Invoker invoke) {
  if (count <= 1 || size() == 1) {
    for (std::size_t index = 0; index < count; ++index) invoke(body, index, 0);
    return;
  }
  restart_after_fork();
  body_ = body;
  invoke_ = invoke;
  pending_count_.store(count, std::memory_order_relaxed);
  for (std::size_t thread = 0; thread < size(); ++thread) {
    const std::uint64_t first = ceil_div(count * thread, size());
    const std::uint64_t end = ceil_div(count * (thread + 1), size());
    ranges_[thread].range.store(end << 32 | first, std::memory_order_release);
  }
  wake_workers();

  run_tasks(0);
  while (!spin_until(1, [&] { return pending_count_.load(std::memory_order_acquire) == 0; })) {
  }
  if (!error_) return;
  has_error_ = false;
  std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::run_tasks(std::size_t thread) {
  std::size_t completed_count = 0;
  // The caller visits every range, so that no index is missed. A worker visits only those 0, 1, 2, 4, ... after its
  // own.
  for (std::size_t offset = 0; offset < size(); offset += thread == 0 || offset == 0 ? 1 : offset) {
    auto& range = ranges_[(thread + offset) % size()].range;
    const bool is_owner = offset == 0;  // Steal from the end, so that the owner reads memory sequentially.
    for (std::uint64_t seen = range.load(); (seen & UINT32_MAX) < seen >> 32;) {
      if (!range.compare_exchange_weak(seen, is_owner ? seen + 1 : seen - (std::uint64_t{1} << 32))) continue;
      try {
        // The loop cannot end while an index is claimed, so body_ and invoke_ are current.
        invoke_(body_, is_owner ? seen & UINT32_MAX : (seen >> 32) - 1, thread);
      } catch (...) {
        if (!has_error_.exchange(true)) error_ = std::current_exception();
      }
      ++completed_count;
      seen = range.load();
    }
  }
  if (completed_count > 0) pending_count_.fetch_sub(completed_count, std::memory_order_release);
}

void ThreadPool::run_worker(std::size_t thread) {
  constexpr double kSpinSeconds = 1e-3;
  for (std::uint32_t seen_epoch = 0; !stopping_;) {
    if (!spin_until(kSpinSeconds, [&] { return epoch_.load() != seen_epoch; })) epoch_.wait(seen_epoch);
    seen_epoch = epoch_.load();
    if (thread + 1 == size()) run_background_tasks();
    run_tasks(thread);
  }
}

}  // namespace gpt2
