#include "tokenizer/tokenizer_config.hpp"

#include <map>

#include "io/file_format.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

void load_vocabulary(TokenizerFiles& files, TokenizerDefinition& definition) {
  constexpr std::size_t kMaxVocabularyBytes = std::size_t{64} << 20;
  const auto read_text = [&](const char* name) { return read_file(files.directory / name, kMaxVocabularyBytes); };
  if (exists(files.directory / "tokenizer.json")) {
    definition.source = (files.directory / "tokenizer.json").string();
    files.tokenizer_json = parse_tokenizer_json(read_text("tokenizer.json"), definition);
  } else {
    parse_vocab_and_merges(read_text("vocab.json"), read_text("merges.txt"), definition);
  }
  const Json& type = get_member(get_member(files.tokenizer_json, "model"), "type");
  if (!type.is_null() && type != "BPE") files.throw_unsupported("model.type", type);
  if (definition.pieces.empty()) fail("{} has no BPE vocabulary", definition.source);
}

void load_normalizer(const TokenizerFiles& files, const Json& normalizer, TokenizerDefinition& definition) {
  const std::map<std::string, NormalForm> forms = {
      {"NFC", NormalForm::nfc}, {"NFD", NormalForm::nfd}, {"NFKC", NormalForm::nfkc}, {"NFKD", NormalForm::nfkd}};
  const Json& type = get_member(normalizer, "type");
  if (const auto form = forms.find(get_string_or_empty(type)); form != forms.end()) {
    definition.normal_forms.push_back(form->second);
  } else if (type == "Sequence") {
    for (const Json& step : get_member(normalizer, "normalizers")) load_normalizer(files, step, definition);
  } else if (!normalizer.is_null()) {
    files.throw_unsupported("normalizer", type);
  }
}

/// GPT2Tokenizer builds its own normalizer and pre-tokenizer. Only the generic class uses those of tokenizer.json.
void load_pipeline(TokenizerFiles& files, TokenizerDefinition& definition) {
  const Json& config = files.tokenizer_config;
  Json name = get_member(config, "tokenizer_class");
  if (name.is_null()) name = get_member(files.model_config, "tokenizer_class");
  files.is_generic_class =
      !files.tokenizer_json.is_null() && (name == "PreTrainedTokenizerFast" || name == "TokenizersBackend" ||
                                          (name.is_null() && files.model_config.empty()));
  if (!files.is_generic_class && !name.is_null() && name != "GPT2Tokenizer" && name != "GPT2TokenizerFast")
    files.throw_unsupported("tokenizer_class", name);
  for (const char* key : {"auto_map", "fast_tokenizer_files"}) {  // These refer to custom code or to other files.
    if (!get_member(config, key).empty()) files.throw_unsupported(key, config[key]);
  }
  definition.split_special_tokens = get_member(config, "split_special_tokens") == true;
  definition.add_prefix_space = get_member(config, "add_prefix_space") == true;
  if (!files.is_generic_class) return;

  load_normalizer(files, get_member(files.tokenizer_json, "normalizer"), definition);
  const Json* stage = &get_member(files.tokenizer_json, "pre_tokenizer");
  while (get_member(*stage, "pretokenizers").is_array() && get_member(*stage, "pretokenizers").size() == 1)
    stage = &get_member(*stage, "pretokenizers")[0];
  if (get_member(*stage, "type") != "ByteLevel")
    files.throw_unsupported("pre_tokenizer.type", get_member(*stage, "type"));
  if (get_member(*stage, "use_regex") == false) files.throw_unsupported("pre_tokenizer.use_regex", false);
  definition.add_prefix_space = get_member(*stage, "add_prefix_space") == true;
  for (const char* key : {"dropout", "ignore_merges", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json& value = get_member(get_member(files.tokenizer_json, "model"), key);
    const bool is_disabled = value.is_null() || value == false || value == 0 || value == Json("");
    if (!is_disabled) files.throw_unsupported(std::string("model.") + key, value);
  }
}

}  // namespace

Json TokenizerFiles::read_json(const char* file_name) {
  if (!exists(directory / file_name)) return Json::object();
  const std::string text = read_file(directory / file_name, kMaxJsonBytes);
  raw_text += text;
  return parse_json_object(text, (directory / file_name).string());
}

AddedToken TokenizerFiles::parse_added_token(const Json& entry, bool is_special) const {
  AddedToken token{.text = get_string_or_empty(entry.is_object() ? get_member(entry, "content") : entry),
                   .is_special = is_special || get_member(entry, "special") == true,
                   .lstrip = get_member(entry, "lstrip") == true,
                   .rstrip = get_member(entry, "rstrip") == true,
                   .single_word = get_member(entry, "single_word") == true};
  if (token.text.empty()) fail("{} has an added token without content: {}", directory.string(), format_excerpt(entry));
  token.is_normalized = entry.contains("normalized") ? entry["normalized"] == true : !token.is_special;
  return token;
}

void TokenizerFiles::throw_unsupported(std::string_view setting, const Json& value) const {
  fail<UnsupportedTokenizer>("{}: the tokenizer's {} is {}, which is not supported; only GPT-2's byte-level BPE is",
                             directory.string(), setting, format_excerpt(value));
}

bool has_vocabulary_files(const Path& directory) {
  return exists(directory / "tokenizer.json") || (exists(directory / "vocab.json") && exists(directory / "merges.txt"));
}

TokenizerDefinition load_tokenizer_definition(const ModelFiles& model, bool loads_vocabulary) {
  TokenizerFiles files(get_model_directory(model.tokenizer.empty() ? model.checkpoint : model.tokenizer));
  TokenizerDefinition definition{.source = files.directory.string()};
  if (loads_vocabulary && has_vocabulary_files(files.directory)) {
    load_vocabulary(files, definition);
    load_pipeline(files, definition);
    load_added_tokens(files, definition);
  }
  resolve_bos_and_eos(files, get_model_directory(model.checkpoint), definition);
  return definition;
}

}  // namespace gpt2
