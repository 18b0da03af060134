#pragma once

#include "gpt2/types.hpp"
#include "kernels/kernels.hpp"

namespace gpt2 {

/// Throws UsageError if this CPU does not support `isa`.
const Kernels& get_kernels(Isa isa);

}  // namespace gpt2
