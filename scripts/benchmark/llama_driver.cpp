// The smallest llama.cpp program that continues a prompt, so that its end-to-end time includes no Python.
// Usage: driver MODEL.gguf THREADS NEW_TOKENS PROMPT
#include <llama.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

constexpr int kContextLength = 256;
constexpr int kTopK = 50;
constexpr float kTemperature = 0.8F;

int fail(const char* message) {
  std::fprintf(stderr, "%s\n", message);
  return 1;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 5) return fail("usage: driver MODEL.gguf THREADS NEW_TOKENS PROMPT");
  const int new_token_count = std::atoi(argv[3]);
  const std::string prompt = argv[4];

  llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  llama_backend_init();
  llama_model* model = llama_model_load_from_file(argv[1], llama_model_default_params());
  if (model == nullptr) return fail("cannot load the model");
  const llama_vocab* vocab = llama_model_get_vocab(model);

  llama_context_params params = llama_context_default_params();
  params.n_ctx = params.n_batch = params.n_ubatch = kContextLength;
  params.n_threads = params.n_threads_batch = std::atoi(argv[2]);
  llama_context* context = llama_init_from_model(model, params);
  if (context == nullptr) return fail("cannot create a context");

  llama_sampler* sampler = llama_sampler_chain_init(llama_sampler_chain_default_params());
  llama_sampler_chain_add(sampler, llama_sampler_init_top_k(kTopK));
  llama_sampler_chain_add(sampler, llama_sampler_init_temp(kTemperature));
  llama_sampler_chain_add(sampler, llama_sampler_init_dist(1));

  std::vector<llama_token> tokens(kContextLength);
  int pending_count = llama_tokenize(vocab, prompt.data(), static_cast<int>(prompt.size()), tokens.data(),
                                     kContextLength, false, false);
  if (pending_count <= 0) return fail("the prompt is empty or too long");

  std::fputs(prompt.c_str(), stdout);
  for (int step = 0; step < new_token_count; ++step) {
    if (llama_decode(context, llama_batch_get_one(tokens.data(), pending_count)) != 0) return fail("decoding failed");
    tokens[0] = llama_sampler_sample(sampler, context, -1);
    pending_count = 1;
    char piece[256];
    const int size = llama_token_to_piece(vocab, tokens[0], piece, sizeof piece, 0, true);
    if (size > 0) std::fwrite(piece, 1, static_cast<std::size_t>(size), stdout);
    std::fflush(stdout);
  }
  std::_Exit(0);  // Freeing the model would only add to its time.
}
