#include "loader/pickle.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "io/json_reader.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

/// A step adds at most one node or edge, so this bounds the stack, the memo and the graph. GPT-2 XL takes 30,000.
constexpr std::size_t kMaxPickleSteps = 1 << 20;
constexpr std::size_t kMaxPickleStringBytes = 4096;
constexpr std::string_view kOrderedDict = "collections.OrderedDict";

/// The opcodes that occur in a state dict, with the names of Python's pickletools.
enum class Opcode : unsigned char {
  proto = 0x80,
  frame = 0x95,
  stop = '.',
  mark = '(',
  none = 'N',
  newtrue = 0x88,
  newfalse = 0x89,
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  long1 = 0x8A,
  binfloat = 'G',
  binunicode = 'X',
  short_binunicode = 0x8C,
  binstring = 'T',
  short_binstring = 'U',
  empty_tuple = ')',
  tuple = 't',
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  empty_list = ']',
  append = 'a',
  appends = 'e',
  empty_dict = '}',
  setitem = 's',
  setitems = 'u',
  binput = 'q',
  long_binput = 'r',
  memoize = 0x94,
  binget = 'h',
  long_binget = 'j',
  global = 'c',
  stack_global = 0x93,
  reduce = 'R',
  build = 'b',
  binpersid = 'Q',
};

}  // namespace

const PickleValue& Unpickler::load_value() {
  memo_.clear();
  while (true) {
    count_steps(1);
    const auto opcode = static_cast<unsigned char>(read_bytes(1)[0]);
    if (Opcode{opcode} == Opcode::stop) return *pop_values(1)[0];
    run_opcode(opcode);
  }
}

void Unpickler::run_opcode(unsigned char opcode) {
  using Kind = PickleValue::Kind;
  const auto push_sequence = [&](std::vector<const PickleValue*> items) {
    push_value({.kind = Kind::sequence, .items = std::move(items)});
  };
  switch (Opcode{opcode}) {
    case Opcode::proto: read_bytes(1); break;
    case Opcode::frame: read_bytes(8); break;
    case Opcode::mark: marks_.push_back(stack_.size()); break;

    case Opcode::none: push_value({}); break;
    case Opcode::newtrue: push_value({Kind::integer, 1}); break;
    case Opcode::newfalse: push_value({Kind::integer, 0}); break;
    case Opcode::binint: push_value({Kind::integer, read_integer(4, true)}); break;
    case Opcode::binint1: push_value({Kind::integer, read_integer(1)}); break;
    case Opcode::binint2: push_value({Kind::integer, read_integer(2)}); break;
    case Opcode::long1: push_value({Kind::integer, read_integer(read_integer(1), true)}); break;
    case Opcode::binfloat: push_value({Kind::real, 0, read_bytes(8)}); break;
    case Opcode::binunicode:
    case Opcode::binstring: push_string(4); break;
    case Opcode::short_binunicode:
    case Opcode::short_binstring: push_string(1); break;

    case Opcode::empty_tuple:
    case Opcode::empty_list: push_sequence({}); break;
    case Opcode::tuple: push_sequence(pop_to_mark()); break;
    case Opcode::tuple1: push_sequence(pop_values(1)); break;
    case Opcode::tuple2: push_sequence(pop_values(2)); break;
    case Opcode::tuple3: push_sequence(pop_values(3)); break;
    case Opcode::append: extend_top(Kind::sequence, pop_values(1)); break;
    case Opcode::appends: extend_top(Kind::sequence, pop_to_mark()); break;
    case Opcode::empty_dict: push_value({Kind::dict}); break;
    case Opcode::setitem: extend_top(Kind::dict, pop_values(2)); break;
    case Opcode::setitems: extend_top(Kind::dict, pop_to_mark()); break;

    case Opcode::binput: memo_[read_integer(1)] = &get_top(); break;
    case Opcode::long_binput: memo_[read_integer(4)] = &get_top(); break;
    case Opcode::memoize: memo_.insert_or_assign(std::ssize(memo_), &get_top()); break;
    case Opcode::binget: push_memoized(read_integer(1)); break;
    case Opcode::long_binget: push_memoized(read_integer(4)); break;

    case Opcode::global: {
      const std::string_view module_name = read_line();
      push_global(module_name, read_line());
      break;
    }
    case Opcode::stack_global: {
      const auto names = pop_values(2);
      push_global(names[0]->text, names[1]->text);
      break;
    }
    case Opcode::reduce: push_call(); break;
    case Opcode::build:  // It sets a state dict's _metadata attribute, which holds the modules' version numbers.
      pop_values(1);
      extend_top(Kind::dict, {});
      break;
    case Opcode::binpersid: push_value({.kind = Kind::persistent_id, .items = pop_values(1)}); break;
    default:
      fail("{} has the pickle opcode 0x{:02x}, which a state dict does not use; save only model.state_dict()", source_,
           opcode);
  }
}

