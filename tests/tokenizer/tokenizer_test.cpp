#include "gpt2/tokenizer.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "support/catch.hpp"
#include "support/numbers.hpp"
#include "support/real_model.hpp"
#include "support/tiny_model.hpp"
#include "tokenizer/detokenizer.hpp"
#include "tokenizer/pre_tokenizer.hpp"

namespace gpt2::test {
namespace {

using Strings = std::vector<std::string>;

Tokenizer load_from_json(const std::string& json) {
  const TempDirectory directory;
  write_bytes(directory / "tokenizer.json", json);
  return Tokenizer(directory.path());
}

Tokenizer load_with_replacement(const std::string& from, const std::string& to) {
  std::string json = create_tiny_tokenizer_json();
  return load_from_json(json.replace(json.find(from), from.size(), to));
}

/// Returns the pre-tokenizer's words, each followed by "|".
std::string split_words(std::string_view text) {
  std::string words;
  while (!text.empty()) {
    const std::size_t length = match_first_word(text);
    words.append(text.substr(0, length)).append("|");
    text.remove_prefix(length);
  }
  return words;
}

/// Merges the leftmost pair of the lowest rank until no merge applies.
Strings apply_reference_bpe(const std::string& word, const std::vector<std::pair<std::string, std::string>>& merges) {
  Strings symbols;
  for (const char character : word) symbols.emplace_back(1, character);
  for (std::size_t rank = 0; rank < merges.size();) {
    std::size_t offset = 0;
    while (offset + 1 < symbols.size() &&
           (symbols[offset] != merges[rank].first || symbols[offset + 1] != merges[rank].second))
      ++offset;
    if (offset + 1 == symbols.size()) {
      ++rank;
      continue;
    }
    symbols[offset] += symbols[offset + 1];
    symbols.erase(symbols.begin() + static_cast<std::ptrdiff_t>(offset) + 1);
    rank = 0;
  }
  return symbols;
}

/// Returns the result of each `push`, and then that of `flush`.
Strings detokenize_incrementally(const Strings& pieces, const Strings& stop_strings = {}) {
  StreamingDetokenizer stream(stop_strings);
  Strings outputs;
  for (const std::string& piece : pieces) outputs.push_back(stream.push(piece));
  outputs.push_back(stream.flush());
  return outputs;
}

}  // namespace

TEST_CASE("the pre-tokenizer matches GPT-2's pattern", "[tokenizer]") {
  CHECK(split_words("I'm don't DON'T we'll 're") == "I|'m| don|'t| DON|'|T| we|'ll| '|re|");
  CHECK(split_words("'sam'l''s") == "'s|am|'|l|''|s|");
  CHECK(split_words("x2 3.14 x²Ⅷ") == "x|2| 3|.|14| x|²Ⅷ|");
  CHECK(split_words("a   b \tc  ") == "a|  | b| |\t|c|  |");
  CHECK(split_words("a\n\nb\n\n") == "a|\n|\n|b|\n\n|");
  CHECK(split_words("naïve 東京 e\u0301!🤗") == "naïve| 東京| e|\u0301!🤗|");
  CHECK(split_words("!\xC2\x85!\u00A0\u3000a") == "!|\xC2\x85|!|\u00A0|\u3000|a|");
  CHECK(split_words("!\x1C\x1F\u180E\u200B\uFEFF!") == "!\x1C\x1F\u180E\u200B\uFEFF!|");
}

TEST_CASE("all tokenizer file formats give the same ids", "[tokenizer]") {
  const TempDirectory legacy_directory;
  write_bytes(legacy_directory / "vocab.json", create_tiny_vocab_json());
  std::string merges;
  const std::string newline = GENERATE("\n", "\r\n");
  for (const char character : create_tiny_merges_txt())
    merges += character == '\n' ? newline : std::string(1, character);
  write_bytes(legacy_directory / "merges.txt", merges);

  for (const Tokenizer& tokenizer :
       {load_from_json(create_tiny_tokenizer_json(true)), load_from_json(create_tiny_tokenizer_json(false)),
        Tokenizer(legacy_directory.path())}) {
    CHECK(tokenizer.encode("Hello the ###é<|endoftext|>") ==
          Tokens{kTinyHello, 258, ' ', 266, '#', 267, kTinyEndOfText});
    CHECK(tokenizer.size() == kTinyVocabSize);
    CHECK(tokenizer.encode("").empty());
  }
}

TEST_CASE("BPE matches a reference implementation on random vocabularies", "[tokenizer]") {
  Random random(GENERATE(1, 2, 3, 4));
  Strings pieces = {"a", "b", "c"};
  std::vector<std::pair<std::string, std::string>> merges;
  std::string lines;
  std::string vocab = R"({"a":0,"b":1,"c":2)";
  while (merges.size() < 24) {
    const std::string left = pieces[random.next_index(1 + random.next_index(pieces.size()))];
    const std::string right = pieces[random.next_index(1 + random.next_index(pieces.size()))];
    if (std::ranges::count(pieces, left + right) > 0) continue;
    vocab.append(",\"").append(left).append(right).append("\":").append(std::to_string(pieces.size()));
    lines.append(left).append(" ").append(right).append("\n");
    pieces.push_back(left + right);
    merges.emplace_back(left, right);
  }
  const TempDirectory directory;
  write_bytes(directory / "vocab.json", vocab + "}");
  write_bytes(directory / "merges.txt", lines);
  const Tokenizer tokenizer(directory.path());
  for (int trial = 0; trial < 300; ++trial) {
    std::string word(1 + random.next_index(24), 'a');
    for (char& character : word) character = static_cast<char>('a' + random.next_index(2 + trial % 2));
    const Strings expected = apply_reference_bpe(word, merges);
    REQUIRE(tokenizer.decode_each(tokenizer.encode(word)) == expected);
    REQUIRE(tokenizer.decode_each(tokenizer.encode(word)) == expected);  // From the word cache.
  }
  CHECK_FAILS(tokenizer.encode("d"), "no token for the byte 0x64");
}

TEST_CASE("random strings round-trip, and the token ranges partition them", "[tokenizer]") {
  const Tokenizer tokenizer = load_from_json(create_tiny_tokenizer_json());
  const Strings pieces = {"Hello", " the",          " ",    "\n", "'s", "é", "東", "🤗", "7", " ,",
                          {'\0'},  "<|endoftext|>", "<|end"};
  Random random(5);
  for (int trial = 0; trial < 200; ++trial) {
    std::string text;
    for (int piece = 0; piece < 12; ++piece) text += pieces[random.next_index(pieces.size())];
    std::vector<ByteRange> ranges;
    const Tokens tokens = tokenizer.encode(text, SpecialTokens::parse, &ranges);
    REQUIRE(tokenizer.decode(tokens) == text);
    std::size_t offset = 0;
    const auto is_contiguous = [&](Token token, ByteRange range) {
      return range.begin == offset && range.end == (offset += tokenizer.get_token_bytes(token).size());
    };
    REQUIRE(std::ranges::equal(tokens, ranges, is_contiguous));
  }
}

TEST_CASE("added tokens match leftmost-longest, and decode to their content", "[tokenizer]") {
  const Tokenizer tokenizer = load_from_json(create_tiny_tokenizer_json(
      true, R"(,{"id":269,"content":"xy"},{"id":270,"content":"xyz"},{"id":271,"content":"yzzz"},)"
            R"({"id":272,"content":"ü!"},{"id":280,"content":"<m>","lstrip":true,"rstrip":true})"));
  CHECK(tokenizer.encode("xyxyzzz") == Tokens{269, 270, 'z', 'z'});
  CHECK(tokenizer.encode("a \t<m>\n b") == Tokens{'a', 273, 'b'});
  CHECK(tokenizer.encode("ü!") == Tokens{272});
  CHECK(tokenizer.decode(Tokens{272}) == "ü!");
  CHECK(tokenizer.encode("xy<|endoftext|>", SpecialTokens::plain).size() == 14);
  CHECK(tokenizer.size() == 274);
  for (const Token token : {-1, 274, 280}) CHECK_FAILS(tokenizer.decode(Tokens{token}), "has no text");
}

TEST_CASE("add_prefix_space adds a space only where there is none", "[tokenizer]") {
  const Tokenizer tokenizer = load_with_replacement(R"("add_prefix_space":false)", R"("add_prefix_space":true)");
  CHECK(tokenizer.encode("the") == Tokens{258});
  CHECK(tokenizer.encode(" the") == Tokens{258});
  CHECK(tokenizer.encode("").empty());
}

TEST_CASE("invalid UTF-8 and invalid tokenizer files are rejected", "[tokenizer]") {
  CHECK_FAILS(load_from_json(create_tiny_tokenizer_json()).encode("ab\xFF"), "byte 2");
  CHECK_FAILS(Tokenizer(TempDirectory().path()), "has no tokenizer");
  CHECK_FAILS(load_from_json("{}"), "no BPE vocabulary");
  CHECK_FAILS(load_from_json(create_tiny_tokenizer_json().substr(0, 999)), "not valid JSON");
  CHECK_FAILS(load_from_json(std::string(100000, '[')), "deeper");
  CHECK_FAILS(load_with_replacement(R"("BPE")", R"("WordPiece")"), "model.type");
  CHECK_FAILS(load_with_replacement(R"("ByteLevel")", R"("Metaspace")"), "pre_tokenizer.type");
  CHECK_FAILS(load_with_replacement(R"("normalizer":null)", R"("normalizer":{"type":"Lowercase"})"), "normalizer");
  CHECK_FAILS(load_with_replacement(R"("a":97)", R"("a":98)"), "two pieces");
  CHECK_FAILS(load_from_json(R"({"model":{"vocab":{"a":0,"b":2},"merges":[]},"added_tokens":[{"id":1,"content":"<s>"}],
                           "pre_tokenizer":{"type":"ByteLevel"}})"),
              "skips some ids");
  for (const char* id : {R"("a":-1)", R"("a":1.5)", R"("a":4000000000)", R"("a":"97")"}) {
    CHECK_FAILS(load_with_replacement(R"("a":97)", id), "token id");
  }
  CHECK_FAILS(load_with_replacement(R"(["h","e"])", R"(["h","zz"])"), "not in the vocabulary");
  CHECK_FAILS(load_with_replacement(R"(["h","e"])", R"("he")"), "not two pieces");
  CHECK_FAILS(load_with_replacement(R"("content":"<|endoftext|>")", R"("content":"")"), "added token");
}

