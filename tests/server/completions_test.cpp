#include <future>

#include "gpt2/generate.hpp"
#include "reference/gpt2.hpp"
#include "server/server_fixture.hpp"
#include "support/engine_fixture.hpp"
#include "support/wait.hpp"

namespace gpt2::test {
namespace {

/// Returns the choices that a stream's events add up to, and its last event.
std::pair<Json, Json> merge_stream(const ServerFixture& server, Json body) {
  body["stream"] = true;
  const std::string stream = server.post_text("/v1/completions", body.dump()).body;
  if (!stream.ends_with("data: [DONE]\n\n")) throw std::runtime_error(stream);
  Json choices = Json::array();
  Json event;
  for (const std::string_view line : split(stream, '\n')) {
    if (!line.starts_with("data: {")) continue;
    event = Json::parse(line.substr(6));
    for (const Json& part : event["choices"]) {
      Json& choice = choices[part["index"].get<std::size_t>()];
      if (choice.is_null()) {
        choice = part;
        continue;
      }
      choice["text"].get_ref<std::string&>() += part["text"];
      choice["finish_reason"] = part["finish_reason"];
      for (const auto& list : part["logprobs"].items()) {
        for (const Json& item : list.value()) choice["logprobs"][list.key()].push_back(item);
      }
    }
  }
  return {choices, event};
}

/// Requests with different parameters, and prompts with common prefixes.
Json create_random_request(std::mt19937& random) {
  Tokens prompt(1 + random() % 40, 'a');
  for (std::size_t i = random() % prompt.size(); i < prompt.size(); ++i) prompt[i] = static_cast<Token>(random() % 256);
  return {{"prompt", prompt},
          {"seed", random() % 1000},
          {"max_tokens", random() % 20},
          {"n", 1 + random() % 3},
          {"echo", random() % 2 == 0},
          {"logprobs", random() % 3 == 0 ? Json() : Json(random() % 2)},
          {"temperature", 0.5 * static_cast<double>(random() % 3)},
          {"top_k", random() % 2 * 10},
          {"frequency_penalty", random() % 2},
          {"stop", {"e", "xy"}}};
}

}  // namespace

TEST_CASE("a completion has OpenAI's fields and defaults", "[server]") {
  const ServerFixture server;
  const Json reply =
      server.post_json("/v1/completions",
                       {{"prompt", "Hello"}, {"seed", 3}, {"model", "other"}, {"stop", nullptr}, {"ignore_eos", true}});
  Engine engine{Model(server.tiny.path())};
  const Completion expected =
      generate(engine, Tokenizer(server.tiny.path()), "Hello",
               {.max_tokens = 16, .sampler = {.temperature = 1, .top_k = 0}, .seed = 3, .ignore_eos = true});
  CHECK(reply["choices"] ==
        Json::array({{{"text", expected.text}, {"index", 0}, {"logprobs", nullptr}, {"finish_reason", "length"}}}));
  CHECK(reply["usage"] == Json{{"prompt_tokens", 1}, {"completion_tokens", 16}, {"total_tokens", 17}});
  CHECK(reply["object"] == "text_completion");
  CHECK(reply["model"] == "tiny");
}

TEST_CASE("echoed log-probabilities match the reference, with and without a cached prefix", "[server]") {
  const ServerFixture server;
  const std::size_t max_tokens = GENERATE(0, 1);
  const std::vector<Tokens> prompts = {{97, 98, 99, 100}, {97, 98, 99, 101, 102}, {97, 98}, {97}, {97, 98, 99, 100}};
  for (int repeat = 0; repeat < 2; ++repeat) {
    const Json choices = server.get_choices(
        {{"prompt", prompts}, {"echo", true}, {"logprobs", 1}, {"max_tokens", max_tokens}, {"temperature", 0}});
    for (std::size_t index = 0; index < prompts.size(); ++index) {
      const Tokens& prompt = prompts[index];
      const Json& logprobs = choices[index]["logprobs"];
      REQUIRE(logprobs["tokens"].size() == prompt.size() + max_tokens);
      CHECK((logprobs["token_logprobs"][0].is_null() && logprobs["top_logprobs"][0].is_null()));
      const reference::Table logits = reference::forward(server.tiny, prompt).logits;
      for (std::size_t i = 1; i < prompt.size() + max_tokens; ++i) {
        const reference::Vector expected = reference::log_softmax(logits[i - 1]);
        const Json& top = logprobs["top_logprobs"][i];
        const double actual = logprobs["token_logprobs"][i];
        CHECK(std::abs(actual - (i < prompt.size() ? expected[prompt[i]] : std::ranges::max(expected))) < 1e-4);
        CHECK(std::abs(std::max_element(top.begin(), top.end())->get<double>() - std::ranges::max(expected)) < 1e-4);
        CHECK(top.at(logprobs["tokens"][i].get<std::string>()) == actual);
      }
    }
  }
}

TEST_CASE("EOS has an entry but no text, and a partial character is shown as bytes", "[server]") {
  const ServerFixture server;
  const Json choice =
      server.get_choices({{"prompt", "a€b"}, {"echo", true}, {"logprobs", 0}, {"logit_bias", {{"268", 100}}}})[0];
  CHECK(choice["text"] == "a€b");
  CHECK(choice["finish_reason"] == "stop");
  CHECK(choice["logprobs"]["tokens"] == Json{"a", "bytes:\\xe2", "bytes:\\x82", "bytes:\\xac", "b", "<|endoftext|>"});
  CHECK(choice["logprobs"]["text_offset"] == Json{0, 1, 1, 1, 2, 3});
  const Json continued = server.get_choices(
      {{"prompt", {97, 0xE2, 0x82}}, {"echo", true}, {"max_tokens", 1}, {"logit_bias", {{"172", 100}}}});
  CHECK(continued[0]["text"] == "a€");
}

TEST_CASE("best_of returns the samples with the highest mean log-probability", "[server]") {
  const ServerFixture server;
  Json body = {{"prompt", {"Hello", "ab"}}, {"seed", 1}, {"n", 5}, {"logprobs", 0}, {"max_tokens", 1}};
  const Json all = server.get_choices(body);
  body.update({{"best_of", 5}, {"n", 1}});
  const Json best = server.get_choices(body);
  REQUIRE(best.size() == 2);
  for (std::size_t i = 0; i < all.size(); ++i) {
    CHECK(all[i]["index"] == i);
    CHECK(best[i / 5]["logprobs"]["token_logprobs"][0] >= all[i]["logprobs"]["token_logprobs"][0]);
  }
}

TEST_CASE("a seeded request gives the same reply alone, streamed and under load", "[server]") {
  const ServerFixture server;
  std::mt19937 random(1);
  std::vector<Json> requests(24);
  std::ranges::generate(requests, [&] { return create_random_request(random); });
  std::vector<std::future<Json>> replies;
  std::vector<std::future<Json>> predictions;
  const Json prediction_request = {{"text", "Hello there"}, {"top", 3}};
  for (std::size_t i = 0; i < requests.size(); ++i) {
    replies.push_back(std::async(std::launch::async, [&, i] {
      return i % 2 == 0 ? server.get_choices(requests[i]) : merge_stream(server, requests[i]).first;
    }));
    if (i % 4 == 0)
      predictions.push_back(
          std::async(std::launch::async, [&] { return server.post_json("/predict", prediction_request); }));
  }
  const ServerFixture idle_server({.uses_draft = false});
  for (std::size_t i = 0; i < requests.size(); ++i) CHECK(replies[i].get() == idle_server.get_choices(requests[i]));
  for (auto& prediction : predictions) CHECK(prediction.get() == idle_server.post_json("/predict", prediction_request));
}

TEST_CASE("a stream ends with its usage on request", "[server]") {
  const Json event = merge_stream(ServerFixture(), {{"prompt", {"a", "bc"}},
                                                    {"n", 2},
                                                    {"max_tokens", 3},
                                                    {"ignore_eos", true},
                                                    {"stream_options", {{"include_usage", true}}}})
                         .second;
  CHECK(event["choices"].empty());
  CHECK(event["usage"] == Json{{"prompt_tokens", 3}, {"completion_tokens", 12}, {"total_tokens", 15}});
}

TEST_CASE("extreme sampling parameters cannot fail the shared batch", "[server]") {
  const ServerFixture server;
  for (const char* field : {"temperature", "repetition_penalty", "top_p", "min_p"}) {
    for (const double value : {1e-45, 1e-38, 1.0, 3e38}) {
      const HttpReply reply = server.post_text("/v1/completions", Json{{"prompt", "abc"}, {field, value}}.dump());
      INFO(field << " " << value << " " << reply.body);
      CHECK((reply.status == 200 || reply.status == 400));
    }
  }
}

TEST_CASE("a request that bans every token fails alone", "[server]") {
  ServerFixture server({}, {.context_length = 512});
  const Json other = {{"max_tokens", 400}, {"ignore_eos", true}, {"seed", 1}};
  server.is_paused = true;
  auto failed = std::async(std::launch::async, [&] {
    return server.post_text("/v1/completions", R"({"max_tokens": 300, "ignore_eos": true, "no_repeat_ngram": 1})");
  });
  auto succeeded = std::async(std::launch::async, [&] { return server.get_choices(other); });
  wait_until([&] { return server.http_server->count_pending_requests() == 2; }, "both requests");
  server.is_paused = false;
  const HttpReply reply = failed.get();
  CHECK((reply.status == 400 && contains(reply.body, "every token is banned")));
  const Json choices = succeeded.get();
  CHECK(choices == server.get_choices(other));
}

TEST_CASE("samples equal the library's, and bad_words can ban EOS", "[server]") {
  const ServerFixture server;
  EngineFixture library;
  const Samples expected = library.generate_batch(
      {{'a'}}, {.max_tokens = 4, .sampler = {.temperature = 1, .top_k = 0}, .seed = 2, .samples = 40})[0];
  const Json choices = server.get_choices({{"prompt", "a"}, {"max_tokens", 4}, {"seed", 2}, {"n", 40}});
  for (std::size_t i = 0; i < expected.size(); ++i) CHECK(choices.at(i)["text"] == expected[i].text);
  CHECK(server.get_choices({{"logit_bias", {{"268", 100}}}, {"bad_words", {"<|endoftext|>"}}})[0]["finish_reason"] ==
        "length");
}

TEST_CASE("an invalid completion request gets a 400 that names the cause", "[server]") {
  const ServerFixture server;
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{", "not valid JSON"},
      {"[]", "must be an object"},
      {std::string(200, '['), "nests deeper"},
      {R"({"prompt": 5})", "expected a string"},
      {R"({"prompt": []})", "non-empty list"},
      {R"({"prompt": [1, "a"]})", "a token id"},
      {R"({"prompt": [269]})", "token 269"},
      {R"({"prompt": "a", "max_tokens": 64})", "maximum context length is 64"},
      {R"({"max_tokens": -1})", "max_tokens must be an integer"},
      {R"({"max_tokens": "5"})", "max_tokens must be a number"},
      {R"({"temperature": -1})", "temperature"},
      {R"({"echo": 1})", "echo must be true or false"},
      {R"({"stop": [""]})", "stop string cannot be empty"},
      {R"({"logprobs": 21})", "from 0 to 20"},
      {R"({"logit_bias": {"999": 1}})", "999"},
      {R"({"n": 2, "best_of": 1})", "best_of (1) must be at least n (2)"},
      {R"({"best_of": 2, "stream": true})", "cannot be streamed"},
      {R"({"stream_options": {"include_usage": true}})", "requires stream"},
      {R"({"prompt": ["a", "b"], "n": 1000})", "limit of 1024 sequences"},
      {R"({"n": 1000, "logprobs": 20, "max_tokens": 60})", "the reply could have"},
      {R"({"suffix": "x"})", "suffix is not supported"},
      {R"({"temprature": 1})", "\"temprature\" is not supported"},
  };
  for (const auto& [body, message] : cases) server.check_bad_request("/v1/completions", body, message);
  server.check_bad_request("/v1/chat/completions", R"({"messages": []})", "no chat template");
  CHECK(server.post_text("/v1/completions", R"({"n": 0})").parse_body()["error"]["param"] == "n");
}

}  // namespace gpt2::test
