#include "python/model_handle.hpp"

#include <utility>

#include "python/convert.hpp"
#include "util/fork_safety.hpp"

namespace gpt2::python {
namespace {

thread_local EngineLease* current_lease = nullptr;

}  // namespace

ModelHandle::ModelHandle(const nb::list& option_values, nb::handle on_download, nb::handle on_notice)
    : fork_generation_(get_fork_generation()) {
  commands::OptionSet option_set(commands::Interface::python);
  options.declare_options(option_set);
  assign_options(option_set, option_values, nullptr);
  options.engine.before_each_layer = check_interrupt;

  HubOptions hub = options.hub;
  hub.needs_vocabulary = false;
  hub.check_interrupt = check_interrupt;
  hub.on_progress = [on_download](const std::string& file, std::size_t done, std::size_t total) {
    const GilAcquire gil;
    call_python(on_download, nb::make_tuple(file, done, total));
  };
  hub.on_notice = [on_notice](const std::string& message) {
    const GilAcquire gil;
    call_python(on_notice, nb::make_tuple(to_python(message)));
  };
  const GilRelease no_gil;
  files = find_model_files(options.names, hub);
  slot_->idle_engine = std::make_unique<Engine>(model.emplace(files, options.engine.thread_count), options.engine);
  tokenizer = load_tokenizer_with_warm_up(*slot_->idle_engine, files);
}

ModelHandle::~ModelHandle() { get_slot(); }  // An inherited slot that is in use must not be destroyed.

EngineSlot& ModelHandle::get_slot() {
  // fork() copies only the calling thread, so a slot that was locked at that time is never unlocked. It is leaked.
  const bool is_inherited = fork_generation_ != get_fork_generation();
  fork_generation_ = get_fork_generation();
  if (is_inherited && !std::unique_lock(slot_->mutex, std::try_to_lock)) {
    [[maybe_unused]] const EngineSlot* leaked = slot_.release();
    slot_ = std::make_unique<EngineSlot>();
  }
  return *slot_;
}

EngineLease::EngineLease(const ModelHandle& handle, EngineSlot& slot)
    : slot_(slot), lock_(slot.mutex, std::defer_lock) {
  if (slot_.owner == std::this_thread::get_id())
    throw UsageError("a hook or progress callback cannot use the model that is calling it; load a second one");
  while (!lock_.try_lock_for(kInterruptCheckInterval)) check_interrupt();
  engine_ =
      slot_.idle_engine ? std::move(slot_.idle_engine) : std::make_unique<Engine>(*handle.model, handle.options.engine);
  slot_.owner = std::this_thread::get_id();
  outer_ = std::exchange(current_lease, this);
}

EngineLease::~EngineLease() {
  current_lease = outer_;
  if (!lock_ && !lock_.try_lock()) return;  // The call ended while unlocked, and another has an engine to return.
  slot_.idle_engine = std::move(engine_);
  slot_.owner = std::thread::id();
}

void EngineLease::run_unlocked(const std::function<void()>& function) {
  EngineLease& lease = *current_lease;
  lease.slot_.owner = std::thread::id();
  lease.lock_.unlock();
  std::exception_ptr error;
  try {
    function();
  } catch (const Error&) {  // The call may continue after it. A Python exception ends the call, so it need not wait.
    error = std::current_exception();
  }
  while (!lease.lock_.try_lock_for(kInterruptCheckInterval)) check_interrupt();
  lease.slot_.owner = std::this_thread::get_id();
  if (error) std::rethrow_exception(error);
}

}  // namespace gpt2::python
