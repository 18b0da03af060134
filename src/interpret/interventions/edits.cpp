#include "gpt2/edits.hpp"

#include <algorithm>
#include <cmath>

#include "io/hash.hpp"
#include "util/fail.hpp"

namespace gpt2 {

ColumnRange Edit::get_target_columns(const Config& config) const {
  const ColumnRange range = get_column_range(component, config);
  const bool applies_to_neurons = kind == Kind::ablate_mean && component.kind == Component::Kind::mlp;
  return applies_to_neurons ? ColumnRange{Site::mlp_post, component.layer, 0, config.intermediate_size} : range;
}

Edits::Edits(const Config& config, const std::vector<Edit>& edits, IndexList at) : positions_(std::move(at)) {
  for (const Edit& edit : edits) {
    const bool has_value = edit.kind == Edit::Kind::set || edit.kind == Edit::Kind::scale;
    std::string label = edit.label;
    if (label.empty())
      label = has_value ? fmt::format("{}={}", edit.component.name(), edit.value) : edit.component.name();

    const ColumnRange columns = edit.get_target_columns(config);
    AffineChange change{columns, 0, std::vector<float>(columns.count, edit.kind == Edit::Kind::set ? edit.value : 0)};
    if (edit.kind == Edit::Kind::scale) change.factor = edit.value;
    if (edit.kind == Edit::Kind::ablate_mean) change.shift = edit.values;
    if (edit.kind == Edit::Kind::steer) {
      change = {columns, 1, edit.values};
      for (float& value : change.shift) value *= edit.value;
    }
    if (edit.kind == Edit::Kind::ablate_mean && edit.values.empty())
      fail<UsageError>("the mean of {} requires reference documents or an atlas", label);
    if (change.shift.size() != columns.count) {
      fail("the edit {} has {} values, but {} has dimension {}", label, change.shift.size(), edit.component.describe(),
           columns.count);
    }
    const auto is_finite = [](float value) { return std::isfinite(value); };
    if (!is_finite(change.factor) || !std::ranges::all_of(change.shift, is_finite))
      fail<UsageError>("the edit {} has a value that is not finite", label);

    Hash effect;
    effect.add(fmt::format("{} {} {} {} {}", to_string(columns.site), columns.layer, columns.first, change.factor,
                           positions_.text()));
    EditRecord& record =
        records_.emplace_back(EditRecord{std::string(to_string(edit.kind)), label, {}, edit.atlas, edit.reference});
    record.effect = effect.add_numbers<float>(change.shift).to_hex();
    if (!positions_.selects_all()) record.at = positions_.text();
    if (edit.kind == Edit::Kind::steer && edit.value != 1) record.strength = edit.value;
    changes_.push_back(std::move(change));
  }
}

bool Edits::applies_to(Site site, std::size_t layer) const {
  return std::ranges::any_of(changes_, [&](const AffineChange& change) {
    return change.columns.site == site && change.columns.layer == layer;
  });
}

bool Edits::apply_changes(Site site, std::size_t layer, std::span<const Row> rows, MatrixView values,
                          bool adds_shift) const {
  bool is_changed = false;
  for (const auto& [columns, factor, shift] : changes_) {
    for (std::size_t row = 0; columns.site == site && columns.layer == layer && row < rows.size(); ++row) {
      const PositionContext& context = rows[row].position_context;
      if (!get_positions(context).contains(rows[row].position, context.last_position)) continue;
      is_changed = true;
      for (std::size_t i = 0; float& value : values[row].subspan(columns.first, columns.count))
        value = adds_shift ? value * factor + shift[i++] : value * factor;
    }
  }
  return is_changed;
}

void Edits::visit(Site site, std::size_t layer, std::span<const Row> rows, MatrixView values) {
  if (apply_changes(site, layer, rows, values, true)) is_applied_ = true;
}

void Edits::on_prefix_reused(std::size_t first, std::size_t end, const PositionContext& position_context) {
  for (std::size_t position = first; position < end && !is_applied_; ++position)
    is_applied_ = get_positions(position_context).contains(position, position_context.last_position);
}

std::optional<std::string> Edits::get_warning() const {
  if (is_applied_) return std::nullopt;
  return "the edits changed nothing, because no result depends on their layers and positions. A row affects only later "
         "tokens, so an edit at a text's last token changes no score";
}

std::optional<std::string> Edits::signature(const PositionContext& position_context) const {
  const IndexList& at = get_positions(position_context);
  // If positions count from the end, only documents of equal length have the same rows edited.
  std::string signature = fmt::format("{} {}", at.text(), at.has_negative_index() ? position_context.last_position : 0);
  for (const EditRecord& record : records_) signature += record.effect;
  return signature;
}

}  // namespace gpt2
