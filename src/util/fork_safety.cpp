#include "util/fork_safety.hpp"

#include <pthread.h>

#include <chrono>
#include <thread>

namespace gpt2 {
namespace {

// A reader-writer lock with writer preference: critical sections are the readers, and fork() is the writer.
std::atomic<unsigned> critical_thread_count = 0;
std::atomic<unsigned> pending_fork_count = 0;
std::atomic<unsigned> fork_generation = 0;
thread_local unsigned lock_depth = 0;

void wait_until_zero(const std::atomic<unsigned>& counter) {
  while (counter != 0) std::this_thread::sleep_for(std::chrono::microseconds(50));
}

void prepare_fork() {
  ++pending_fork_count;
  wait_until_zero(critical_thread_count);
}

void resume_parent() { --pending_fork_count; }

void resume_child() {
  critical_thread_count = 0;
  pending_fork_count = 0;
  ++fork_generation;
}

[[maybe_unused]] const int kAtforkStatus = pthread_atfork(prepare_fork, resume_parent, resume_child);

}  // namespace

void ForkSafeMutex::lock() {
  if (lock_depth++ == 0) {
    for (++critical_thread_count; pending_fork_count != 0; ++critical_thread_count) {
      --critical_thread_count;
      wait_until_zero(pending_fork_count);
    }
  }
  mutex_.lock();
}

void ForkSafeMutex::unlock() {
  mutex_.unlock();
  if (--lock_depth == 0) --critical_thread_count;
}

unsigned get_fork_generation() { return fork_generation.load(std::memory_order_relaxed); }

}  // namespace gpt2
