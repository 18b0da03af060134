#include "gpt2/component.hpp"

#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2 {
namespace {

std::size_t parse_index(std::string_view field, std::size_t item_count, std::string_view item_name) {
  const auto index = field == "last" ? item_count - 1 : parse_number<std::size_t>(field);
  if (!index || *index >= item_count)
    fail<UsageError>("{} must be 'last' or an index in [0, {}), got '{}'", item_name, item_count, field);
  return *index;
}

}  // namespace

Component parse_component(std::string_view text, const Config& config) {
  auto fields = split(trim(text), '.');
  if (fields.size() == 3 && fields[0] == "neuron" && fields[1] != "mlp" && fields[1] != "attn")
    fields.erase(fields.begin());
  const auto parse_layer = [&](std::size_t index) { return parse_index(fields[index], config.layer_count, "layer"); };
  if (fields.size() == 2 && fields[0] == "mlp") return {Component::Kind::mlp, parse_layer(1)};
  if (fields.size() == 2 && fields[0] == "attn") return {Component::Kind::attention, parse_layer(1)};
  if (fields.size() == 3 && fields[0] == "head")
    return {Component::Kind::head, parse_layer(1), parse_index(fields[2], config.head_count, "head")};
  if (fields.size() == 2 && (fields[0] == "last" || parse_number<std::size_t>(fields[0])))
    return {Component::Kind::neuron, parse_layer(0), parse_index(fields[1], config.intermediate_size, "neuron")};
  fail<UsageError>("invalid component '{}'; expected a name such as 9.652 (a neuron), mlp.9, head.9.6 or attn.9", text);
}

Component parse_residual_layer(std::string_view layer, const Config& config) {
  return {Component::Kind::residual, parse_index(layer, config.layer_count, "layer")};
}

std::string Component::name() const {
  switch (kind) {
    case Kind::neuron: return fmt::format("{}.{}", layer, index);
    case Kind::head: return fmt::format("head.{}.{}", layer, index);
    case Kind::mlp: return fmt::format("mlp.{}", layer);
    case Kind::attention: return fmt::format("attn.{}", layer);
    default: return std::to_string(layer);
  }
}

std::string Component::describe() const {
  switch (kind) {
    case Kind::neuron: return fmt::format("neuron {} of layer {}", index, layer);
    case Kind::head: return fmt::format("head {} of layer {}", index, layer);
    case Kind::mlp: return fmt::format("the MLP of layer {}", layer);
    case Kind::attention: return fmt::format("the attention of layer {}", layer);
    default: return fmt::format("the stream after layer {}", layer);
  }
}

ColumnRange get_column_range(const Component& component, const Config& config) {
  const std::size_t index_count =
      component.kind == Component::Kind::neuron ? config.intermediate_size : config.head_count;
  if (component.layer >= config.layer_count || component.index >= index_count)
    fail<UsageError>("the model has no {}", component.describe());
  switch (component.kind) {
    case Component::Kind::neuron: return {Site::mlp_post, component.layer, component.index, 1};
    case Component::Kind::head:
      return {Site::z, component.layer, component.index * config.head_size(), config.head_size()};
    case Component::Kind::mlp: return {Site::mlp_out, component.layer, 0, config.hidden_size};
    case Component::Kind::attention: return {Site::attn_out, component.layer, 0, config.hidden_size};
    default: return {Site::resid_post, component.layer, 0, config.hidden_size};
  }
}

}  // namespace gpt2
