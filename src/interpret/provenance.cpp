#include "gpt2/provenance.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/json_reader.hpp"

namespace gpt2 {

Value serialize_edits(const std::vector<EditRecord>& edits, bool includes_effects) {
  Value::List list;
  for (const EditRecord& edit : edits) {
    Value& fields = list.emplace_back().add("edit", edit.edit).add("what", edit.target).add("at", edit.at);
    if (!edit.atlas.empty()) fields.add("atlas", edit.atlas);
    if (!edit.reference.empty()) fields.add("reference", edit.reference);
    if (edit.strength) fields.add("strength", edit.strength);
    if (includes_effects && !edit.effect.empty()) fields.add("effect", edit.effect);
  }
  return list;
}

Value Provenance::serialize_header() const {
  Value fields;
  fields.add("format", 1).add("model", model);
  if (revision != "main") fields.add("revision", revision);
  if (!adapter.empty()) fields.add("adapter_name", adapter);
  if (!tokenizer.empty()) fields.add("tokenizer", tokenizer);
  fields.add("precision", to_string(precision)).add("bos", text.bos == BosPolicy::always);
  if (text.special == SpecialTokens::plain) fields.add("special", false);
  if (text.join) fields.add("join", text.join);
  if (!edits.empty()) fields.add("edits", serialize_edits(edits, !weights_fingerprint.empty()));
  return fields;
}

Value Provenance::serialize() const {
  Value fields = serialize_header();
  fields.add("fingerprint", weights_fingerprint);
  if (!tokenizer_fingerprint.empty()) fields.add("tokenizer_fingerprint", tokenizer_fingerprint);
  return fields;
}

Provenance Provenance::from_json(std::string_view json, const std::string& source) {
  const Json tree = parse_json_object(json, source);
  const auto get_string = [](const Json& object, const char* key) {
    return get_string_or_empty(get_member(object, key));
  };
  const auto find_string = [&](const Json& object, const char* key) {
    return get_member(object, key).is_string() ? std::optional(get_string(object, key)) : std::nullopt;
  };
  Provenance result{
      get_string(tree, "model"),
      find_string(tree, "revision").value_or("main"),
      parse_enum<Precision>(find_string(tree, "precision").value_or("fp32"), source + ": the precision"),
      {get_member(tree, "bos") == true ? BosPolicy::always : BosPolicy::tokenizer_default,
       get_member(tree, "special") == false ? SpecialTokens::plain : SpecialTokens::parse, find_string(tree, "join")},
      {},
      get_string(tree, "fingerprint"),
      get_string(tree, "tokenizer_fingerprint"),
      get_string(tree, "adapter_name"),
      get_string(tree, "tokenizer")};
  for (const Json& edit : get_member(tree, "edits")) {
    const Json& strength = get_member(edit, "strength");
    result.edits.push_back({get_string(edit, "edit"), get_string(edit, "what"), find_string(edit, "at"),
                            get_string(edit, "atlas"), get_string(edit, "reference"),
                            strength.is_number() ? std::optional(strength.get<float>()) : std::nullopt,
                            get_string(edit, "effect")});
  }
  return result;
}

std::optional<std::string> Provenance::find_mismatch(const Provenance& other) const {
  const auto get_identity = [](const EditRecord& edit) {
    return edit.effect.empty() ? fmt::format("{} {} {}", edit.edit, edit.target, edit.at.value_or("")) : edit.effect;
  };
  if (weights_fingerprint != other.weights_fingerprint) return "model weights";
  if (tokenizer_fingerprint != other.tokenizer_fingerprint) return "model tokenizers";
  if (precision != other.precision) return "precisions";
  if ((text.bos == BosPolicy::always) != (other.text.bos == BosPolicy::always) || text.special != other.text.special ||
      text.join != other.text.join)
    return "text options";
  if (!std::ranges::equal(edits, other.edits, {}, get_identity, get_identity)) return "edits";
  return std::nullopt;
}

}  // namespace gpt2
