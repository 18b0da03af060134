#pragma once

// A command declares each option once, in an OptionSet. Front ends iterate over the set to build parsers, help text and
// signatures, and pass the user's values to OptionSet::assign.

#include <fmt/format.h>

#include <deque>
#include <filesystem>
#include <variant>

#include "gpt2/corpus.hpp"
#include "gpt2/sampler.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2::commands {

using OpenRecords = std::function<Corpus(const CorpusOptions&)>;
/// A literal string, a file ("-" is stdin), one document, a batch of documents, or in-memory records.
using InputSource =
    std::variant<std::monostate, std::string, std::filesystem::path, Document, std::vector<Document>, OpenRecords>;
using TextCallback = std::function<void(std::string_view text)>;
struct SteeringVector {
  std::string layer;
  Array<float> values;
};

/// Every option but `hooks`, `callback` and `logits_processor` accepts a string, spelled as on the command line. A flag
/// ignores its value.
using OptionValue =
    std::variant<std::string, InputSource, Array<float>, SteeringVector, Hooks, TextCallback, LogitsProcessor>;

enum class OptionType {
  flag,
  integer,
  real,
  text,
  choice,           ///< One of the names in the metavar, which are separated by "|".
  indices,          ///< The syntax of IndexList.
  path,             ///< A file that the command reads.
  input,            ///< An InputSource, or a string that is the text itself.
  token_ids,        ///< An InputSource, or a string such as "464,3290".
  corpus,           ///< An InputSource, or a string that is a path.
  array,            ///< An Array, or the path of a .npy file.
  component_value,  ///< "COMPONENT=NUMBER"
  token_value,      ///< "ID=NUMBER"
  steering,         ///< A SteeringVector, or "LAYER=FILE.npy".
  hooks,
  callback,
  logits_processor,
};
constexpr auto get_enum_names(OptionType /*tag*/) {
  return make_enum_names("flag", "integer", "real", "text", "choice", "indices", "path", "input", "token_ids", "corpus",
                         "array", "component_value", "token_value", "steering", "hooks", "callback",
                         "logits_processor");
}
/// A front end splits a `comma_separated` string and assigns each item. `variadic` takes several command-line words.
enum class Repetition { once, repeated, comma_separated, variadic };
enum class Interface { any, cli, python };
/// The output format that an option needs in order to take effect.
enum class RequiredOutput { any, json, json_or_html, array };

struct OptionTraits {
  std::string_view metavar{};
  std::string_view default_text{};  ///< For help text, if the default is not the target's initial value.
  std::uint64_t min = 0;
  std::uint64_t max = UINT64_MAX;
  Repetition repetition = Repetition::once;
  std::string_view alternative_name{};  ///< A second spelling, such as "n" or "layer".
  Interface only_in = Interface::any;
  bool is_positional = false;
  bool is_python_positional = false;  ///< Named on the command line, but follows the positionals in Python.
  bool has_escapes = false;           ///< On the command line, \n, \t, \r and \\ are escape sequences.
  bool is_in_resume_key = true;  ///< False if it cannot change the output, or if --resume compares its effect instead.
  RequiredOutput required_output = RequiredOutput::any;
  bool has_result_per_item = false;  ///< Each document has one result per item. In Python, a list gives a dict.
  bool is_dtype = false;             ///< In Python, it also accepts a data type of NumPy or PyTorch.
};

constexpr std::uint64_t kMaxCount = 1'000'000;
constexpr OptionTraits kCount = {.min = 1, .max = kMaxCount};
constexpr OptionTraits kPythonOnly = {.only_in = Interface::python};
constexpr OptionTraits kNotInResumeKey = {.is_in_resume_key = false};

struct Option : OptionTraits {
  std::string_view name;  ///< "top-k", which is --top-k on the command line and top_k in Python.
  std::string_view help;
  std::string_view group;
  OptionType type = OptionType::text;
  std::function<void(const OptionValue&)> store{};
  std::string default_value{};  ///< `default_text`, or else the target's initial value. Empty if the option is off.
  std::string choices{};
  bool is_input_source = false;  ///< Whether its target is an InputSource.

  [[nodiscard]] std::string get_metavar() const;
};

class OptionSet {
 public:
  using Names = std::initializer_list<std::string_view>;
  explicit OptionSet(Interface caller) : caller_(caller) {}
  OptionSet(const OptionSet&) = delete;
  OptionSet& operator=(const OptionSet&) = delete;

  /// Sets the help heading of the options that are declared next.
  void begin_group(std::string_view heading) { group_ = heading; }

