#pragma once

#include "commands/option_set.hpp"
#include "gpt2/engine.hpp"
#include "gpt2/hub.hpp"

namespace gpt2::commands {

/// Which model to load and how to run it: options of every command in the CLI, and of `load` in Python.
struct ModelOptions {
  ModelOptions();
  void declare_options(OptionSet& options);

  ModelNames names;
  HubOptions hub;
  EngineOptions engine;
};

}  // namespace gpt2::commands
