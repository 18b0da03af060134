#include "gpt2/contrast.hpp"

#include "support/engine_fixture.hpp"

namespace gpt2::test {

TEST_CASE("contrast's threshold is exceeded in about 1 of 20 null trials, and by a real difference", "[contrast]") {
  EngineFixture fixture;
  Random random(1);
  const auto create_documents = [&](std::size_t count, Token first_id) -> EncodedDocumentReader {
    return [&random, count, first_id]() mutable -> std::optional<EncodedDocument> {
      if (count-- == 0) return std::nullopt;
      Tokens ids = random.next_tokens(6, 40);
      for (Token& id : ids) id += first_id;
      return EncodedDocument{{}, ids};
    };
  };
  const auto exceeds_threshold = [&](std::size_t first_size, std::size_t second_size, Token shift) {
    const Contrast result = contrast(fixture.engine, fixture.tokenizer, create_documents(first_size, 0),
                                     create_documents(second_size, shift));
    return std::abs(result.top_columns[0].separation) > result.significance_threshold;
  };
  const auto [first_size, second_size] = GENERATE(table<std::size_t, std::size_t>({{10, 10}, {3, 40}}));
  int false_positive_count = 0;
  for (int trial = 0; trial < 120; ++trial)
    false_positive_count += exceeds_threshold(first_size, second_size, 0) ? 1 : 0;
  // Binomial(120, 0.05) has mean 6, and lies in this range with probability 0.99.
  CHECK(false_positive_count >= 1);
  CHECK(false_positive_count <= 13);
  CHECK(exceeds_threshold(100, 100, 100));
}

}  // namespace gpt2::test
