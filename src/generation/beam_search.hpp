#pragma once

#include "generation/sequence.hpp"

namespace gpt2 {

/// Returns the best completion of `prompt`, without its text, by the algorithm of transformers' `generate`.
Completion run_beam_search(Engine& engine, const Hooks& hooks, const Sequence& prompt);

/// Throws unless the search fits in the context length, and its KV caches in the available memory.
void check_beam_search_fits(const Config& config, std::size_t prompt_size, const GenerateOptions& options);

}  // namespace gpt2
