#include "python/gil.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <thread>
#include <utility>

namespace gpt2::python {
namespace {

thread_local GilRelease* current_release = nullptr;
std::atomic<int> native_thread_count = 0;  // Threads that are running library code without the GIL.

/// `function` calls only CPython's C API, so the only exception is the forced unwinding of pthread_exit.
template <class Function>
auto park_on_thread_exit(const Function& function) {
  try {
    return function();
  } catch (...) {
    while (true) pause();
  }
}

nb::object steal_or_throw(PyObject* object) {
  if (object == nullptr) throw nb::python_error();
  return nb::steal(object);
}

}  // namespace

GilRelease::GilRelease(nb::handle poll) : poll_(poll), outer_(std::exchange(current_release, this)) { release(); }

GilRelease::~GilRelease() {
  acquire();
  current_release = outer_;
}

void GilRelease::release() {
  ++native_thread_count;
  thread_state_ = PyEval_SaveThread();
}

void GilRelease::acquire() {
  --native_thread_count;
  park_on_thread_exit([this] { PyEval_RestoreThread(thread_state_); });
}

GilAcquire::GilAcquire() { current_release->acquire(); }
GilAcquire::~GilAcquire() { current_release->release(); }

void check_interrupt() {
  if (current_release == nullptr) return;  // A library worker thread has no GilRelease.
  const auto now = std::chrono::steady_clock::now();
  if (now - current_release->last_check_ < kInterruptCheckInterval) return;
  current_release->last_check_ = now;
  const GilAcquire gil;
  if (park_on_thread_exit([] { return PyErr_CheckSignals(); }) != 0) throw nb::python_error();
  if (!current_release->poll_.is_none()) call_python(current_release->poll_, nb::make_tuple());
}

nb::object call_python(nb::handle function, const nb::tuple& arguments) {
  return steal_or_throw(park_on_thread_exit([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); }));
}

nb::object import_module(const char* name) {
  return steal_or_throw(park_on_thread_exit([&] { return PyImport_ImportModule(name); }));
}

void register_exit_handler() {
  pthread_atfork(nullptr, nullptr, [] { native_thread_count = 0; });
  Py_AtExit([] {
    // A thread parks at its next check_interrupt. The timeout is for one that is blocked in a read.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
    while (native_thread_count > 0 && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  });
}

}  // namespace gpt2::python
