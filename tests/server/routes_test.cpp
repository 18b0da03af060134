#include "reference/gpt2.hpp"
#include "server/server_fixture.hpp"

namespace gpt2::test {

TEST_CASE("the model and tokenizer routes describe the served model", "[server]") {
  const ServerFixture server;
  CHECK(server.get_path("/v1/models").parse_body()["data"][0]["id"] == "tiny");
  CHECK(server.get_path("/params").parse_body()["token_embedding"] == kTinyVocabSize * 21);
  CHECK(server.get_path("/tokenizer_info").parse_body()["eos_token"] == "<|endoftext|>");
  CHECK(server.post_json("/tokenize", {{"prompt", "Hello!"}, {"add_special_tokens", false}})["tokens"] ==
        Json{kTinyHello, '!'});
  CHECK(server.post_json("/detokenize", {{"tokens", {kTinyHello, '!'}}})["prompt"] == "Hello!");
  server.check_bad_request("/tokenize", R"({"text": "a"})", "prompt must be a string");
  server.check_bad_request("/detokenize", R"({"tokens": [999]})", "999");
  CHECK(server.get_path("/missing").status == 404);
  CHECK(server.get_path("/v1/completions").status == 405);
  CHECK(server.post_text("/health", "{}").status == 405);
}

TEST_CASE("commands take Python's keywords, and match the reference", "[server]") {
  const ServerFixture server;
  const reference::Result expected = reference::forward(server.tiny, {'x', 'y', 'z'});
  const Json dump =
      server.post_json("/activations", {{"text", "xyz"}, {"layers", {1}}, {"positions", -1}, {"special", false}});
  CHECK(std::abs(dump["values"][0][0][5].get<double>() - expected.sites.at({"mlp_post", 1})[2][5]) < 1e-4);
  const Json prediction = server.post_json("/predict", {{"text", "xyz"}, {"top", 2}});
  CHECK(prediction["ids"][0][0] == std::ranges::max_element(expected.logits[2]) - expected.logits[2].begin());
  CHECK(server.post_json("/predict", {{"text", {"xyz"}}, {"top", 2}})[0]["logprobs"] == prediction["logprobs"]);
  for (const Json& edit :
       {Json{{"scale", {{"mlp.0", 3}}}}, Json{{"steer", {{"0", std::vector(21, 0.5)}}}, {"ablate", "mlp.1"}}}) {
    Json body = {{"text", "xyz"}, {"top", 2}};
    body.update(edit);
    CHECK(server.post_json("/predict", body)["logprobs"] != prediction["logprobs"]);
  }
}

TEST_CASE("a request can name neither a file nor a model", "[server]") {
  const ServerFixture server;
  const std::string path = server.tiny.directory / "config.json";
  for (const char* field : {"file", "atlas", "reference", "hooks"})
    server.check_bad_request("/activations", Json{{"text", "a"}, {field, path}}.dump(), "names a file");
  for (const char* field : {"model", "adapter", "output", "html"})
    server.check_bad_request("/activations", Json{{"text", "a"}, {field, path}}.dump(), "is not supported");
  server.check_bad_request("/predict", Json{{"text", "a"}, {"steer", "0=" + path}}.dump(), "list of numbers");
  CHECK(server.post_json("/activations", {{"text", "data.csv"}})["tokens"].size() == 8);
}

TEST_CASE("a command beyond the limits gets a 400", "[server]") {
  const ServerFixture server({}, {.intermediate_size = 300});
  server.check_bad_request("/predict", R"({"text": "a", "top": 101})", "limit of 100");
  server.check_bad_request("/predict", "{}", "no input");
  server.check_bad_request("/predict", Json{{"text", std::string(8193, 'x')}}.dump(), "the limit is 8192");
  server.check_bad_request("/activations", Json{{"text", std::string(8000, 'x')}}.dump(), "values; the limit is");
  server.check_bad_request("/activations", Json{{"text", std::string(100, 'x')}, {"stride", 1}}.dump(),
                           "stride is limited");
  server.check_bad_request("/activations", R"({"text": "a", "generate": 65})", "generate exceeds");
  server.check_bad_request("/activations", R"({"text": "a", "layers": 7})", "layer");
}

}  // namespace gpt2::test
