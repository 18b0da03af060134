#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gpt2/value.hpp"

namespace gpt2 {

/// Precedes "10.1590" in CSV and TSV, so that no reader parses a neuron's name as a number.
constexpr std::string_view kNeuronPrefix = "neuron.";

struct Cell {
  enum class Kind {
    integer,
    real,
    formatted,  ///< A formatted number, such as "31.0%".
    text,
    token,        ///< A terminal shows it in quotes, since its spaces are significant.
    neuron,       ///< "neuron.10.1590", which a terminal shows without kNeuronPrefix.
    passthrough,  ///< An input field, with its original spelling.
  };
  Cell() = default;
  Cell(std::integral auto number) : value(static_cast<std::int64_t>(number)) {}
  Cell(float number) : kind(Kind::real), value(number) {}
  Cell(const std::convertible_to<std::string_view> auto& text) : kind(Kind::text), value(std::string_view(text)) {}
  template <class T>
  Cell(const std::optional<T>& optional) : Cell(optional ? Cell(*optional) : Cell(Kind::real, {})) {}
  Cell(Kind cell_kind, Value cell_value) : kind(cell_kind), value(std::move(cell_value)) {}

  Kind kind = Kind::integer;
  /// An int64, a float, a string, or Value::Json for a number beyond the range of float. Null or NaN if it is missing.
  Value value;
};

struct Table {
  std::vector<std::string> columns;
  std::vector<std::vector<Cell>> rows{};
  /// The last columns of a wide table, in row-major order.
  Array<float> numbers{};
};

/// Receives a table as consecutive chunks of rows, each with all columns.
struct TableConsumer {
  std::function<void(Table chunk)> on_chunk;
  std::size_t max_chunk_bytes = std::size_t{4} << 20;  ///< A chunk ends with the row that reaches this size.
};

/// A table that is built on demand, either whole or in chunks of bounded size.
class LazyTable {
 public:
  LazyTable() = default;
  LazyTable(std::invocable<const TableConsumer&> auto emit) : emit_(std::move(emit)) {}
  LazyTable(std::invocable auto build)
      : emit_([build = std::move(build)](const TableConsumer& consumer) { consumer.on_chunk(build()); }) {}

  explicit operator bool() const { return emit_ != nullptr; }
  /// Builds the whole table.
  Table operator()() const {
    Table table;
    emit_({[&](Table chunk) { table = std::move(chunk); }, SIZE_MAX});
    return table;
  }
  /// Calls `on_chunk` at least once.
  void for_each_chunk(std::function<void(Table chunk)> on_chunk) const { emit_({std::move(on_chunk)}); }

 private:
  std::function<void(const TableConsumer&)> emit_;
};

}  // namespace gpt2
