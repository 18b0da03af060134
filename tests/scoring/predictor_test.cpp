#include "gpt2/predict.hpp"

#include "reference/gpt2.hpp"
#include "support/catch.hpp"
#include "support/engine_fixture.hpp"
#include "support/real_model.hpp"

namespace gpt2::test {

TEST_CASE("predictions match the reference model, in batches and across windows", "[predict]") {
  EngineFixture fixture({.context_length = 16}, {2});
  const PredictOptions options{.top = 3, .positions = IndexList(GENERATE("last", "0-last", "2,17,30"), "position")};
  Predictor predictor(fixture.engine, fixture.tokenizer, options);
  Random random(1);
  std::vector<Tokens> documents(40);
  std::vector<Prediction> predictions;
  for (Tokens& ids : documents) {
    ids = random.next_tokens(1 + random.next_index(40), 128);
    predictor.submit(predictor.prepare({.ids = ids}, {}, false),
                     [&](Prediction prediction) { predictions.push_back(std::move(prediction)); });
  }
  predictor.drain();
  REQUIRE(predictions.size() == documents.size());
  for (std::size_t document = 0; document < documents.size(); ++document) {
    const Prediction& prediction = predictions[document];
    const Tokens& ids = documents[document];
    REQUIRE(prediction.positions == options.positions.select_below(ids.size()));
    for (std::size_t index = 0; index < prediction.positions.size(); ++index) {
      const auto position = static_cast<std::ptrdiff_t>(prediction.positions[index]);
      const Tokens window(ids.begin() + (position < 16 ? 0 : position / 8 * 8 - 8), ids.begin() + position + 1);
      reference::Vector logprobs = reference::log_softmax(reference::forward(fixture.tiny_model, window).logits.back());
      reference::Vector selected;
      for (const Token id : prediction.ids.row(index)) selected.push_back(logprobs[id]);
      std::ranges::sort(logprobs, std::greater());
      REQUIRE(compute_max_error(prediction.logprobs.row(index), selected, 5e-5) <= 1);
      REQUIRE(compute_max_error(prediction.logprobs.row(index), std::span(logprobs).first(3), 5e-5) <= 1);
    }
  }
}

TEST_CASE("predict starts an empty text from BOS, limits top to the vocabulary, and rejects bad options", "[predict]") {
  EngineFixture fixture;
  const Prediction prediction = predict(fixture.engine, fixture.tokenizer, "", {.top = 5000});
  CHECK(prediction.input.ids == Tokens{fixture.tokenizer.bos_token()});
  CHECK(prediction.ids.size() == kTinyVocabSize);
  CHECK_FAILS(predict(fixture.engine, fixture.tokenizer, "a", {.top = 0}), "top must be");
  CHECK_FAILS(predict(fixture.engine, fixture.tokenizer, "a", {.positions = {"1", "position"}}), "out of range");
}

TEST_CASE("a Predictor drops its unfinished documents when a callback throws", "[predict]") {
  EngineFixture fixture;
  Predictor predictor(fixture.engine, fixture.tokenizer);
  std::vector<std::string> texts;
  const auto record_text = [&](const Prediction& prediction) { texts.push_back(prediction.input.document.text); };
  predictor.submit(predictor.prepare({"a"}), [](const Prediction& /*prediction*/) { throw Error("user error"); });
  predictor.submit(predictor.prepare({"b"}), record_text);
  CHECK_FAILS(predictor.drain(), "user error");
  predictor.submit(predictor.prepare({"c"}), record_text);
  predictor.drain();
  CHECK(texts == std::vector<std::string>{"c"});
}

TEST_CASE("GPT-2 predicts the tokens that transformers does", "[predict][real]") {
  const auto directory = find_real_model();
  if (!directory) return;
  Engine engine{Model(*directory)};
  const Prediction prediction =
      predict(engine, Tokenizer(*directory), "The Eiffel Tower is in the city of", {.top = 3});
  CHECK(std::ranges::equal(prediction.ids.row(0), Tokens{6342, 3576, 968}));
  CHECK(compute_max_error(prediction.logprobs.row(0), reference::Vector{-2.6597, -2.8412, -3.4732}, 3e-4) <= 1);
}

}  // namespace gpt2::test
