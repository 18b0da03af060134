#include "cli/output/input_cursor.hpp"

#include <algorithm>
#include <iterator>

#include "cli/output/stored_formats.hpp"

namespace gpt2::cli {
namespace {

void hash_fields(Hash& hash, const std::optional<Fields>& fields) {
  hash.add(fields ? 1 + fields->size() : 0);
  if (!fields) return;
  for (const Field& field : *fields) hash.add(field.name).add(field.value).add(field.is_text);
}

/// Hashes every member of `document` that a Corpus sets.
void hash_document(Hash& hash, const Document& document) {
  hash.add(document.line).add(document.prefix).add(document.text).add(document.context_tokens);
  hash.add(document.ids.has_value()).add(document.edit_positions ? document.edit_positions->text() : "");
  if (document.ids) hash.add_numbers<Token>(*document.ids);
  hash.add(document.answer ? 1 + *document.answer : 0).add(document.is_answer_assumed_zero_based);
  hash.add(document.is_interleaved).add(document.choices.size()).add(document.spans.size());
  for (const std::string& choice : document.choices) hash.add(choice);
  for (const TextSpan& span : document.spans) hash_fields(hash.add(span.line).add(span.text), span.meta);
  hash_fields(hash, document.meta);
}

Document pop_front(std::deque<Document>& queue) {
  Document document = std::move(queue.front());
  queue.pop_front();
  return document;
}

}  // namespace

std::optional<Document> InputCursor::read_document() {
  return unfinished_.empty() ? read_and_hash() : pop_front(unfinished_);
}

std::optional<Document> InputCursor::read_and_hash() {
  std::optional<Document> document = replay_.empty() ? corpus_.read_document() : pop_front(replay_);
  if (!document) return document;
  hash_document(hash_, *document);
  if (watched_checksums_.contains(++read_count_)) watched_checksums_[read_count_] = get_checksum();
  return document;
}

bool InputCursor::skip_saved_documents(const RunState& saved, bool may_rewind) {
  constexpr std::size_t kMaxBufferedBytes = std::size_t{64} << 20;
  const bool is_legacy = saved.format < 3;
  Digest legacy_digest;
  if (may_rewind && !corpus_.can_rewind()) skipped_.emplace();
  for (std::size_t bytes = 0; read_count_ < saved.read_count;) {
    std::optional<Document> document = read_and_hash();
    if (!document) return false;
    if (is_legacy) add_to_legacy_checksum(legacy_digest, *document);
    bytes +=
        sizeof(Document) + document->text.size() + document->prefix.size() + document->spans.size() * sizeof(TextSpan);
    if (bytes > kMaxBufferedBytes) skipped_.reset();
    if (skipped_) skipped_->push_back(*document);
    if (read_count_ > saved.finished_count) unfinished_.push_back(std::move(*document));
  }
  if (saved.input_checksum != (is_legacy ? legacy_digest.finalize() : get_checksum())) return false;
  skipped_.reset();
  return true;
}

std::size_t InputCursor::drop_unfinished(std::size_t count) {
  count = std::min(count, unfinished_.size());
  unfinished_.erase(unfinished_.begin(), unfinished_.begin() + static_cast<std::ptrdiff_t>(count));
  return count;
}

bool InputCursor::rewind() {
  if (!skipped_ && !corpus_.can_rewind()) return false;
  if (!skipped_) corpus_.rewind();
  if (skipped_) std::ranges::move(*skipped_, std::inserter(replay_, replay_.begin()));
  skipped_.reset();
  unfinished_.clear();
  hash_ = Hash();
  read_count_ = 0;
  return true;
}

}  // namespace gpt2::cli