TEST_CASE("a child process can encode after fork() while another thread was encoding", "[tokenizer]") {
  const Tokenizer tokenizer = load_from_json(create_tiny_tokenizer_json());
  std::atomic<bool> is_done = false;
  std::thread encoder([&] {
    while (!is_done) static_cast<void>(tokenizer.encode(std::string(2000, 'l')));
  });
  int status = 0;
  for (int trial = 0; trial < 30 && status == 0; ++trial) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);  // Terminates a deadlocked child.
      _exit(tokenizer.encode("Hello") == Tokens{kTinyHello} ? 0 : 1);
    }
    if (child < 0 || waitpid(child, &status, 0) != child) status = -1;
  }
  is_done = true;
  encoder.join();
  CHECK(status == 0);
}

TEST_CASE("GPT-2's tokenizer gives Hugging Face's ids", "[tokenizer][real]") {
  const auto directory = find_real_model();
  if (!directory) return;
  const Tokenizer tokenizer(*directory);
  CHECK(tokenizer.encode("naïve 東京 x²") == Tokens{2616, 38776, 10545, 251, 109, 12859, 105, 2124, 31185});
  CHECK(tokenizer.encode("a\n\nb") == Tokens{64, 198, 198, 65});
  CHECK(tokenizer.encode("a\n\n") == Tokens{64, 628});
  CHECK(tokenizer.encode("a   b \tc") == Tokens{64, 220, 220, 275, 220, 197, 66});
  CHECK(tokenizer.encode("a<|endoftext|>b") == Tokens{64, 50256, 65});
  CHECK(std::ranges::count(tokenizer.encode("a<|endoftext|>b", SpecialTokens::plain), 50256) == 0);
  CHECK(tokenizer.decode(tokenizer.encode("so , is it ? no !")) == "so , is it ? no !");
  CHECK(tokenizer.decode(Tokens{447}) == "\uFFFD");

  Strings pieces;
  for (const Token token : {8582, 97, 245}) pieces.emplace_back(tokenizer.get_token_bytes(token));
  CHECK(detokenize_incrementally(pieces) == Strings{"", "", "🤗", ""});

  // No merge joins spaces, and the longest run of "a" is "aaaa". A quadratic tokenizer would take hours.
  CHECK((tokenizer.encode(std::string(1000000, ' ')) == Tokens(1000000, 220)));
  CHECK((tokenizer.decode_each(tokenizer.encode(std::string(200000, 'a'))) == Strings(50000, "aaaa")));
}

