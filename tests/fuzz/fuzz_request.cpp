#include "fuzz.hpp"
#include "server/command_call.hpp"
#include "server/completion_request.hpp"
#include "support/tiny_model.hpp"

/// The input is a request's body. One with `text` is a call of `activations`, and any other is a completion request.
void gpt2::fuzz(std::string_view input) {
  static const test::TinyModel kTiny({.layer_count = 1, .head_count = 1, .hidden_size = 4, .intermediate_size = 4});
  static const server::ServedModel kServed{{}, {kTiny.path()}, Model(kTiny.path()), Tokenizer(kTiny.path())};
  Engine engine(kServed.model, {1});
  const Json body = parse_json_object(input, "input");
  if (body.contains("text")) {
    server::CommandCall call(commands::kActivations, body, kServed);
    call.run(&engine);
    return require(Json::accept(call.format_reply()));
  }
  server::CompletionRequest request = server::parse_completion_request(body, engine.config(), kServed.tokenizer);
  request.options.samples = 1;
  try {
    Generator generator(engine, kServed.tokenizer, {});
    generator.submit(
        {.prompt = request.prompts[0].ids, .options = request.options, .on_error = [](const Error& /*error*/) {}});
    generator.drain();
  } catch (const Error&) {
    require(false);  // An accepted request must not fail the batch that it shares.
  }
}
