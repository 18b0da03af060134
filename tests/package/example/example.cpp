#include <gpt2/gpt2.hpp>
#include <iostream>

int main() {
  const auto directory = gpt2::find_model("openai-community/gpt2");  // Downloads it the first time.
  const gpt2::Model model(directory);
  const gpt2::Tokenizer tokenizer(directory);
  gpt2::Engine engine(model);

  gpt2::GenerateOptions options;
  options.max_tokens = 7;
  options.sampler.temperature = 0;
  std::cout << gpt2::generate(engine, tokenizer, "The dog", options).text << '\n';
}