TEST_CASE("StreamingDetokenizer buffers an incomplete UTF-8 character", "[stream]") {
  CHECK(detokenize_incrementally({"a\xF0\x9F", "\xA4", "\x97z"}) == Strings{"a", "", "🤗z", ""});
  CHECK(detokenize_incrementally({"a\xE2\x80"}) == Strings{"a", "\uFFFD"});
  CHECK(detokenize_incrementally({"\xE2\x80", "z"}) == Strings{"", "\uFFFDz", ""});
}

TEST_CASE("StreamingDetokenizer never emits a stop string or the text after it", "[stream]") {
  CHECK(detokenize_incrementally({"Hello", " there"}, {"ell"}) == Strings{"H", "", ""});
  CHECK(detokenize_incrementally({"He", "l", "lo"}, {"ell"}) == Strings{"H", "", "", ""});
  CHECK(detokenize_incrementally({"He", "l", "p me"}, {"ell"}) == Strings{"H", "", "elp m", "e"});
  CHECK(detokenize_incrementally({"aa", "a", "b"}, {"aab"}) == Strings{"", "a", "", ""});
  CHECK(detokenize_incrementally({"one two"}, {"two", "ne"}) == Strings{"o", ""});
  CHECK(detokenize_incrementally({"\xC3", "\xA8\xC3", "\xA9"}, {"é"}) == Strings{"", "è", "", ""});
}

TEST_CASE("streamed text does not depend on the token boundaries", "[stream]") {
  const Tokenizer tokenizer = load_from_json(create_tiny_tokenizer_json());
  const std::string alphabet = "ab\xC3\xA9\xE2\x80\xF0\x9F\xED\xA0";
  const Strings stop_strings = {"abé"};
  Random random(6);
  for (int trial = 0; trial < 500; ++trial) {
    Strings pieces(8);
    std::string bytes;
    for (std::string& piece : pieces) {
      for (std::size_t count = random.next_index(4); count > 0; --count)
        piece += alphabet[random.next_index(alphabet.size())];
      if (random.next_index(4) == 0) piece += "ab";
      bytes += piece;
    }
    Tokens tokens;
    for (const unsigned char byte : bytes.substr(0, bytes.find(stop_strings[0]))) tokens.push_back(byte);
    std::string joined;
    for (const std::string& text : detokenize_incrementally(pieces, stop_strings)) joined += text;
    REQUIRE(joined == tokenizer.decode(tokens));
  }
}

}  // namespace gpt2::test
