#pragma once

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "dataset/records.hpp"
#include "util/fail.hpp"

namespace gpt2 {

/// Collects the rows that share a group key. Groups are returned in the order of their first rows.
class RowGrouper {
 public:
  using GetKey = std::function<std::string(const Record&)>;
  RowGrouper(RecordReader records, GetKey get_key, std::string source_name)
      : records_(std::move(records)), get_key_(std::move(get_key)), source_name_(std::move(source_name)) {}

  /// Counts each group's rows in a first pass over the input, after which the caller rewinds it. Without this pass, a
  /// group ends where the key changes, and a key that occurs again is an error.
  void count_rows() {
    has_row_counts_ = true;
    KeyState* last = nullptr;
    try {
      while (const auto record = records_()) ++(last = &keys_[get_key_(*record)])->row_count;
    } catch (const Error&) {  // The invalid row may belong to the last group, so reading that group reports it.
      if (last != nullptr) ++last->row_count;
    }
  }

  /// Returns the rows of the next group, or none at the end of the input.
  std::vector<Record> read_group() {
    while (!is_front_complete()) {
      std::optional<Record> record = records_();
      if (!record) break;
      buffer_row(std::move(*record));
    }
    if (buffered_.empty()) return {};
    std::vector<Record> rows = std::move(buffered_[0].rows);
    buffered_.pop_front();
    ++returned_count_;
    max_line_ = std::max(max_line_, rows.back().line);
    if (!starts_before(0, max_line_)) buffered_bytes_ = 0;
    return rows;
  }

  /// Whether the group that follows the next `skip_count` groups has a row before `line`, which has been read.
  [[nodiscard]] bool starts_before(std::size_t skip_count, std::size_t line) const {
    return skip_count < buffered_.size() && buffered_[skip_count].rows[0].line < line;
  }

 private:
  struct Group {
    std::vector<Record> rows;
    std::size_t expected_row_count;
  };
  struct KeyState {
    std::size_t row_count = 0;
    std::optional<std::size_t> group_index{};
  };

  [[nodiscard]] bool is_front_complete() const {
    if (!has_row_counts_) return buffered_.size() > 1;
    return !buffered_.empty() && buffered_[0].rows.size() == buffered_[0].expected_row_count;
  }

  void buffer_row(Record record) {
    KeyState& key = keys_[get_key_(record)];
    if (!key.group_index) {
      key.group_index = returned_count_ + buffered_.size();
      buffered_.push_back({{}, key.row_count});
    }
    if (*key.group_index < returned_count_) {
      fail("{}, line {}: this row's group is not contiguous; sort the rows by group, or read them from a file",
           source_name_, record.line);
    }
    for (const Field& field : record.fields)
      buffered_bytes_ += field.value.size() + (buffered_.size() > 1 ? sizeof(Field) : 0);
    if (buffered_bytes_ > kMaxDocumentBytes) {
      fail("{}, line {}: a group, or a run of interleaved groups, exceeds the limit of {} MiB; sort the rows by group",
           source_name_, record.line, kMaxDocumentBytes >> 20);
    }
    buffered_[*key.group_index - returned_count_].rows.push_back(std::move(record));
  }

  RecordReader records_;
  GetKey get_key_;
  std::string source_name_;
  std::unordered_map<std::string, KeyState> keys_;
  bool has_row_counts_ = false;
  std::deque<Group> buffered_;
  std::size_t returned_count_ = 0;
  std::size_t max_line_ = 0;
  std::size_t buffered_bytes_ = 0;  // The bytes buffered since the last group that was not interleaved.
};

}  // namespace gpt2
