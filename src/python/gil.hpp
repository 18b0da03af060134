#pragma once

// GIL handling that is safe at interpreter exit. Before 3.14, CPython ends a daemon thread with pthread_exit when it
// requests the GIL during finalization, and unwinding through C++ frames then aborts the process. Such a thread is
// parked here instead, as later versions of CPython do themselves.

#include <nanobind/nanobind.h>

#include <chrono>

namespace gpt2::python {

namespace nb = nanobind;

constexpr std::chrono::milliseconds kInterruptCheckInterval{100};

/// Releases the GIL for its lifetime. `poll` may be None; otherwise check_interrupt calls it, and it raises to cancel.
class GilRelease {
 public:
  explicit GilRelease(nb::handle poll = Py_None);
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease();

 private:
  friend class GilAcquire;
  friend void check_interrupt();
  void release();
  void acquire();

  nb::handle poll_;
  GilRelease* outer_;
  PyThreadState* thread_state_ = nullptr;
  std::chrono::steady_clock::time_point last_check_ = std::chrono::steady_clock::now();
};

/// Holds the GIL for its lifetime, on a thread that has a GilRelease.
class GilAcquire {
 public:
  GilAcquire();
  GilAcquire(const GilAcquire&) = delete;
  GilAcquire& operator=(const GilAcquire&) = delete;
  ~GilAcquire();
};

/// Runs Python's signal handlers and the GilRelease's `poll`, at most once per kInterruptCheckInterval.
void check_interrupt();

/// Python bytecode can yield the GIL at any point, so C++ runs it only through call_python and import_module.
nb::object call_python(nb::handle function, const nb::tuple& arguments);
nb::object import_module(const char* name);

/// Makes process exit wait until daemon threads have left the library, whose static objects it destroys.
void register_exit_handler();

}  // namespace gpt2::python
