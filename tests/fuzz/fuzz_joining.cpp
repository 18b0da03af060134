#include "dataset/joining.hpp"
#include "fuzz.hpp"
#include "util/parse.hpp"

namespace gpt2 {

/// The input is a group's rows, separated by "|". Joining may only insert spaces, and each range must be in its row.
void fuzz(std::string_view input) {
  Document document;
  std::string expected;
  for (const std::string_view row : split(input, '|')) {
    document.spans.push_back({std::string(row)});
    expected += row;
  }
  join_spans(document, std::nullopt);
  for (const TextSpan& span : document.spans)
    require(span.text.find(document.text.substr(span.range.begin, span.range.end - span.range.begin)) !=
            std::string::npos);
  std::erase(expected, ' ');
  std::erase(document.text, ' ');
  require(document.text == expected);
}

}  // namespace gpt2
