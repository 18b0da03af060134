// Reads adapter_config.json with the meanings of peft's LoraConfig.

#include "loader/adapter_config.hpp"

#include <cmath>
#include <regex>

#include "io/json_reader.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2 {
namespace {

constexpr std::size_t kMaxAdapterRank = 65536;
constexpr std::size_t kMaxModulePatterns = 2048;

/// The keys that are applied, and then those that affect only training, or only a setting that is rejected.
constexpr std::string_view kKnownAdapterKeys =
    "peft_type base_model_name_or_path revision r lora_alpha rank_pattern alpha_pattern use_rslora use_dora lora_bias "
    "target_modules exclude_modules layers_to_transform modules_to_save ensure_weight_tying init_lora_weights "
    "task_type auto_mapping peft_version inference_mode lora_dropout fan_in_fan_out bias layers_pattern eva_config "
    "megatron_core qalora_group_size runtime_config merge_weights modules_to_tie target_modules_to_tie";

/// Matches whole module paths. The limits keep the automaton small, and the matching time polynomial.
AdapterConfig::ModuleMatcher compile_pattern(const std::string& pattern, const std::string& description) try {
  constexpr std::size_t kMaxPatternBytes = 512;
  static const std::regex kCostlySyntax(R"(\(\?[=!]|\{)");
  static const std::regex kLargeCount(R"(\{[0-9,]*[0-9]{2})");
  if (pattern.size() > kMaxPatternBytes || std::regex_search(pattern, kLargeCount) ||
      std::distance(std::sregex_iterator(pattern.begin(), pattern.end(), kCostlySyntax), {}) > 2) {
    fail("{} exceeds the limits of a regular expression: {} bytes, counts up to 9, and two counts or lookaheads",
         description, kMaxPatternBytes);
  }
#ifdef __GLIBCXX__
  constexpr auto kSyntax = std::regex::ECMAScript | std::regex_constants::__polynomial;
#else
  constexpr auto kSyntax = std::regex::ECMAScript;  // libc++ throws instead of backtracking exponentially.
#endif
  return [regex = std::regex(pattern, kSyntax)](const std::string& path) { return std::regex_match(path, regex); };
} catch (const std::regex_error&) {
  fail("{} is not a supported regular expression", description);
}

/// A string is a regular expression. A list has dotted suffixes of module paths.
AdapterConfig::ModuleMatcher parse_module_selector(const Json& selector, const std::string& description) {
  if (selector.is_string()) return compile_pattern(selector, description);
  if (!selector.is_null() &&
      (!selector.is_array() || !std::all_of(selector.begin(), selector.end(), std::mem_fn(&Json::is_string))))
    fail("{} must be a string or a list of strings", description);
  return [selector](const std::string& path) {
    return std::any_of(selector.begin(), selector.end(),
                       [&](const Json& name) { return ("." + path).ends_with("." + name.get<std::string>()); });
  };
}

AdapterConfig::ModuleMatcher parse_targets(const Json& json, const std::string& source) {
  const Json& targets = get_member(json, "target_modules");
  const auto is_listed =
      parse_module_selector(targets.is_null() ? Json{"c_attn"} : targets, source + ": target_modules");
  const auto is_excluded = parse_module_selector(get_member(json, "exclude_modules"), source + ": exclude_modules");
  const Json& layers = get_member(json, "layers_to_transform");  // A number iterates as one item.
  return [=](const std::string& path) {
    if (!is_listed(path) || is_excluded(path)) return false;
    if (layers.empty() || std::count(targets.begin(), targets.end(), Json(path)) > 0) return true;
    return std::any_of(layers.begin(), layers.end(), [&](const Json& layer) {
      return path.find(fmt::format("h.{}.", layer.dump())) != std::string::npos;
    });
  };
}

void reject_unsupported_adapters(const Json& json, const std::string& source) {
  const auto reject_key = [&](const std::string& key, std::string_view reason) {
    fail("{}: {} is {}, {}", source, key.substr(0, 60), format_excerpt(get_member(json, key.c_str())), reason);
  };
  if (get_member(json, "peft_type") != "LORA") reject_key("peft_type", "but only LORA adapters are supported");
  const Json& initialization = get_member(json, "init_lora_weights");
  if (!initialization.is_null() && !initialization.is_boolean() && initialization != "gaussian" &&
      initialization != "eva" && initialization != "orthogonal")
    reject_key("init_lora_weights",
               "which is not supported; if it changed the base weights, convert the adapter with peft's "
               "save_pretrained(path_initial_model_for_weight_conversion=...)");
  const auto known_keys = split(kKnownAdapterKeys, ' ');
  for (const auto& item : json.items()) {
    if (std::ranges::count(known_keys, item.key()) == 0 && !item.value().empty() && item.value() != false)
      reject_key(item.key(), "which is not supported; LoRA, rsLoRA and DoRA are");
  }
}

double find_override(const AdapterConfig::Overrides& overrides, const std::string& module_path, double default_value) {
  for (const auto& [matches, value] : overrides) {
    if (matches(module_path)) return value;
  }
  return default_value;
}

}  // namespace

