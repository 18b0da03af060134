#include "output/common.hpp"
#include "output/dump_writers.hpp"
#include "util/top_k.hpp"

namespace gpt2 {
namespace {

bool has_word_rows(const Activations& dump) { return dump.layout->options.unit == DumpUnit::word; }

std::size_t get_word_line(const Document& document, const Word& word) {
  return document.spans.empty() ? document.line : document.spans[word.index].line;
}

/// The line, position, id and token of a row, or a word's line, index and text. A pooled document has only a line.
std::vector<Cell> build_token_cells(const Tokenizer& tokenizer, const Activations& dump, std::size_t row) {
  if (has_word_rows(dump))
    return {get_word_line(dump.input.document, dump.words[row]), dump.words[row].index, dump.words[row].text};
  const std::size_t position = dump.positions[row];

  if (dump.layout->options.pool != Pool::none) return {dump.input.document.line, NAN, NAN, make_token_cell("")};
  return {dump.input.document.line, position, dump.input.ids[position],
          make_token_cell(tokenizer.get_token_bytes(dump.input.ids[position]))};
}

/// With `top`, a row for each value. Otherwise a row for each token and layer (and head), with a column for each neuron
/// (or key).
void emit_activations_table(const Reporter& reporter, const Activations& dump, const TableConsumer& consumer) {
  const DumpLayout& layout = *dump.layout;
  const Array<float> values = dump.to_float_values();
  const bool has_head_axis = dump.shape.size() > 3;
  const std::size_t rows_per_layer = layout.options.top > 0 || has_head_axis ? dump.shape[2] : 1;
  const auto build_row = [&](std::size_t i) {
    std::vector<Cell> row = build_token_cells(reporter.tokenizer(), dump, i / rows_per_layer / dump.shape[1]);
    row.emplace_back(layout.layers[i / rows_per_layer % dump.shape[1]]);
    if (has_head_axis) row.emplace_back(layout.neurons[i % rows_per_layer]);
    if (layout.options.top > 0)
      row.insert(row.end(),
                 {i % rows_per_layer + 1, dump.indices[i] < 0 ? Cell(NAN) : Cell(dump.indices[i]), values[i]});
    return row;
  };
  DocumentTable table{
      {"line", "position", "id", "token", "layer"}, dump.shape[0] * dump.shape[1] * rows_per_layer, build_row};
  if (has_word_rows(dump)) {
    table.columns = {"line", "word_index", "word", "layer"};
    table.get_span_index = [&](std::size_t i) { return dump.words[i / rows_per_layer / dump.shape[1]].index; };
  }
  if (has_head_axis) table.columns.emplace_back("head");
  if (layout.options.top > 0) {
    table.columns.insert(table.columns.end(), {"rank", "neuron", "value"});
  } else {
    for (std::size_t i = 0; i < dump.shape.back(); ++i)
      table.number_columns.push_back(std::to_string(has_head_axis ? i : layout.neurons[i]));
    table.numbers = values;
  }
  emit_table(reporter, dump.input.document, table, consumer);
}

/// Each token's largest values across all layers.
Table build_summary_table(const Tokenizer& tokenizer, const Activations& dump) {
  const DumpLayout& layout = *dump.layout;
  const std::size_t key_count = dump.shape.size() > 3 ? dump.shape[3] : 1;
  const Array<float> values = dump.to_float_values();
  const bool has_site_column = !layout.options.additional_sites.empty();
  Table table{{has_word_rows(dump) ? "word_index" : "position", has_word_rows(dump) ? "word" : "token",
               dump.shape.size() > 3 ? "strongest layer.head>key, apart from key 0" : "strongest layer.neuron"}};
  if (has_site_column) table.columns = {"site", table.columns[0], table.columns[1], "strongest"};
  for (std::size_t index = 0; index < dump.shape[0]; ++index) {
    std::vector<float> row(values.row(index).begin(), values.row(index).end());
    for (std::size_t i = 0; key_count > 1 && i < row.size(); i += key_count) row[i] = 0;  // Key 0 is an attention sink.
    if (std::isnan(row[0])) row.clear();                                                  // A word without tokens.
    std::string top_values;
    for (const std::size_t i : find_top_k_indices(row, layout.options.top > 0 ? layout.options.top : 5)) {
      const std::size_t neuron =
          layout.options.top > 0 ? dump.indices.row(index)[i] : layout.neurons[i / key_count % dump.shape[2]];
      std::string name = fmt::format("{}.{}", layout.layers[i / key_count / dump.shape[2]], neuron);
      if (key_count > 1) name += fmt::format(">{}", i % key_count);
      top_values += fmt::format("{:<7} {:<6.2f} ", name, row[i]);
    }
    const std::vector<Cell> token_cells = build_token_cells(tokenizer, dump, index);
    std::vector<Cell>& cells =
        table.rows.emplace_back(std::vector<Cell>{token_cells[1], token_cells.back(), top_values});
    if (has_site_column) cells.emplace(cells.begin(), std::string(to_string(layout.options.site)));
  }
  return table;
}

Value serialize_activations(const Reporter& reporter, const Activations& dump) {
  Value fields = serialize_dump_header(reporter, dump);
  fields.add("values", dump.layout->options.dtype == Dtype::float16 ? Value(dump.half_values) : Value(dump.values));
  if (dump.layout->options.top > 0) fields.add("indices", dump.indices);
  return fields;
}

/// Returns an object of parallel lists, which parse several times faster than an object for each word.
Value serialize_words(const Activations& dump) {
  const Document& document = dump.input.document;
  const auto list_numbers = [&](const auto& get_number) {
    std::vector<std::size_t> numbers(dump.words.size());
    std::ranges::transform(dump.words, numbers.begin(), get_number);
    return numbers;
  };
  Value words = make_object({{"word", serialize_list(dump.words, [](const Word& word) { return word.text; })},
                             {"token_start", list_numbers([](const Word& word) { return word.token_begin; })},
                             {"token_end", list_numbers([](const Word& word) { return word.token_end; })}});
  if (document.spans.empty()) return words;
  words.add("line", list_numbers([&](const Word& word) { return get_word_line(document, word); }));
  words.add("shares_token", serialize_list(dump.words, [](const Word& word) { return word.shares_token; }));
  return std::move(words.add("meta", serialize_span_columns(document)));
}

class TableSink : public DumpSink {
 public:
  TableSink(Reporter reporter, bool is_summary, std::function<void(const Table&)> on_rows, std::function<void()> on_end)
      : reporter_(std::move(reporter)),
        is_summary_(is_summary),
        on_rows_(std::move(on_rows)),
        on_end_(std::move(on_end)) {}

