#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "commands/common/model_options.hpp"
#include "python/gil.hpp"

namespace gpt2::python {

/// Serializes the calls on one model, and keeps its engine between them.
struct EngineSlot {
  std::timed_mutex mutex;
  std::atomic<std::thread::id> owner;
  std::unique_ptr<Engine> idle_engine;  ///< The engine between calls. Null while an EngineLease owns it.
};

/// A loaded model.
class ModelHandle {
 public:
  /// Calls `on_download(file, done, total)` and `on_notice(message)` while it fetches files from the Hub.
  ModelHandle(const nb::list& option_values, nb::handle on_download, nb::handle on_notice);
  ModelHandle(const ModelHandle&) = delete;
  ModelHandle& operator=(const ModelHandle&) = delete;
  ~ModelHandle();

  /// This process's slot, valid for the handle's lifetime. Requires the GIL.
  EngineSlot& get_slot();

  commands::ModelOptions options;
  ModelFiles files;
  std::optional<Model> model;
  std::optional<Tokenizer> tokenizer;

 private:
  std::unique_ptr<EngineSlot> slot_ = std::make_unique<EngineSlot>();
  unsigned fork_generation_;
};

/// Exclusive use of an engine for one call. Requires a GilRelease; Ctrl-C interrupts the wait for the slot.
class EngineLease {
 public:
  EngineLease(const ModelHandle& handle, EngineSlot& slot);
  EngineLease(const EngineLease&) = delete;
  EngineLease& operator=(const EngineLease&) = delete;
  ~EngineLease();

  Engine& get_engine() { return *engine_; }

  /// Runs `function` with the slot of this thread's lease unlocked. The lease keeps its engine, so calls that start
  /// meanwhile get another one, and a stream that is never resumed blocks nothing.
  static void run_unlocked(const std::function<void()>& function);

 private:
  EngineSlot& slot_;
  std::unique_lock<std::timed_mutex> lock_;
  std::unique_ptr<Engine> engine_;
  EngineLease* outer_ = nullptr;
};

}  // namespace gpt2::python
