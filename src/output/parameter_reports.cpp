#include <fmt/ranges.h>

#include "output/common.hpp"

namespace gpt2 {
namespace {

Value serialize_parameters(const Reporter& reporter, const ParameterCounts& counts, bool list_tensors) {
  const auto serialize_layer = [](const ParameterCounts::Layer& layer) {
    return make_object(
        {{"attention", layer.attention}, {"mlp", layer.mlp}, {"norm", layer.norm}, {"total", layer.total()}});
  };
  const auto serialize_tensor = [](const ParameterCounts::TensorInfo& tensor) {
    return make_object({{"name", tensor.name},
                        {"type", tensor.dtype},
                        {"shape", tensor.shape},
                        {"parameters", tensor.parameter_count}});
  };
  Value fields = reporter.serialize_header();
  fields.add("total", counts.total());
  if (counts.adapter > 0) fields.add("adapter", counts.adapter);
  fields.add("non_embedding", counts.non_embedding()).add("mlp", counts.blocks.mlp);
  fields.add("attention", counts.blocks.attention).add("tied_head", counts.lm_head == 0);
  fields.add("token_embedding", counts.token_embedding).add("position_embedding", counts.position_embedding);
  fields.add("final_norm", counts.final_norm).add("lm_head", counts.lm_head);
  if (counts.other > 0) fields.add("other", counts.other);
  fields.add("layers", serialize_list(counts.layers, serialize_layer));
  if (list_tensors) fields.add("tensors", serialize_list(counts.tensors, serialize_tensor));
  return fields;
}

Table build_parameter_table(const ParameterCounts& counts, bool list_tensors, bool is_human_readable) {
  const auto make_cell = [&](std::size_t count) {
    return is_human_readable ? Cell(Cell::Kind::formatted, format_thousands(count)) : Cell(count);
  };
  if (list_tensors) {
    Table table{{"tensor", "type", "shape", "parameters"}};
    for (const auto& tensor : counts.tensors)
      table.rows.push_back({tensor.name, tensor.dtype, fmt::format("[{}]", fmt::join(tensor.shape, ", ")),
                            make_cell(tensor.parameter_count)});
    return table;
  }
  Table table{{"part", "attention", "mlp", "norms", "total", "share"}};
  const auto add_row = [&](const std::string& name, const ParameterCounts::Layer& layer, std::size_t total) {
    const auto make_nonzero_cell = [&](std::size_t count) { return count > 0 ? make_cell(count) : Cell(); };
    const double percent = 100 * static_cast<double>(total) / static_cast<double>(counts.total());
    table.rows.push_back({name, make_nonzero_cell(layer.attention), make_nonzero_cell(layer.mlp),
                          make_nonzero_cell(layer.norm), make_cell(total),
                          Cell(Cell::Kind::formatted, fmt::format("{:.1f}%", percent))});
  };
  add_row("token embedding", {}, counts.token_embedding);
  add_row("position embedding", {}, counts.position_embedding);
  for (std::size_t layer = 0; layer < counts.layers.size(); ++layer)
    add_row(fmt::format("layer {}", layer), counts.layers[layer], counts.layers[layer].total());
  add_row("final norm", {0, 0, counts.final_norm}, counts.final_norm);
  add_row(counts.lm_head == 0 ? "LM head (tied)" : "LM head", {}, counts.lm_head);
  if (counts.other > 0) add_row("other tensors", {}, counts.other);
  add_row("total", {counts.blocks.attention, counts.blocks.mlp, counts.blocks.norm + counts.final_norm},
          counts.total());
  if (counts.adapter > 0) add_row("adapter", {}, counts.adapter);
  return table;
}

/// Describes the non-embedding, total and untied parameter counts.
std::vector<std::string> describe_model_sizes(const ParameterCounts& counts) {
  const auto format_size = [](std::size_t count) {
    return count < 10'000'000 ? format_thousands(count) : fmt::format("{:.0f}M", static_cast<double>(count) / 1e6);
  };
  const double mlp_percent = 100 * static_cast<double>(counts.blocks.mlp) / static_cast<double>(counts.non_embedding());
  std::vector<std::string> lines = {
      fmt::format("{} excludes the embeddings: {} parameters, {:.1f}% of them in MLPs.",
                  format_size(counts.non_embedding()), format_thousands(counts.non_embedding()), mlp_percent),
      fmt::format("{} counts every stored weight once.", format_size(counts.total()))};
  if (counts.lm_head == 0) {
    lines.push_back(fmt::format("{} counts the token embedding again as the LM head, which is the same matrix.",
                                format_size(counts.total() + counts.token_embedding)));
  }
  if (counts.adapter > 0) lines.emplace_back("The adapter is merged into these weights, so the total excludes it.");
  return lines;
}

}  // namespace

Report Reporter::report_parameters(const ParameterCounts& counts, bool list_tensors) const {
  const std::vector<std::string> notes = describe_model_sizes(counts);
  const auto format_text = [=](const TextStyle& style) {
    return format_aligned(build_parameter_table(counts, list_tensors, true), style) +
           format_paragraph(fmt::format("\n{}\n", fmt::join(notes, "\n")), style);
  };
  return {.fields = std::bind_front(serialize_parameters, *this, counts, list_tensors),
          .table = std::bind_front(build_parameter_table, counts, list_tensors, false),
          .text = format_text,
          .notes = notes};
}

}  // namespace gpt2
