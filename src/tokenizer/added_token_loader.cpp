// Collects a tokenizer's added tokens from its files and assigns their ids, in the order that transformers does.

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <unordered_map>

#include "tokenizer/tokenizer_config.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2 {
namespace {

constexpr std::array kStandardTokenKeys = {"bos_token", "eos_token", "unk_token", "sep_token",
                                           "pad_token", "cls_token", "mask_token"};
constexpr const char* kExtraTokensKey = "extra_special_tokens";
constexpr const char* kLegacyExtraTokensKey = "additional_special_tokens";

/// Model-specific special tokens by key, such as "user_token". Their order determines their ids.
using NamedSpecialTokens = std::vector<std::pair<std::string, AddedToken>>;

bool is_custom_token(const std::string& key, const Json& value) {
  return key.ends_with("_token") && std::ranges::count(kStandardTokenKeys, key) == 0 &&
         (value.is_string() || value.is_object());
}

/// A repeated key keeps its first index and takes its last token.
void set_named_token(NamedSpecialTokens& tokens, const std::string& key, const AddedToken& token) {
  const auto existing = std::ranges::find(tokens, key, &NamedSpecialTokens::value_type::first);
  (existing == tokens.end() ? tokens.emplace_back() : *existing) = {key, token};
}

class AddedTokenLoader {
 public:
  AddedTokenLoader(TokenizerFiles& files, TokenizerDefinition& definition) : files_(files), definition_(definition) {}

  void load_tokens() {
    const Json& json_tokens = get_member(files_.tokenizer_json, "added_tokens");
    for (const Json& entry : files_.is_generic_class ? json_tokens : Json())
      add_token(files_.parse_added_token(entry, false));

    if (config_.contains(kLegacyExtraTokensKey) && get_member(config_, kExtraTokensKey).empty()) {
      config_[kExtraTokensKey] = config_[kLegacyExtraTokensKey];
      config_.erase(kLegacyExtraTokensKey);
    }
    const auto is_custom_string = [](const std::string& key, const Json& value) {
      return is_custom_token(key, value) && value.is_string();
    };
    extract_named_tokens(config_, is_custom_string, custom_tokens_);
    extract_named_extra_tokens();
    std::map<std::size_t, Json> entries_by_id;
    if (config_.contains("added_tokens_decoder")) {
      for (const auto& item : config_["added_tokens_decoder"].items())
        entries_by_id[parse_id(parse_number<int>(item.key()).value_or(-1))] = item.value();
    } else {
      entries_by_id = load_legacy_files();
      for (const Json& entry : json_tokens) entries_by_id[parse_id(get_member(entry, "id"))] = entry;
    }

    std::vector<AddedToken> special_tokens = collect_named_tokens();
    for (const auto& [id, entry] : entries_by_id) {
      const std::string text = files_.parse_added_token(entry, false).text;
      add_token(files_.parse_added_token(entry, std::ranges::count(special_tokens, text, &AddedToken::text) > 0));
    }
    const std::size_t numbered_count = definition_.added_tokens.size();
    for (const Json& entry :
         get_member(config_, config_.contains(kExtraTokensKey) ? kExtraTokensKey : kLegacyExtraTokensKey))
      special_tokens.push_back(files_.parse_added_token(entry, !entry.contains("__type")));
    for (auto token = special_tokens.begin(); token != special_tokens.end(); ++token) {
      const bool is_numbered = index_by_text_.contains(token->text) && index_by_text_[token->text] < numbered_count;
      if (!is_numbered && std::find(special_tokens.begin(), token, *token) == token) add_token(*token);
    }
  }

 private:
  /// Returns the standard named tokens, with the tokenizer class's defaults, and then the model-specific ones.
  std::vector<AddedToken> collect_named_tokens() {
    files_.has_explicit_bos = !get_member(config_, "bos_token").is_null();
    if (files_.is_generic_class) {
      config_.emplace("pad_token", get_member(get_member(files_.tokenizer_json, "padding"), "pad_token"));
    } else {
      for (const char* key : {"bos_token", "eos_token", "unk_token"}) config_.emplace(key, kEndOfText);
    }
    std::vector<AddedToken> tokens;
    for (const char* key : kStandardTokenKeys) {
      if (!get_member(config_, key).is_null()) tokens.push_back(files_.parse_added_token(config_[key], true));
    }
    NamedSpecialTokens custom_tokens;
    extract_named_tokens(config_, is_custom_token, custom_tokens);
    for (const auto& [key, token] : custom_tokens_) set_named_token(custom_tokens, key, token);
    for (const auto& [key, token] : custom_tokens) tokens.push_back(token);
    return tokens;
  }