void Unpickler::count_steps(std::size_t step_count) {
  step_count_ += step_count;
  if (step_count_ > kMaxPickleSteps) fail("{} has more than the limit of {} pickle opcodes", source_, kMaxPickleSteps);
}

void Unpickler::throw_corrupt(std::string_view cause) const { fail("{} has a corrupt pickle: {}", source_, cause); }

std::string_view Unpickler::read_bytes(std::size_t count) {
  if (count > bytes_.size()) fail("{} is truncated inside its pickle; download it again", source_);
  return std::exchange(bytes_, bytes_.substr(count)).substr(0, count);
}

std::int64_t Unpickler::read_integer(std::size_t byte_count, bool is_signed) {
  const std::string_view bytes = read_bytes(byte_count);
  const bool is_too_large = byte_count > sizeof(std::int64_t);
  std::int64_t value = is_too_large || (is_signed && byte_count > 0 && (bytes.back() & 0x80) != 0) ? -1 : 0;
  if (!is_too_large) std::memcpy(&value, bytes.data(), byte_count);
  return value;
}

std::string_view Unpickler::read_line() {
  const std::string_view line = read_bytes(bytes_.substr(0, kMaxPickleStringBytes).find('\n'));
  read_bytes(1);
  return line;
}

void Unpickler::push_string(std::size_t length_bytes) {
  const std::size_t length = read_integer(length_bytes);
  if (length > kMaxPickleStringBytes)
    fail("{} has a string of {} bytes in its pickle; the limit is {}", source_, length, kMaxPickleStringBytes);
  push_value({.kind = PickleValue::Kind::string, .text = read_bytes(length)});
}

void Unpickler::push_global(std::string_view module_name, std::string_view name) {
  const std::string qualified_name = fmt::format("{}.{}", module_name, name);
  const auto allowed = std::ranges::find(allowed_globals_, qualified_name);
  if (allowed == allowed_globals_.end() && qualified_name != kOrderedDict) {
    fail(
        "{} refers to the Python object {}, which is not part of a state dict and is never run; save only "
        "model.state_dict()",
        source_, format_excerpt(qualified_name));
  }
  push_value({.kind = PickleValue::Kind::global, .text = allowed == allowed_globals_.end() ? kOrderedDict : *allowed});
}

void Unpickler::push_memoized(std::int64_t key) {
  const auto found = memo_.find(key);
  if (found == memo_.end()) throw_corrupt(fmt::format("the memo has no entry {}", key));
  stack_.push_back(found->second);
}

void Unpickler::push_call() {
  using Kind = PickleValue::Kind;
  const auto operands = pop_values(2);
  const PickleValue& function = *operands[0];
  const PickleValue& arguments = *operands[1];
  if (function.kind != Kind::global || arguments.kind != Kind::sequence)
    throw_corrupt("REDUCE needs a global and a tuple");
  if (function.text != kOrderedDict) return push_value({Kind::call, 0, function.text, {&arguments}});
  push_value({Kind::dict});
  if (arguments.items.empty()) return;
  for (const PickleValue* pair : arguments.items[0]->items) {  // Python 2 passes the items as a list of pairs.
    count_steps(1 + pair->items.size());
    extend_top(Kind::dict, pair->items);
  }
}

PickleValue& Unpickler::get_top() {
  if (stack_.size() == (marks_.empty() ? 0 : marks_.back())) throw_corrupt("stack underflow");
  return *stack_.back();
}

std::vector<const PickleValue*> Unpickler::pop_values(std::size_t count) {
  std::vector<const PickleValue*> values(count);
  for (; count > 0; stack_.pop_back()) values[--count] = &get_top();
  return values;
}

std::vector<const PickleValue*> Unpickler::pop_to_mark() {
  if (marks_.empty()) throw_corrupt("a MARK is missing");
  std::vector<const PickleValue*> values = pop_values(stack_.size() - marks_.back());
  marks_.pop_back();
  return values;
}

void Unpickler::extend_top(PickleValue::Kind kind, const std::vector<const PickleValue*>& items) {
  PickleValue& container = get_top();
  if (container.kind != kind || (kind == PickleValue::Kind::dict && items.size() % 2 != 0))
    throw_corrupt("an opcode does not match its container");
  container.items.insert(container.items.end(), items.begin(), items.end());
}

}  // namespace gpt2
