// Determines a model's BOS and EOS tokens, and whether BOS precedes every sequence.

#include <algorithm>
#include <utility>

#include "tokenizer/tokenizer_config.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

std::optional<Token> find_added_token(const TokenizerDefinition& definition, const std::string& text) {
  const auto token = std::ranges::find(definition.added_tokens, text, &AddedToken::text);
  return token == definition.added_tokens.end() ? std::nullopt : std::optional(token->id);
}

/// Returns the id of the token that tokenizer_config.json sets for `key`, such as "eos_token".
std::optional<Token> find_named_token(const TokenizerFiles& files, const TokenizerDefinition& definition,
                                      const char* key) {
  const Json& entry = get_member(files.tokenizer_config, key);
  return entry.is_null() ? std::nullopt : find_added_token(definition, files.parse_added_token(entry, true).text);
}

/// Supports one token before the sequence. A token after it would end every prompt, and is rejected.
void load_post_processor(const TokenizerFiles& files, const Json& processor, TokenizerDefinition& definition) {
  const Json& type = get_member(processor, "type");
  if (files.tokenizer_json.is_null()) {  // These two settings apply only without tokenizer.json.
    if (get_member(files.tokenizer_config, "add_eos_token") == true && find_named_token(files, definition, "eos_token"))
      files.throw_unsupported("add_eos_token", true);
    if (get_member(files.tokenizer_config, "add_bos_token") == true)
      definition.bos_token = find_named_token(files, definition, "bos_token");
  } else if (type == "Sequence") {
    for (const Json& step : get_member(processor, "processors")) load_post_processor(files, step, definition);
  } else if (type == "TemplateProcessing") {
    const Json& items = get_member(processor, "single");
    if (!items.is_array() || items.empty() || items.size() > 2 || !items.back().contains("Sequence"))
      files.throw_unsupported("post_processor", items);
    if (items.size() == 1) return;
    const std::string name = get_string_or_empty(get_member(get_member(items[0], "SpecialToken"), "id"));
    const Json& ids = get_member(get_member(get_member(processor, "special_tokens"), name.c_str()), "ids");
    if (!ids.is_array() || ids.size() != 1 || definition.bos_token) files.throw_unsupported("post_processor", items);
    definition.bos_token =
        static_cast<Token>(get_integer_in_range(ids[0], 0, kMaxVocabSize, "the post_processor's id"));
  } else if (!processor.is_null() && type != "ByteLevel") {
    files.throw_unsupported("post_processor", type);
  }
}

/// Returns the ids that `config` sets for `key`. transformers writes 50256 by default, so that id counts only if it is
/// an added token or, without a vocabulary, within `vocab_size`.
Tokens read_config_ids(const TokenizerFiles& files, const TokenizerDefinition& definition, const Json& config,
                       const char* key) {
  constexpr Token kDefaultId = 50256;
  const Json& vocab_size = get_member(files.model_config, "vocab_size");
  const bool is_default_stale = definition.pieces.empty()
                                    ? vocab_size.is_number() && vocab_size <= kDefaultId
                                    : std::ranges::count(definition.added_tokens, kDefaultId, &AddedToken::id) == 0;
  Tokens ids;
  for (const Json& entry : get_member(config, key))  // A number iterates as one item, and null as none.
    ids.push_back(static_cast<Token>(get_integer_in_range(entry, 0, INT32_MAX, files.directory.string() + ": " + key)));
  if (is_default_stale) std::erase(ids, kDefaultId);
  return ids;
}

}  // namespace

void resolve_bos_and_eos(TokenizerFiles& files, const Path& model_directory, TokenizerDefinition& definition) {
  if (!definition.pieces.empty())
    load_post_processor(files, get_member(files.tokenizer_json, "post_processor"), definition);
  definition.adds_bos = definition.bos_token.has_value();
  if (std::exchange(files.directory, model_directory) != model_directory)
    files.model_config = files.read_json("config.json");
  const Json generation_config = files.read_json("generation_config.json");
  const std::optional<Token> end_of_text = find_added_token(definition, kEndOfText);
  const std::optional<Token> named_eos = find_named_token(files, definition, "eos_token");

  Tokens& eos_tokens = definition.eos_tokens = read_config_ids(files, definition, generation_config, "eos_token_id");
  if (eos_tokens.empty()) eos_tokens = read_config_ids(files, definition, files.model_config, "eos_token_id");
  const bool is_eos_disabled =
      files.model_config.contains("eos_token_id") && files.model_config["eos_token_id"].is_null();
  if (eos_tokens.empty() && !is_eos_disabled && (named_eos || end_of_text))
    eos_tokens = {named_eos ? *named_eos : *end_of_text};

  const auto get_first = [](const Tokens& ids) { return ids.empty() ? std::nullopt : std::optional(ids[0]); };
  for (const std::optional<Token> candidate :
       {files.has_explicit_bos ? find_named_token(files, definition, "bos_token") : std::nullopt,
        get_first(read_config_ids(files, definition, generation_config, "bos_token_id")),
        get_first(read_config_ids(files, definition, files.model_config, "bos_token_id")), end_of_text,
        get_first(eos_tokens)}) {
    if (!definition.bos_token) definition.bos_token = candidate;
  }
}

}  // namespace gpt2
