#include "fuzz.hpp"
#include "gpt2/provenance.hpp"

void gpt2::fuzz(std::string_view input) {
  const Provenance first = Provenance::from_json(input, "input");
  const std::string json = first.to_json();
  const Provenance second = Provenance::from_json(json, "output");
  // Edit fingerprints are written only with the model's fingerprint.
  require(first.weights_fingerprint.empty() || !first.find_mismatch(second));
  require(second.model == first.model && second.edits.size() == first.edits.size());
}
