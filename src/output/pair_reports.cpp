// Serialization of prompt pairs, for the reports of explain, patch and attribute.

#include "output/common.hpp"

namespace gpt2 {
namespace {

/// Returns null for no answer, a single value for one, and a list for several.
Value serialize_answers(const std::vector<Tokens>& answers, const std::function<Value(const Tokens&)>& to_value) {
  if (answers.empty()) return {};
  return answers.size() == 1 ? to_value(answers[0]) : serialize_list(answers, to_value);
}

Value serialize_pair(const Tokenizer& tokenizer, const TokenizedPair& pair) {
  const auto serialize_text = [&](const Tokens& answer) {
    return Value(tokenizer.get_token_bytes(answer[0]).empty() ? "" : tokenizer.decode(answer));
  };
  const auto serialize_ids = [](const Tokens& answer) { return answer.size() == 1 ? Value(answer[0]) : Value(answer); };
  Value fields = serialize_tokens(tokenizer, pair.clean.ids);
  if (!pair.corrupt.empty())
    fields.add("corrupt_tokens", tokenizer.decode_each(pair.corrupt)).add("corrupt_ids", pair.corrupt);
  for (const auto& [key, answers] :
       {std::pair<std::string, std::vector<Tokens>>("target", pair.target), {"versus", pair.versus}})
    fields.add(key, serialize_answers(answers, serialize_text))
        .add(key + "_id", serialize_answers(answers, serialize_ids));
  return fields;
}

}  // namespace

Value serialize_result_header(const Reporter& reporter, const std::vector<TokenizedPair>& pairs) {
  Value fields = reporter.serialize_header();
  Value first = serialize_pair(reporter.tokenizer(), pairs[0]);
  return std::move(pairs.size() == 1 ? fields.add_all(std::move(first)) : fields.add("example", std::move(first)));
}

}  // namespace gpt2
