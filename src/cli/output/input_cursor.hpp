#pragma once

#include <deque>
#include <map>

#include "cli/output/run_state.hpp"
#include "gpt2/corpus.hpp"
#include "io/hash.hpp"

namespace gpt2::cli {

/// Reads a corpus, keeps a checksum of the documents read, and skips those of a saved run.
class InputCursor {
 public:
  explicit InputCursor(Corpus& corpus) : corpus_(corpus) {}

  /// Returns the next document to process.
  std::optional<Document> read_document();
  /// Whether read_document would wait for a pipe's writer.
  [[nodiscard]] bool would_block() const { return unfinished_.empty() && replay_.empty() && !corpus_.is_ready(); }
  [[nodiscard]] bool has_unfinished_documents() const { return !unfinished_.empty(); }
  [[nodiscard]] std::size_t read_count() const { return read_count_; }
  [[nodiscard]] std::string get_checksum() const { return hash_.to_hex(); }

  /// Reads the documents that `saved` read, and returns whether they are the same. The ones that it had not finished
  /// are returned by read_document again. With `may_rewind`, a pipe's documents are buffered for `rewind`.
  bool skip_saved_documents(const RunState& saved, bool may_rewind);
  /// Drops up to `count` unfinished documents, and returns how many it dropped.
  std::size_t drop_unfinished(std::size_t count);
  /// Undoes skip_saved_documents. Returns false for a pipe whose documents were not buffered.
  bool rewind();

  /// Makes the cursor record the checksum at the position where `saved` stopped, for `has_passed`.
  void watch_position(const RunState& saved) { watched_checksums_[saved.read_count] = ""; }
  /// Whether the documents that `saved` read are a prefix of those read so far.
  [[nodiscard]] bool has_passed(const RunState& saved) const {
    return watched_checksums_.at(saved.read_count) == saved.input_checksum;
  }

 private:
  std::optional<Document> read_and_hash();

  Corpus& corpus_;
  Hash hash_;
  std::size_t read_count_ = 0;
  std::map<std::size_t, std::string> watched_checksums_;  // Input checksums, keyed by read count.
  std::deque<Document> unfinished_;                       // Hashed documents that the saved run did not finish.
  std::deque<Document> replay_;                           // A pipe's documents to read and hash again after `rewind`.
  std::optional<std::deque<Document>> skipped_;  // A pipe's skipped documents, which `rewind` moves to replay_.
};

}  // namespace gpt2::cli