  /// Declares an option that is stored in `target`, whose type decides the parser and whose value is the default.
  template <class Target>
  Option& add(std::string_view name, Target& target, std::string_view help, const OptionTraits& traits = {}) {
    using Item = typename ItemType<Target>::type;
    constexpr bool kIsList = std::same_as<Target, std::vector<Item>>;
    Option& option = add_custom(name, OptionType::text, help, nullptr, traits);
    if (kIsList && option.repetition == Repetition::once) option.repetition = Repetition::repeated;
    if constexpr (std::same_as<Item, bool>) option.type = OptionType::flag;
    if constexpr (std::unsigned_integral<Item> && !std::same_as<Item, bool>) option.type = OptionType::integer;
    if constexpr (std::floating_point<Item>) option.type = OptionType::real;
    if constexpr (std::same_as<Item, std::filesystem::path>) option.type = OptionType::path;
    if constexpr (NamedEnum<Item>) {
      option.type = OptionType::choice;
      option.choices = join_enum_names<Item>();
    }
    if constexpr (std::same_as<Target, Item> && !std::same_as<Item, bool>) {
      if (option.default_value.empty()) option.default_value = format_value(target);
    }
    option.store = [this, &option, &target](const OptionValue& value) {
      if constexpr (kIsList) {
        target.push_back(parse_value<Item>(option, std::get<std::string>(value)));
      } else {
        target = parse_value<Item>(option, std::get<std::string>(value));
      }
    };
    return option;
  }
  Option& add_custom(std::string_view name, OptionType type, std::string_view help,
                     std::function<void(const OptionValue&)> store, const OptionTraits& traits = {});
  /// Declares a flag that stores `value` in `target`.
  template <class Target>
  void add_flag(std::string_view name, Target& target, Target value, std::string_view help,
                const OptionTraits& traits = {}) {
    add_custom(
        name, OptionType::flag, help, [&target, value](const OptionValue&) { target = value; }, traits);
  }
  /// Declares a Python-only option whose value is not a string.
  template <class Target>
  void add_object(std::string_view name, Target& target, OptionType type, std::string_view help) {
    add_custom(
        name, type, help, [&target](const OptionValue& value) { target = std::get<Target>(value); }, kPythonOnly);
  }
  /// `item_name` is what one index means in error messages, such as "layer".
  void add_indices(std::string_view name, IndexList& target, const char* item_name, std::string_view help,
                   const OptionTraits& traits = {.default_text = "all"});
  /// `type` is `input`, `token_ids`, `corpus` or `path`.
  void add_input(std::string_view name, InputSource& target, OptionType type, std::string_view help,
                 const OptionTraits& traits = {});

  /// The declared options, including those of other interfaces.
  [[nodiscard]] const std::deque<Option>& list() const { return options_; }
  [[nodiscard]] bool is_available(const Option& option) const {
    return option.only_in == Interface::any || option.only_in == caller_;
  }
  /// Parses `value` and stores it. Throws UsageError if it is invalid.
  void assign(const Option& option, OptionValue value);
  /// Stores the values of one group's options again, after their targets were reset to other defaults.
  void reassign_group(std::string_view group) const;

  [[nodiscard]] bool is_set(std::string_view name) const;
  /// The files that the assigned options name as inputs.
  [[nodiscard]] std::vector<std::string> get_input_files() const;
  /// The name as the caller writes it: "--top-k" or "top_k".
  [[nodiscard]] std::string spell(std::string_view name) const;

  /// Throws UsageError if `name` is set together with any of `others`.
  void exclude(std::string_view name, Names others) const;
  /// Throws UsageError if `name` is set without any of `others`.
  void require(std::string_view name, Names others) const;

 private:
  template <class Target>
  struct ItemType {
    using type = Target;
  };
  template <class Value>
  struct ItemType<std::optional<Value>> : ItemType<Value> {};
  template <class Value>
  struct ItemType<std::vector<Value>> : ItemType<Value> {};

  template <class Value>
  Value parse_value(const Option& option, const std::string& text) const {
    if constexpr (std::same_as<Value, bool>) {
      return true;
    } else if constexpr (std::integral<Value>) {
      const auto number = parse_number<std::uint64_t>(text);
      if (number && *number >= option.min && *number <= option.max) return static_cast<Value>(*number);
      fail<UsageError>("{} must be an integer from {} to {}, not '{}'", spell(option.name), option.min, option.max,
                       text);
    } else if constexpr (std::floating_point<Value>) {
      if (const auto number = parse_number<float>(text)) return *number;
      fail<UsageError>("{} must be a finite number, not '{}'", spell(option.name), text);
    } else if constexpr (NamedEnum<Value>) {
      return parse_enum<Value>(text, spell(option.name));
    } else {
      return text;
    }
  }

  template <class Value>
  static std::string format_value(const Value& value) {
    if constexpr (NamedEnum<Value>) {
      return std::string(to_string(value));
    } else if constexpr (std::is_arithmetic_v<Value>) {
      return fmt::to_string(static_cast<float>(value));
    } else {
      return value;
    }
  }

  Interface caller_;
  std::string_view group_ = "Options";
  std::deque<Option> options_;  // References to its elements stay valid.
  std::vector<std::pair<const Option*, OptionValue>> assigned_;
};

/// The candidate that `name` most likely misspells or abbreviates, if any.
std::optional<std::string> find_closest_name(std::string_view name, const std::vector<std::string>& candidates);

}  // namespace gpt2::commands
