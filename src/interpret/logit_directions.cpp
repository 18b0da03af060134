#include "interpret/logit_directions.hpp"

namespace gpt2 {

std::vector<float> LogitDirections::compute_direction(const std::vector<Tokens>& target,
                                                      const std::vector<Tokens>& versus) {
  const auto compute_mean = [&](const std::vector<Tokens>& answers) {
    std::vector<float> mean(engine_.config().hidden_size);
    std::vector<float> row(mean.size());
    for (const Tokens& answer : answers) {
      engine_.context().transformer().lm_head.weight().read_row(answer[0], row);
      for (std::size_t i = 0; i < row.size(); ++i) mean[i] += row[i] / static_cast<float>(answers.size());
    }
    return mean;
  };
  std::vector<float> direction = compute_mean(target);
  std::ranges::transform(direction, versus.empty() ? get_vocabulary_mean() : compute_mean(versus), direction.begin(),
                         std::minus());
  engine_.context().check_finite(direction);
  return direction;
}

/// Sums in blocks, because one running float sum over the vocabulary can move a logit by 1e-3.
const std::vector<float>& LogitDirections::get_vocabulary_mean() {
  if (!vocabulary_mean_.empty()) return vocabulary_mean_;
  constexpr std::size_t kRowsPerBlock = 256;
  const Config& config = engine_.config();
  std::vector<std::vector<float>> sums(ceil_div(config.vocab_size, kRowsPerBlock),
                                       std::vector<float>(config.hidden_size));
  engine_.context().thread_pool().parallel_for(sums.size(), [&](std::size_t block, std::size_t /*thread*/) {
    std::vector<float> values(config.hidden_size);
    for (std::size_t row = block * kRowsPerBlock; row < std::min(config.vocab_size, (block + 1) * kRowsPerBlock);
         ++row) {
      engine_.context().transformer().lm_head.weight().read_row(row, values);
      std::ranges::transform(sums[block], values, sums[block].begin(), std::plus());
    }
  });
  for (std::size_t column = 0; column < config.hidden_size; ++column) {
    double sum = 0;
    for (const std::vector<float>& partial : sums) sum += partial[column];
    vocabulary_mean_.push_back(static_cast<float>(sum / static_cast<double>(config.vocab_size)));
  }
  return vocabulary_mean_;
}

}  // namespace gpt2
