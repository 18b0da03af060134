#include "gpt2/array.hpp"
#include "gpt2/edits.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2 {

Edit parse_edit(Edit::Kind kind, const std::string& text, const Config& config, float strength) {
  if (kind == Edit::Kind::ablate || kind == Edit::Kind::ablate_mean)
    return {kind, parse_component(text, config), 1, {}, text};
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos)
    fail<UsageError>("'{}' has no '='; expected a value such as {}", text,
                     kind == Edit::Kind::steer ? "6=direction.npy" : "9.652=5");
  const std::string value = text.substr(equals + 1);
  if (kind == Edit::Kind::steer) {
    const Component component = parse_residual_layer(text.substr(0, equals), config);
    const Array<float> direction = read_npy_array(value);
    return {kind, component, strength, {direction.begin(), direction.end()}, text};
  }
  const auto number = parse_number<float>(value);
  if (!number) fail<UsageError>("the value '{}' in '{}' is not a finite number", value, text);
  return {kind, parse_component(text.substr(0, equals), config), *number, {}, text};
}

}  // namespace gpt2
