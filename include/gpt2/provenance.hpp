#pragma once

#include <string>
#include <vector>

#include "gpt2/document.hpp"
#include "gpt2/edits.hpp"
#include "gpt2/types.hpp"
#include "gpt2/value.hpp"

namespace gpt2 {

/// The model and settings that determined a result, apart from the command's own options. Every JSON result starts with
/// it. Atlases and partial runs store it, so that only compatible data is merged or resumed.
struct Provenance {
  std::string model;  ///< The path or Hub id, as specified.
  std::string revision = "main";
  Precision precision = Precision::fp32;
  TextOptions text{};
  std::vector<EditRecord> edits{};

  /// The fingerprints of the Model and the Tokenizer. They are slow to compute, so only stored data has them.
  std::string weights_fingerprint{};
  std::string tokenizer_fingerprint{};

  std::string adapter{};  ///< As specified, if it is separate from `model`. So is `tokenizer`.
  std::string tokenizer{};

  /// Names the first difference, such as "model weights". Contents are compared, not names or paths.
  [[nodiscard]] std::optional<std::string> find_mismatch(const Provenance& other) const;

  /// The members that every JSON result starts with.
  [[nodiscard]] Value serialize_header() const;
  /// The header and the fingerprints, for stored data.
  [[nodiscard]] Value serialize() const;
  [[nodiscard]] std::string to_json() const { return serialize().to_json(); }
  /// The inverse of `to_json`. `source` names the text in error messages.
  static Provenance from_json(std::string_view json, const std::string& source);
};

/// `includes_effects` adds each edit's fingerprint.
Value serialize_edits(const std::vector<EditRecord>& edits, bool includes_effects = false);

}  // namespace gpt2
