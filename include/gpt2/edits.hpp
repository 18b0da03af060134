#pragma once

#include <string>
#include <vector>

#include "gpt2/component.hpp"
#include "gpt2/document.hpp"
#include "gpt2/hooks.hpp"

namespace gpt2 {

class Engine;

struct Edit {
  enum class Kind { ablate, ablate_mean, set, scale, steer };
  Kind kind;
  Component component;
  float value = 1;              ///< The value of `set`, the factor of `scale`, or the strength of `steer`.
  std::vector<float> values{};  ///< The steering vector, or the means for mean ablation.

  // `label`, `atlas` and `reference` only describe the edit in results.
  std::string label{};  ///< The edit as the user wrote it. By default, the component's name and any value.
  std::string atlas{};
  std::string reference{};

  /// The columns that the edit changes. Mean ablation of an MLP changes its neurons, in which its output is linear.
  [[nodiscard]] ColumnRange get_target_columns(const Config& config) const;
};
constexpr auto get_enum_names(Edit::Kind /*any*/) {
  return make_enum_names("ablate", "ablate-mean", "set", "scale", "steer");
}

/// Parses an edit: "head.9.6" to ablate, "9.652=5" to set or scale, and "6=direction.npy" to steer.
Edit parse_edit(Edit::Kind kind, const std::string& text, const Config& config, float strength = 1);

/// The description of an edit in a result's provenance.
struct EditRecord {
  std::string edit;
  std::string target;
  std::optional<std::string> at{};
  std::string atlas{};
  std::string reference{};
  std::optional<float> strength{};
  std::string effect{};  ///< A hash of its effect, independent of its spelling. Empty in the oldest atlases.
};

/// Ablation and steering during the forward pass. Each edit is value = value * factor + shift, applied in order.
class Edits : public Hook {
 public:
  /// `at` limits the edits to some positions, unless a document has its own.
  Edits(const Config& config, const std::vector<Edit>& edits, IndexList at = {});

  [[nodiscard]] const std::vector<EditRecord>& records() const { return records_; }
  /// Returns a warning if no row has been changed so far.
  [[nodiscard]] std::optional<std::string> get_warning() const;

  [[nodiscard]] bool applies_to(Site site, std::size_t layer) const override;
  void visit(Site site, std::size_t layer, std::span<const Row> rows, MatrixView values) override;
  [[nodiscard]] std::optional<std::string> signature(const PositionContext& position_context) const override;
  void on_prefix_reused(std::size_t first, std::size_t end, const PositionContext& position_context) override;
  /// Applies only the factors, as the edits do to a gradient or to one term of a sum.
  void apply_factors(Site site, std::size_t layer, std::span<const Row> rows, MatrixView values) const {
    apply_changes(site, layer, rows, values, false);
  }

 private:
  struct AffineChange {
    ColumnRange columns;
    float factor;
    std::vector<float> shift;  // The value that is added to each column.
  };
  [[nodiscard]] const IndexList& get_positions(const PositionContext& position_context) const {
    return position_context.edit_positions != nullptr ? *position_context.edit_positions : positions_;
  }
  /// Returns whether it changed any row.
  bool apply_changes(Site site, std::size_t layer, std::span<const Row> rows, MatrixView values, bool adds_shift) const;

  std::vector<AffineChange> changes_;
  IndexList positions_;
  std::vector<EditRecord> records_;
  bool is_applied_ = false;
};

/// `edits` may be null.
inline Hooks to_hooks(const std::shared_ptr<Edits>& edits) { return edits ? Hooks{edits} : Hooks{}; }

/// Sets the `values` of each `ablate_mean` edit to its component's mean over `documents`, excluding position 0.
void compute_ablation_means(std::vector<Edit>& edits, Engine& engine, const EncodedDocumentReader& documents);

}  // namespace gpt2
