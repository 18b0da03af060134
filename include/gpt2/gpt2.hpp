#pragma once

// The complete public API. See docs/library.md for examples.

#include "gpt2/activations.hpp"
#include "gpt2/atlas.hpp"
#include "gpt2/contrast.hpp"
#include "gpt2/corpus.hpp"
#include "gpt2/engine.hpp"
#include "gpt2/error.hpp"
#include "gpt2/experiment.hpp"
#include "gpt2/generate.hpp"
#include "gpt2/hub.hpp"
#include "gpt2/neuron.hpp"
#include "gpt2/parameters.hpp"
#include "gpt2/predict.hpp"
#include "gpt2/report.hpp"
#include "gpt2/score.hpp"
#include "gpt2/tokenizer.hpp"
