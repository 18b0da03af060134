#include "gpt2/sampler.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <set>

#include "generation/history_index.hpp"
#include "gpt2/array.hpp"
#include "kernels/dispatch.hpp"
#include "util/fail.hpp"
#include "util/mix.hpp"
#include "util/top_k.hpp"

namespace gpt2 {
namespace {

struct Candidate {
  float logit;
  Token token;
};
using Candidates = std::vector<Candidate>;

bool is_more_likely(Candidate left, Candidate right) {
  return left.logit > right.logit || (left.logit == right.logit && left.token < right.token);
}

struct SamplerScratch {
  Candidates original_logits;  // Those that apply_penalties changed, in the order of the changes.
  Candidates candidates;
  std::vector<float> panel_maxima;  // The maximum of each kLanes logits, by which most panels are skipped.
  Matrix probabilities;
};
thread_local SamplerScratch sampler_scratch;

float find_panel_maximum(std::span<const float> logits, std::size_t panel) {
  return std::ranges::max(logits.subspan(panel * kLanes, std::min(kLanes, logits.size() - panel * kLanes)));
}

void gather_candidates(std::span<const float> logits, float min_logit, SamplerScratch& scratch) {
  min_logit = std::max(min_logit, -std::numeric_limits<float>::max());  // Excludes masked tokens.
  scratch.candidates.clear();
  for (std::size_t panel = 0; panel < scratch.panel_maxima.size(); ++panel) {
    if (scratch.panel_maxima[panel] < min_logit) continue;
    for (std::size_t token = panel * kLanes; token < std::min(logits.size(), (panel + 1) * kLanes); ++token) {
      if (logits[token] >= min_logit) scratch.candidates.push_back({logits[token], static_cast<Token>(token)});
    }
  }
}

/// Gathers the `top_k` largest logits, and any that tie with the last.
void gather_top_k(std::span<const float> logits, std::size_t top_k, SamplerScratch& scratch) {
  // The k-th largest panel maximum is a lower bound on the k-th largest logit.
  const std::vector<float>& maxima = scratch.panel_maxima;
  const float lower_bound = top_k <= maxima.size() ? maxima[find_top_k_indices(maxima, top_k).back()] : -INFINITY;
  gather_candidates(logits, lower_bound, scratch);
  if (scratch.candidates.size() <= top_k) return;
  const auto kth = scratch.candidates.begin() + static_cast<std::ptrdiff_t>(top_k - 1);
  std::ranges::nth_element(scratch.candidates, kth, std::greater(), &Candidate::logit);
  std::erase_if(scratch.candidates, [kth_logit = kth->logit](Candidate other) { return other.logit < kth_logit; });
}

void apply_top_p(const SamplerOptions& options, float max_logit, Candidates& candidates) {
  const auto get_weight = [&](Candidate candidate) -> double {
    return std::exp((candidate.logit - max_logit) / options.temperature);
  };
  double total = 0;
  for (const Candidate candidate : candidates) total += get_weight(candidate);
  // The tokens below `min_weight` sum to less than the 1 - top_p that is cut off, so they are dropped without sorting.
  const double min_weight = (1 - options.top_p) * total / static_cast<double>(candidates.size() + 1);
  const double threshold = options.temperature * std::log(min_weight);
  std::erase_if(candidates, [&](Candidate candidate) { return candidate.logit - max_logit < threshold; });
  std::ranges::sort(candidates, [](Candidate left, Candidate right) { return is_more_likely(left, right); });
  std::size_t kept_count = 1;
  for (double sum = get_weight(candidates[0]); kept_count < candidates.size() && sum < options.top_p * total;)
    sum += get_weight(candidates[kept_count++]);
  candidates.resize(kept_count);
}

SampledToken sample_gumbel_max(const Candidates& candidates, float max_logit, double temperature, std::uint64_t seed) {
  double best_score = -INFINITY;
  double second_score = -INFINITY;
  Token best_token = 0;
  for (const auto [logit, token] : candidates) {
    double score = logit - max_logit;
    if (temperature > 0) {
      // The noise is -log(-log(1 - u)) for a uniform u. It is below -log(u), which u's exponent bounds, so most
      // candidates are rejected without a logarithm.
      const std::uint64_t bits = mix_hash(seed, token) | 1 << 11;
      if (score + temperature * 0.6932 * (std::countl_zero(bits) + 1) < second_score) continue;
      score -= temperature * std::log(-std::log1p(-static_cast<double>(bits >> 11) * 0x1p-53));
    }
    second_score = std::max(second_score, std::min(best_score, score));
    if (score > best_score || (score == best_score && token < best_token)) {
      best_score = score;
      best_token = token;
    }
  }
  return {best_token, static_cast<float>(best_score - second_score)};
}

void apply_min_p(const SamplerOptions& options, float max_logit, Candidates& candidates) {
  if (options.min_p == 0) return;
  const float threshold = options.temperature * std::log(options.min_p);
  std::erase_if(candidates, [&](Candidate candidate) { return candidate.logit - max_logit < threshold; });
}

/// Top-p sampling from the whole vocabulary, without sorting it: it samples first, and then tests whether the token is
/// in the nucleus. The probabilities are approximate, so it returns none for a token too close to the boundary.
/// Otherwise the result equals that of `apply_top_p`.
std::optional<SampledToken> try_sample_nucleus(const SamplerOptions& options, std::span<const float> logits,
                                               float max_logit, std::uint64_t seed) {
  // Twice the worst rounding error of the softmax, whose lanes each sum a 16th of the terms.
  const double tolerance = 1e-4 + 0x1p-23 * static_cast<double>(logits.size()) / kLanes;
  Candidates& candidates = sampler_scratch.candidates;
  const std::span<float> probabilities = sampler_scratch.probabilities.reshape(1, logits.size())[0];
  std::ranges::copy(logits, probabilities.begin());
  get_kernels(Isa::automatic).softmax(probabilities.data(), probabilities.size(), 1 / options.temperature);
  // The tokens below `min_probability` sum to less than half of the 1 - top_p that is cut off.
  const float min_probability = (1 - options.top_p) / static_cast<float>(2 * logits.size());
  const std::size_t max_panel =
      std::ranges::find(sampler_scratch.panel_maxima, max_logit) - sampler_scratch.panel_maxima.begin();
  const float max_probability =
      probabilities[std::ranges::find(logits.subspan(max_panel * kLanes), max_logit) - logits.begin()];
  gather_candidates(logits, max_logit + options.temperature * std::log(min_probability / max_probability),
                    sampler_scratch);
  apply_min_p(options, max_logit, candidates);

  while (!candidates.empty()) {
    const SampledToken sampled = sample_gumbel_max(candidates, max_logit, options.temperature, seed);
    const Candidate winner{logits[sampled.token], sampled.token};
    std::erase_if(candidates, [&](Candidate candidate) { return !is_more_likely(candidate, winner); });
    double preceding_mass = 0;
    for (const Candidate candidate : candidates) preceding_mass += probabilities[candidate.token];
    if (candidates.empty() || preceding_mass < options.top_p - tolerance) return sampled;
    if (!(preceding_mass > options.top_p + tolerance)) break;
  }
  return std::nullopt;
}

SampledToken filter_and_sample(const SamplerOptions& options, std::span<const float> logits, float max_logit,
                               std::uint64_t seed) {
  Candidates& candidates = sampler_scratch.candidates;
  if (options.temperature == 0) {
    gather_top_k(logits, 2, sampler_scratch);
    return sample_gumbel_max(candidates, max_logit, 0, seed);
  }
  if (options.top_k > 0) {
    gather_top_k(logits, options.top_k, sampler_scratch);
  } else {
    if (const auto sampled = options.top_p < 1 ? try_sample_nucleus(options, logits, max_logit, seed) : std::nullopt)
      return *sampled;
    gather_candidates(logits, max_logit - 42 * options.temperature,
                      sampler_scratch);  // The range of the noise is below 42.
  }
  if (options.top_p < 1) apply_top_p(options, max_logit, candidates);
  apply_min_p(options, max_logit, candidates);
  return sample_gumbel_max(candidates, max_logit, options.temperature, seed);
}

}  // namespace

Sampler::Sampler(const SamplerOptions& options, TokenConstraints constraints)
    : options_(options), constraints_(std::move(constraints)) {
  const auto check_range = [](float value, float min, float max, const char* name) {
    if (!(value >= min && value <= max)) fail<UsageError>("{} must be from {} to {}, not {}", name, min, max, value);
  };
  check_range(options.temperature, 0, 1000, "temperature");
  check_range(options.top_p, 0, 1, "top-p");
  check_range(options.min_p, 0, 1, "min-p");
  check_range(options.repetition_penalty, 0.001F, 1000, "the repetition penalty");
  check_range(options.presence_penalty, -2, 2, "the presence penalty");
  check_range(options.frequency_penalty, -2, 2, "the frequency penalty");
  for (const auto& [token, bias] : options.logit_bias) check_range(bias, -100, 100, "a logit bias");
  if (constraints_.min_tokens == 0) constraints_.eos_tokens.clear();
}

std::size_t Sampler::count_candidate_panels() const {
  const std::size_t top_k = options_.temperature == 0 ? 1 : options_.top_k;
  if (top_k == 0 || options_.repetition_penalty != 1 || options_.no_repeat_ngram > 0) return 0;
  if (options_.presence_penalty != 0 || options_.frequency_penalty != 0 || has_logits_processor()) return 0;
  std::set<std::size_t> masked_panels;  // Masked tokens, and those with a negative bias, may outrank all others.
  for (const auto& [token, bias] : options_.logit_bias) {
    if (bias > 0) return 0;
    masked_panels.insert(token / kLanes);
  }
  for (const Tokens& sequence : constraints_.banned_sequences) masked_panels.insert(sequence.back() / kLanes);
  for (const Tokens* tokens :
       {&constraints_.suppressed_tokens, &constraints_.begin_suppressed_tokens, &constraints_.eos_tokens}) {
    for (const Token token : *tokens) masked_panels.insert(token / kLanes);
  }
  return top_k + masked_panels.size();
}

void Sampler::apply_penalties(std::span<float> scores, const TokenHistory& history) const {
  Candidates& original_logits = sampler_scratch.original_logits;
  original_logits.clear();
  const auto set_score = [&](Token token, float score) {
    original_logits.push_back({scores[token], token});
    scores[token] = score;
  };
  const auto mask_tokens = [&](std::span<const Token> tokens) {
    for (const Token token : tokens) set_score(token, -INFINITY);
  };
  const HistoryIndex empty_index;
  const HistoryIndex& index = history.index != nullptr ? *history.index : empty_index;
  const std::span<const Token> tokens = history.tokens;
  for (const auto& [token, bias] : options_.logit_bias) set_score(token, scores[token] + bias);
  if (const float penalty = options_.repetition_penalty; penalty != 1) {
    for (const Token token : index.list_distinct_tokens(tokens))
      set_score(token, scores[token] < 0 ? scores[token] * penalty : scores[token] / penalty);
  }
  if (options_.presence_penalty != 0 || options_.frequency_penalty != 0) {
    for (const auto& [token, count] : index.list_generated_counts(tokens, history.prompt_size))
      set_score(token,
                scores[token] - static_cast<float>(count) * options_.frequency_penalty - options_.presence_penalty);
  }
  mask_tokens(index.list_repeating_tokens(tokens, options_.no_repeat_ngram));
  for (const std::span<const Token> banned : constraints_.banned_sequences) {
    // transformers skips a sequence that is longer than the history, even one that the next token would complete.
    const std::size_t prefix_size = banned.size() - 1;
    if (banned.size() <= tokens.size() && std::ranges::equal(banned.first(prefix_size), tokens.last(prefix_size)))
      mask_tokens(banned.last(1));
  }
  mask_tokens(constraints_.suppressed_tokens);
  if (tokens.size() == history.prompt_size) mask_tokens(constraints_.begin_suppressed_tokens);
  if (tokens.size() - history.prompt_size < constraints_.min_tokens) mask_tokens(constraints_.eos_tokens);
}

void Sampler::apply_logits_processor(std::span<float> scores, const TokenHistory& history) const {
  options_.logits_processor(history.tokens, scores);
  const auto invalid = std::ranges::find_if(scores, [](float score) { return std::isnan(score) || score == INFINITY; });
  if (invalid != scores.end()) {
    fail("the logits processor set the logit of token id {} to {}; a logit must be finite or -inf",
         invalid - scores.begin(), *invalid);
  }
  if (std::ranges::max(scores) == -INFINITY)
    fail("every logit is -inf after the logits processor; at least one must be finite");
}

std::optional<SampledToken> Sampler::sample_token(std::span<float> logits, const TokenHistory& history,
                                                  const RandomKey& key) const {
  SamplerScratch& scratch = sampler_scratch;
  std::vector<float>& maxima = scratch.panel_maxima;
  maxima.resize(ceil_div(logits.size(), kLanes));
  // A maximum is the same on every instruction set.
  if (!get_kernels(Isa::automatic).compute_panel_maxima(logits.data(), logits.size(), maxima.data()))
    return std::nullopt;
  const std::uint64_t seed =
      mix_hash(mix_hash(mix_hash(mix_hash(0, key.seed), key.line), key.sample_index), history.tokens.size());
  if (has_logits_processor()) {
    Matrix copy;  // Not in `scratch`, since the processor may run another Sampler on this thread.
    const std::span<float> scores = copy.reshape(1, logits.size())[0];
    std::ranges::copy(logits, scores.begin());
    apply_penalties(scores, history);
    apply_logits_processor(scores, history);
    maxima.resize(ceil_div(scores.size(), kLanes));
    for (std::size_t panel = 0; panel < maxima.size(); ++panel) maxima[panel] = find_panel_maximum(scores, panel);
    return filter_and_sample(options_, scores, std::ranges::max(maxima), seed);
  }

  apply_penalties(logits, history);
  for (const Candidate original : scratch.original_logits)
    maxima[original.token / kLanes] = find_panel_maximum(logits, original.token / kLanes);
  const float max_logit = std::ranges::max(maxima);
  const auto sampled =
      max_logit > -INFINITY ? std::optional(filter_and_sample(options_, logits, max_logit, seed)) : std::nullopt;
  for (auto original = scratch.original_logits.rbegin(); original != scratch.original_logits.rend(); ++original)
    logits[original->token] = original->logit;
  if (!sampled) throw AllTokensBannedError(*this);
  return sampled;
}

}  // namespace gpt2
