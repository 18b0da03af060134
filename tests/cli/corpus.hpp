#pragma once

// Corpora for the runs that are interrupted and resumed.

#include "cli/program.hpp"
#include "support/catch.hpp"

namespace gpt2::test {

/// Commands that read a corpus, each with the name of its output.
inline const std::vector<std::pair<Arguments, std::string>> kCorpusRuns = {
    {{"tokenize", "--json"}, "out.jsonl"},
    {{"score", "--json"}, "out.jsonl"},
    {{"score", "--by", "word"}, "out.tsv"},
    {{"score", "--by", "token"}, "out.csv"},
    {{"generate", "--json", "--seed", "7", "-n", "6"}, "out.jsonl"},
    {{"activations", "--neurons", "0-3"}, "out.jsonl"},
    {{"activations", "--neurons", "0-3"}, "out.npy"}};

/// JSON Lines records of mixed lengths.
inline std::string corpus(std::size_t first, std::size_t end) {
  std::string text;
  for (std::size_t i = first; i < end; ++i) {
    text += R"({"text": "Hello )" + std::to_string(i * i) + std::string(i % 13, 'x') + " the end\"}\n";
  }
  return text;
}

/// Runs a --jsonl command until an invalid record that follows the first `document_count` documents.
inline void run_until_invalid_record(const CliRunner& gpt2, const Arguments& arguments, std::size_t document_count) {
  const ProcessResult result = gpt2.run(arguments, corpus(0, document_count) + "{broken\n");
  INFO(result.stderr_text);
  REQUIRE(result.status == 1);
  REQUIRE(contains(result.stderr_text, "line " + std::to_string(document_count + 1)));
}

/// Adds --resume, and checks that the run continues after the first `document_count` documents and succeeds.
inline void check_resumes(const CliRunner& gpt2, const Arguments& arguments, std::size_t document_count,
                          const std::string& input) {
  const ProcessResult result = gpt2.run(arguments + Arguments{"--resume"}, input);
  INFO(result.stderr_text);
  CHECK(result.status == 0);
  CHECK(contains(result.stderr_text, "resuming after document " + std::to_string(document_count)));
}

}  // namespace gpt2::test