  void begin(const Activations& header) override {
    chunk_ = header;
    header_ = &header;
    if (header.shape[0] == 0) write_rows({}, {});  // The table still needs its header.
  }
  void write_rows(std::span<const float> values, std::span<const std::int32_t> indices) override {
    chunk_.shape[0] = values.size() / chunk_.get_row_size();
    const auto slice_rows = [&](const auto& all_rows, auto& rows) {
      rows.assign(all_rows.data() + row_count_, all_rows.data() + row_count_ + chunk_.shape[0]);
    };
    has_word_rows(chunk_) ? slice_rows(header_->words, chunk_.words) : slice_rows(header_->positions, chunk_.positions);
    row_count_ += chunk_.shape[0];
    chunk_.values = Array<float>::from_vector({values.begin(), values.end()}, chunk_.shape);
    if (!indices.empty())
      chunk_.indices = Array<std::int32_t>::from_vector({indices.begin(), indices.end()}, chunk_.shape);
    is_summary_ ? on_rows_(build_summary_table(reporter_.tokenizer(), chunk_))
                : emit_activations_table(reporter_, chunk_, {on_rows_});
  }
  void end() override { on_end_(); }

 private:
  Reporter reporter_;
  bool is_summary_;
  std::function<void(const Table&)> on_rows_;
  std::function<void()> on_end_;
  Activations chunk_;  // The header, with only the current rows.
  const Activations* header_ = nullptr;
  std::size_t row_count_ = 0;
};

}  // namespace

Value serialize_layout(const DumpLayout& layout) {
  const DumpOptions& options = layout.options;
  Value fields;
  fields.add("window", options.windows.window).add("stride", options.windows.stride);
  if (options.generate) fields.add_all(serialize_generate_options(*options.generate));
  fields.add("site", to_string(options.site)).add("layers", layout.layers).add("neurons", layout.neurons);
  std::vector<std::string> axes = {options.pool == Pool::none ? "token" : "document", "layer",
                                   options.top > 0 ? "rank" : "neuron"};
  if (options.pool != Pool::none) fields.add("pool", to_string(options.pool));
  if (options.unit == DumpUnit::word) axes[0] = "word";
  if (options.dtype != Dtype::float32) fields.add("dtype", to_string(options.dtype));
  if (options.site == Site::attn_pattern) {
    fields.add("heads", layout.neurons);
    axes = {"query", "layer", "head", "key"};
  }
  return std::move(fields.add("axes", axes));
}

Value serialize_selected_tokens(const Tokenizer& tokenizer, const Activations& activations) {
  Tokens ids;
  for (const std::size_t position : activations.positions) ids.push_back(activations.input.ids[position]);
  Value fields = serialize_tokens(tokenizer, ids);
  return std::move(has_word_rows(activations) ? fields.add("words", serialize_words(activations))
                                              : fields.add("positions", activations.positions));
}

Value serialize_dump_header(const Reporter& reporter, const Activations& dump) {
  Value fields = serialize_result_header(reporter, dump.input.document);
  fields.add_all(serialize_layout(*dump.layout)).add_all(serialize_selected_tokens(reporter.tokenizer(), dump));
  return std::move(fields.add("shape", dump.shape));
}

Report Reporter::report_activations(Activations activations) const {
  const SharedResult dump(std::move(activations));
  Report report{
      std::bind_front(serialize_activations, *this, dump), std::bind_front(emit_activations_table, *this, dump),
      [*this, dump](const TextStyle& style) { return format_aligned(build_summary_table(tokenizer(), *dump), style); }};
  if (dump->layout->options.top == 0 && dump->layout->options.pool == Pool::none) {
    report.html = [*this, dump](const NeuronProfileProvider& get_profile) {
      return render_activations_html(*this, get_profile, {dump.get(), 1});
    };
  }
  report.warnings = list_context_shift_warnings(dump->context_shifts);
  report.is_interleaved = dump->input.document.is_interleaved;
  return report;
}

std::shared_ptr<DumpSink> create_table_sink(const Reporter& reporter, bool is_summary,
                                            std::function<void(const Table&)> on_rows, std::function<void()> on_end) {
  return std::make_shared<TableSink>(reporter, is_summary, std::move(on_rows), std::move(on_end));
}

}  // namespace gpt2
