#include <array>

#include "fuzz.hpp"
#include "gpt2/tokenizer.hpp"
#include "support/temp_directory.hpp"
#include "util/parse.hpp"
#include "util/utf8.hpp"

/// The input is a string and then the contents of kFiles, separated by ~. An empty part is a missing file.
void gpt2::fuzz(std::string_view input) {
  constexpr std::array kFiles = {
      "tokenizer.json",    "tokenizer_config.json",   "config.json", "generation_config.json",
      "added_tokens.json", "special_tokens_map.json", "vocab.json",  "merges.txt"};
  static const test::TempDirectory directory;
  auto parts = split(input, '~');
  parts.resize(kFiles.size() + 1);
  for (std::size_t i = 0; i < kFiles.size(); ++i) {
    std::filesystem::remove(directory / kFiles[i]);
    if (!parts[i + 1].empty()) test::write_bytes(directory / kFiles[i], parts[i + 1]);
  }
  const Tokenizer tokenizer(directory.path());

  const std::string text = repair_utf8(parts[0]);
  std::vector<ByteRange> ranges;
  const Tokens ids = tokenizer.encode(text, SpecialTokens::parse, &ranges);
  require(ranges.size() == ids.size());
  for (const ByteRange range : ranges) require(range.begin <= range.end && range.end <= text.size());
  require(!find_invalid_utf8(tokenizer.decode(ids)));
}
