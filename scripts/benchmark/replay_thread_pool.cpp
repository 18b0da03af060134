// Replaces util/thread_pool.cpp in the gpt2_replay executable, to estimate scaling on more cores than a machine has.
// It runs each task on the calling thread, times it, and schedules the durations on ideal cores: each has the memory
// bandwidth that the task had, and a barrier is free. simulate.py reads the totals, which it prints on stderr.

#include <algorithm>
#include <iostream>
#include <map>
#include <optional>

#include "util/stopwatch.hpp"
#include "util/thread_pool.hpp"

namespace gpt2 {
namespace {

/// The simulated time from a pool's first task to its last, in seconds.
struct Timeline {
  std::optional<Stopwatch> serial_section;
  double now = 0;
  double background_end = 0;
  double total_work = 0;
  double serial_work = 0;
  std::size_t barrier_count = 0;

  void end_serial_section() {
    const double seconds = serial_section ? serial_section->elapsed_seconds() : 0;
    now += seconds;
    total_work += seconds;
    serial_work += seconds;
  }

  template <class Task>
  double time_task(const Task& task) {
    const Stopwatch stopwatch;
    task();
    const double seconds = stopwatch.elapsed_seconds();
    total_work += seconds;
    return seconds;
  }
};

Timeline& get_timeline(const ThreadPool* pool) {
  static std::map<const ThreadPool*, Timeline> timelines;
  return timelines[pool];
}

}  // namespace

ThreadPool::ThreadPool(std::size_t thread_count) : ranges_(thread_count) { get_timeline(this) = {}; }

ThreadPool::~ThreadPool() {
  const Timeline& timeline = get_timeline(this);
  std::cerr << "replay " << std::max(timeline.now, timeline.background_end) << ' ' << timeline.total_work << ' '
            << timeline.serial_work << ' ' << timeline.barrier_count << '\n';
}

void ThreadPool::run(std::size_t count, const void* body, Invoker invoke) {
  Timeline& timeline = get_timeline(this);
  if (count <= 1 && timeline.serial_section) {
    if (count == 1) invoke(body, 0, 0);
    return;
  }
  timeline.end_serial_section();
  std::vector<double> idle_times(size(), timeline.now);
  idle_times.back() = std::max(timeline.now, timeline.background_end);
  for (std::size_t index = 0; index < count; ++index) {  // With work stealing, the first idle thread takes each task.
    double& idle_time = *std::ranges::min_element(idle_times);
    idle_time += timeline.time_task([&] { invoke(body, index, 0); });
    timeline.now = std::max(timeline.now, idle_time);
  }
  ++timeline.barrier_count;
  background_count_ = size() > 1 && timeline.background_end > timeline.now ? 1 : 0;
  timeline.serial_section.emplace();
}

std::future<void> ThreadPool::enqueue(std::packaged_task<void()> task) {
  Timeline& timeline = get_timeline(this);
  timeline.end_serial_section();
  std::future<void> result = task.get_future();
  timeline.background_end = std::max(timeline.now, timeline.background_end) + timeline.time_task([&] { task(); });
  background_count_ = size() > 1 ? 1 : 0;
  timeline.serial_section.emplace();
  return result;
}

}  // namespace gpt2
