#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace gpt2 {

/// A node of an unpickled graph, which may have cycles. It refers to the Unpickler and its input.
struct PickleValue {
  enum class Kind { none, integer, real, string, sequence, dict, global, call, persistent_id };

  Kind kind = Kind::none;
  std::int64_t integer = 0;  ///< Also a bool. -1 if it has more than 64 bits.
  std::string_view text{};   ///< A string, or the qualified name of a global or of a call's function.
  /// The items of a tuple or list, a dict's keys and values in turn, a call's argument tuple, or a persistent id.
  std::vector<const PickleValue*> items{};
};

/// Reads pickles of protocols 2 to 5 as data. It imports and calls nothing: a call becomes a node of the graph.
class Unpickler {
 public:
  /// Rejects every global except collections.OrderedDict and `allowed_globals`. `source` names the input in errors.
  Unpickler(std::string_view bytes, std::span<const std::string_view> allowed_globals, std::string source)
      : bytes_(bytes), allowed_globals_(allowed_globals), source_(std::move(source)) {}

  /// Reads the next pickle.
  const PickleValue& load_value();
  [[nodiscard]] std::string_view get_unread_bytes() const { return bytes_; }

 private:
  void run_opcode(unsigned char opcode);
  void count_steps(std::size_t step_count);
  [[noreturn]] void throw_corrupt(std::string_view cause) const;

  std::string_view read_bytes(std::size_t count);
  std::int64_t read_integer(std::size_t byte_count, bool is_signed = false);
  std::string_view read_line();

  void push_value(PickleValue value) { stack_.push_back(&values_.emplace_back(std::move(value))); }
  void push_string(std::size_t length_bytes);
  void push_global(std::string_view module_name, std::string_view name);
  void push_memoized(std::int64_t key);
  void push_call();
  PickleValue& get_top();
  std::vector<const PickleValue*> pop_values(std::size_t count);
  std::vector<const PickleValue*> pop_to_mark();
  void extend_top(PickleValue::Kind kind, const std::vector<const PickleValue*>& items);

  std::string_view bytes_;
  std::span<const std::string_view> allowed_globals_;
  std::string source_;
  std::size_t step_count_ = 0;
  std::deque<PickleValue> values_;
  std::vector<PickleValue*> stack_;
  std::vector<std::size_t> marks_;  // The stack's size at each open MARK.
  std::unordered_map<std::int64_t, PickleValue*> memo_;
};

}  // namespace gpt2
