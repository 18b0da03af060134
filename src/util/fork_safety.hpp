#pragma once

// fork() copies only the calling thread, so a lock that another thread holds would stay locked in the child, over
// half-updated data. With these types, fork() waits until no thread is in a critical section.

#include <atomic>
#include <mutex>

namespace gpt2 {

/// A mutex that is never locked during fork(). Critical sections may nest. They must not call fork() or user
/// callbacks, or wait for another thread to enter a critical section.
class ForkSafeMutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

/// std::call_once over a ForkSafeMutex. If `initialize` throws, the next call runs it again.
class ForkSafeOnce {
 public:
  template <class Function>
  void call(const Function& initialize) {
    if (is_done()) return;
    const std::lock_guard lock(mutex_);
    if (is_done()) return;
    initialize();
    is_done_.store(true, std::memory_order_release);
  }
  [[nodiscard]] bool is_done() const { return is_done_.load(std::memory_order_acquire); }

 private:
  ForkSafeMutex mutex_;
  std::atomic<bool> is_done_ = false;
};

/// The number of fork() calls between the original process and this one.
unsigned get_fork_generation();

}  // namespace gpt2