  /// The ids in the files only determine the order. A token keeps its id in the vocabulary, or gets the next free one.
  void add_token(AddedToken token) {
    const auto [entry, is_new] = index_by_text_.try_emplace(token.text, definition_.added_tokens.size());
    if (!is_new) {
      AddedToken& existing = definition_.added_tokens[entry->second];
      token.id = existing.id;
      token.is_special = token.is_special || existing.is_special;
      existing = std::move(token);
      return;
    }
    const auto piece_id = find_piece_id(token.text);
    token.id = piece_id ? *piece_id : static_cast<Token>(definition_.pieces.size() + new_id_count_++);
    if (!piece_id && token.id <= max_piece_id_ && std::ranges::count(definition_.pieces, token.id, &Piece::second) > 0)
      fail("{}: the vocabulary skips some ids, so an added token would share the id {} with a piece",
           files_.directory.string(), token.id);
    if (static_cast<std::size_t>(token.id) >= kMaxVocabSize)
      fail("{} has more than the limit of {} tokens", files_.directory.string(), kMaxVocabSize);
    definition_.added_tokens.push_back(std::move(token));
  }

  std::optional<Token> find_piece_id(const std::string& text) {
    // Most models add only a few tokens, for which a linear search is faster than building a hash table.
    if (++lookup_count_ == 16) piece_ids_.insert(definition_.pieces.begin(), definition_.pieces.end());
    if (lookup_count_ >= 16) return piece_ids_.contains(text) ? std::optional(piece_ids_[text]) : std::nullopt;
    const auto piece = std::ranges::find(definition_.pieces, text, &Piece::first);
    return piece == definition_.pieces.end() ? std::nullopt : std::optional(piece->second);
  }

  [[nodiscard]] std::size_t parse_id(const Json& id) const {
    return get_integer_in_range(id, 0, kMaxVocabSize - 1, files_.directory.string() + ": the id of an added token");
  }

  /// Merges special_tokens_map.json into `config_`, and returns the entries of added_tokens.json by id.
  std::map<std::size_t, Json> load_legacy_files() {
    const Json special_tokens_map = files_.read_json("special_tokens_map.json");
    for (const auto& item : special_tokens_map.items()) {
      Json& setting = config_[item.key()];
      if (item.key() == kExtraTokensKey && setting.is_array() && item.value().is_array()) {
        setting.insert(setting.end(), item.value().begin(), item.value().end());
      } else {
        setting = item.value();
      }
    }
    extract_named_extra_tokens();
    std::set<std::string> special_texts;
    const auto mark_special = [&](const Json& entry) {
      if (!entry.is_null() && !entry.contains("__type"))
        special_texts.insert(files_.parse_added_token(entry, true).text);
    };
    for (const char* key : kStandardTokenKeys) mark_special(get_member(config_, key));
    for (const Json& entry : get_member(config_, kExtraTokensKey)) mark_special(entry);

    std::map<std::size_t, Json> entries_by_id;
    const Json ids_by_text = files_.read_json("added_tokens.json");
    for (const auto& item : ids_by_text.items()) {
      const bool is_special = special_texts.contains(item.key());
      entries_by_id[parse_id(item.value())] = {
          {"content", item.key()}, {"special", is_special}, {"normalized", !is_special}};
    }
    return entries_by_id;
  }

  /// Moves the members of `object` that satisfy `predicate` into `tokens`, in the order of the file.
  void extract_named_tokens(Json& object, bool (*predicate)(const std::string& key, const Json& value),
                            NamedSpecialTokens& tokens) const {
    std::multimap<std::size_t, std::string> keys_by_offset;
    for (const auto& item : object.items()) {
      if (predicate(item.key(), item.value()))
        keys_by_offset.emplace(files_.raw_text.find('"' + item.key() + '"'), item.key());
    }
    for (const auto& [offset, key] : keys_by_offset) {
      set_named_token(tokens, key, files_.parse_added_token(object[key], true));
      object.erase(key);
    }
  }

  /// "extra_special_tokens" is either a list of tokens or an object of named tokens.
  void extract_named_extra_tokens() {
    if (!get_member(config_, kExtraTokensKey).is_object()) return;
    extract_named_tokens(
        config_[kExtraTokensKey], [](const std::string&, const Json&) { return true; }, custom_tokens_);
    config_.erase(kExtraTokensKey);
  }

  TokenizerFiles& files_;
  TokenizerDefinition& definition_;
  Json& config_ = files_.tokenizer_config;
  Token max_piece_id_ = std::ranges::max_element(definition_.pieces, {}, &Piece::second)->second;
  NamedSpecialTokens custom_tokens_;
  std::unordered_map<std::string, std::size_t> index_by_text_;  // Indices into `definition_.added_tokens`.
  std::size_t new_id_count_ = 0;
  std::unordered_map<std::string_view, Token> piece_ids_;
  std::size_t lookup_count_ = 0;
};

}  // namespace

void load_added_tokens(TokenizerFiles& files, TokenizerDefinition& definition) {
  AddedTokenLoader(files, definition).load_tokens();
}

}  // namespace gpt2
