#pragma once

#include "commands/command.hpp"

namespace gpt2::cli {

/// The command that starts the HTTP front end. It is not in kCommands, which that front end depends on.
extern const commands::CommandInfo kServe;

}  // namespace gpt2::cli
