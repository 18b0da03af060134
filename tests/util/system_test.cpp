#include "util/system.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <future>

#include "support/catch.hpp"
#include "support/engine_fixture.hpp"
#include "util/fork_safety.hpp"
#include "util/thread_pool.hpp"

#if defined(__has_feature)
#define GPT2_HAS_FEATURE(name) __has_feature(name)
#else
#define GPT2_HAS_FEATURE(name) 0
#endif

namespace gpt2::test {

TEST_CASE("CPU and memory limits come from the cgroup and its ancestors", "[util]") {
  const TempDirectory root;
  const std::size_t cores = get_available_cores(root.path());
  const std::size_t memory = get_available_memory(root.path());
  REQUIRE(cores >= 1);
  REQUIRE(memory > 9000);
  const auto write_cgroup_file = [&](const std::string& name, const char* content) {
    write_bytes(root / "sys/fs/cgroup" / name, content);
  };
  const auto check_limits = [&](std::size_t max_cores, std::size_t bytes) {
    CHECK(get_available_cores(root.path()) == std::min(cores, max_cores));
    CHECK(get_available_memory(root.path()) == bytes);
  };

  SECTION("version 2") {
    write_bytes(root / "proc/self/cgroup", "0::/job:7/step\n");
    write_cgroup_file("job:7/step/cpu.max", "max 100000\n");
    write_cgroup_file("job:7/step/memory.max", "max\n");
    write_cgroup_file("other/cpu.max", "100000 100000\n");
    write_cgroup_file("other/memory.max", "1\n");
    check_limits(cores, memory);
    write_cgroup_file("job:7/step/cpu.max", "150000 100000\n");
    write_cgroup_file("job:7/step/memory.max", "9000\n");
    check_limits(2, 9000);
    write_cgroup_file("job:7/cpu.max", "20000 100000\n");
    write_cgroup_file("job:7/memory.max", "5000\n");
    check_limits(1, 5000);
  }
  SECTION("version 1") {
    const std::string controllers = GENERATE("cpu,cpuacct", "cpuacct,cpu");
    write_bytes(root / "proc/self/cgroup", "5:cpuset:/other\n4:" + controllers + ":/job\n3:memory:/job\n");
    write_cgroup_file("cpu,cpuacct/job/cpu.cfs_quota_us", "-1\n");
    write_cgroup_file("cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
    write_cgroup_file("memory/job/memory.limit_in_bytes", "9223372036854771712\n");
    check_limits(cores, memory);
    write_cgroup_file("cpu,cpuacct/job/cpu.cfs_quota_us", "100000\n");
    write_cgroup_file("memory/job/memory.limit_in_bytes", "9000\n");
    check_limits(1, 9000);
  }
  SECTION("a container whose cgroup is mounted as the root") {
    write_bytes(root / "proc/self/cgroup", GENERATE("0::/\n", "0::/docker/abc\n"));
    write_cgroup_file("cpu.max", "100000 100000\n");
    write_cgroup_file("memory.max", "9000\n");
    check_limits(1, 9000);
  }
  SECTION("malformed files") {
    write_bytes(root / "proc/self/cgroup", "\nwords\n0:\n0::/\n");
    write_cgroup_file("cpu.max", GENERATE("", "100000", "100000 0", "0 100000"));
    write_cgroup_file("memory.max", "");
    check_limits(cores, memory);
  }
}

// ThreadSanitizer aborts a process that starts threads after fork.
#if !defined(__SANITIZE_THREAD__) && !GPT2_HAS_FEATURE(thread_sanitizer)

namespace {

/// Whether `body` returns true in a forked child. SIGALRM kills a child that hangs.
bool succeeds_in_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    try {
      _exit(body() ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

/// The loop body is a barrier, so the loop ends only if every thread runs an index.
bool uses_every_thread(ThreadPool& pool) {
  std::atomic<std::size_t> arrived = 0;
  pool.parallel_for(pool.size(), [&](std::size_t /*index*/, std::size_t /*thread*/) {
    for (++arrived; arrived < pool.size();) std::this_thread::yield();
  });
  return arrived == pool.size();
}

}  // namespace

TEST_CASE("ThreadPool restarts its workers and can be destroyed after fork", "[util]") {
  auto pool = std::make_unique<ThreadPool>(3);
  REQUIRE(uses_every_thread(*pool));
  const auto run_loop = [&] { return uses_every_thread(*pool); };
  const auto destroy_pool = [&] {
    pool.reset();
    return true;
  };
  CHECK(succeeds_in_child(destroy_pool));
  CHECK(succeeds_in_child([&] { return run_loop() && succeeds_in_child(run_loop) && run_loop() && destroy_pool(); }));
  CHECK(run_loop());
}

TEST_CASE("Engine generates the same output after fork", "[util]") {
  EngineFixture fixture({}, {3});
  const auto get_text = [&] {
    return serialize_completions({generate(fixture.engine, fixture.tokenizer, "Hello there", {.logprobs = 1})});
  };
  const std::string expected = get_text();
  CHECK(succeeds_in_child([&] { return get_text() == expected; }));
  CHECK(get_text() == expected);
}

TEST_CASE("fork waits for nested ForkSafeMutex critical sections, so the child sees consistent data", "[util]") {
  ForkSafeMutex outer;
  ForkSafeMutex inner;
  std::atomic<bool> is_updating = false;
  std::atomic<bool> should_stop = false;
  auto writer = std::async(std::launch::async, [&] {
    while (!should_stop) {
      const std::lock_guard outer_lock(outer);
      is_updating = true;
      std::this_thread::sleep_for(std::chrono::microseconds(100));
      const std::lock_guard inner_lock(inner);
      is_updating = false;
    }
  });
  const auto is_consistent = [&] {
    const std::lock_guard lock(outer);
    return !is_updating;
  };
  int fork_count = 0;
  while (fork_count < 50 && succeeds_in_child(is_consistent)) ++fork_count;
  should_stop = true;
  writer.get();
  CHECK(fork_count == 50);
}

// AddressSanitizer's allocator is not fork-safe in every supported compiler.
#if !defined(__SANITIZE_ADDRESS__) && !GPT2_HAS_FEATURE(address_sanitizer)
TEST_CASE("1,000 children can run a model that another thread was packing and quantizing at fork", "[util]") {
  const TinyModel tiny({.layer_count = 1});
  const auto run_model = [](const Model& model) {
    Rows logits;
    for (const Precision precision : {Precision::fp32, Precision::int8}) {
      Engine engine(model, {.thread_count = 1, .precision = precision});
      engine.load_weights();
      logits.push_back(compute_logits(engine, {1}).back());
    }
    return std::pair(model.fingerprint(), logits);
  };
  Model shared_model(tiny.path());
  const auto expected = run_model(shared_model);
  ForkSafeMutex model_mutex;
  std::atomic<bool> should_stop = false;
  auto background_load = std::async(std::launch::async, [&] {
    while (!should_stop) {
      const Model model(tiny.path());
      {
        const std::lock_guard lock(model_mutex);
        shared_model = model;
      }
      run_model(model);
    }
  });
  int fork_count = 0;
  while (fork_count < 1000 && succeeds_in_child([&] { return run_model(shared_model) == expected; })) ++fork_count;
  should_stop = true;
  background_load.get();
  CHECK(fork_count == 1000);
}
#endif

#endif

}  // namespace gpt2::test
