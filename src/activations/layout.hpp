#pragma once

#include "gpt2/activations.hpp"

namespace gpt2 {

/// Validates `options`, and returns a layout for each of its sites.
std::vector<std::shared_ptr<const DumpLayout>> resolve_layouts(DumpOptions options, const Config& config);

}  // namespace gpt2