std::size_t AdapterConfig::get_rank(const std::string& module_path) const {
  return static_cast<std::size_t>(find_override(rank_overrides, module_path, rank));
}

float AdapterConfig::get_scale(const std::string& module_path) const {
  const auto divisor = static_cast<double>(get_rank(module_path));
  return static_cast<float>(find_override(alpha_overrides, module_path, alpha) /
                            (uses_rslora ? std::sqrt(divisor) : divisor));
}

AdapterConfig parse_adapter_config(std::string_view json, const std::string& source) {
  const Json tree = parse_json_object(json, source);
  reject_unsupported_adapters(tree, source);
  const auto parse_rank = [&](const Json& value, const std::string& description) {
    return static_cast<double>(get_integer_in_range(value, 1, kMaxAdapterRank, description));
  };
  const auto parse_alpha = [&](const Json& value, const std::string& description) {
    if (!value.is_number() || std::abs(value.get<double>()) > 1e30)
      fail("{} is {}, but must be a number", description, format_excerpt(value));
    return value.get<double>();
  };
  const auto get_flag = [&](const char* key) {
    const Json& value = get_member(tree, key);
    if (!value.is_null() && !value.is_boolean())
      fail("{}: {} is {}, but must be true or false", source, key, format_excerpt(value));
    return value == true;
  };

  AdapterConfig config;
  config.base_model = get_string_or_empty(get_member(tree, "base_model_name_or_path"));
  config.base_revision = get_string_or_empty(get_member(tree, "revision"));
  if (tree.contains("r")) config.rank = parse_rank(tree["r"], source + ": r");
  if (tree.contains("lora_alpha")) config.alpha = parse_alpha(tree["lora_alpha"], source + ": lora_alpha");
  config.uses_rslora = get_flag("use_rslora");
  config.uses_dora = get_flag("use_dora");
  config.has_lora_bias = get_flag("lora_bias");
  config.ties_embeddings = get_flag("ensure_weight_tying");
  config.is_target = parse_targets(tree, source);
  config.is_saved = parse_module_selector(get_member(tree, "modules_to_save"), source + ": modules_to_save");

  for (const char* key : {"rank_pattern", "alpha_pattern"}) {
    if (!get_member(tree, key).is_null() && !tree[key].is_object()) fail("{}: {} must be an object", source, key);
  }
  // The order of the patterns matters, and a parsed tree loses it.
  const auto is_pattern_map = [](std::span<const std::string> path) {
    return path.size() == 1 && (path[0] == "rank_pattern" || path[0] == "alpha_pattern");
  };
  walk_json(json, source, is_pattern_map, [&](const JsonLeaf& leaf) {
    const bool is_rank = leaf.container_key == "rank_pattern";
    AdapterConfig::Overrides& overrides = is_rank ? config.rank_overrides : config.alpha_overrides;
    if (overrides.size() == kMaxModulePatterns)
      fail("{} has more than the limit of {} patterns", source, kMaxModulePatterns);
    const std::string description = fmt::format("{}: {}[{}]", source, leaf.container_key, format_excerpt(*leaf.key));
    const Json& value = get_member(tree[std::string(leaf.container_key)], leaf.key->c_str());
    overrides.emplace_back(compile_pattern(fmt::format(R"((.*\.)?({}))", *leaf.key), description),
                           is_rank ? parse_rank(value, description) : parse_alpha(value, description));
  });
  return config;
}

AdapterConfig read_adapter_config(const Path& directory) {
  const Path path = directory / kAdapterConfigName;
  if (!exists(path)) fail("{} is not a peft adapter: it has no {}", directory.string(), kAdapterConfigName);
  return parse_adapter_config(read_file(path, kMaxJsonBytes), path.string());
}

}  // namespace gpt2
