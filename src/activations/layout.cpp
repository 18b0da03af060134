#include "activations/layout.hpp"

#include <map>
#include <set>

#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2 {
namespace {

std::vector<std::size_t> select_columns(const DumpOptions& options, const Config& config) {
  const Site site = options.site;
  const bool by_head = !options.heads.selects_all();
  if (by_head && !options.neurons.selects_all()) fail<UsageError>("specify heads or neurons, but not both");
  if (site == Site::attn_pattern) return (by_head ? options.heads : options.neurons).resolve(config.head_count);
  if (!by_head)
    return options.neurons.resolve(site == Site::mlp_pre || site == Site::mlp_post ? config.intermediate_size
                                                                                   : config.hidden_size);
  if (site < Site::q || site > Site::z) fail<UsageError>("only the sites q, k, v, attn_pattern and z have heads");
  std::vector<std::size_t> columns;
  for (const std::size_t head : options.heads.resolve(config.head_count)) {
    for (std::size_t i = 0; i < config.head_size(); ++i) columns.push_back(head * config.head_size() + i);
  }
  return columns;
}

}  // namespace

std::vector<Site> DumpOptions::list_sites() const {
  std::vector<Site> sites = additional_sites;
  sites.insert(sites.begin(), site);
  return sites;
}

std::vector<std::shared_ptr<const DumpLayout>> resolve_layouts(DumpOptions options, const Config& config) {
  if (options.unit == DumpUnit::word) {
    if (options.generate || !options.positions.selects_all())
      fail<UsageError>("a dump by word supports neither positions nor generate");
    if (options.pool == Pool::none) options.pool = Pool::last;
  }
  options.windows = options.windows.resolve(config);
  if (options.generate) options.generate->hooks = options.hooks;

  const std::vector<Site> sites = options.list_sites();
  std::vector<std::shared_ptr<const DumpLayout>> layouts;
  for (const Site site : sites) {
    if (std::ranges::count(sites, site) > 1) fail<UsageError>("the site {} is listed twice", to_string(site));
    if (site == Site::attn_pattern && (options.top > 0 || options.pool != Pool::none))
      fail<UsageError>("attn_pattern supports neither pool nor top, and has no rows by word");
    if (site == Site::final_norm && !options.layers.contains(0, 0))
      fail<UsageError>("final_norm has only the layer 0, so it cannot be dumped with the layers {}",
                       options.layers.text());
    DumpLayout layout{options, options.layers.resolve(get_layer_count(site, config)), {}};
    layout.options.site = site;
    layout.options.additional_sites = sites;
    std::erase(layout.options.additional_sites, site);
    layout.neurons = select_columns(layout.options, config);
    layout.options.top = std::min(options.top, layout.neurons.size());
    layouts.push_back(std::make_shared<const DumpLayout>(std::move(layout)));
  }
  return layouts;
}

void select_neurons(std::string_view list, const Config& config, DumpOptions& options) {
  if (list.find('.') == std::string_view::npos) {
    options.neurons = IndexList(list, "neuron");
    return;
  }
  std::map<std::int64_t, std::set<std::int64_t>> by_layer;
  for (const std::string_view name : split(list, ',')) {
    const Component neuron = parse_component(name, config);
    for (const Site site : options.list_sites()) {
      if (neuron.kind != Component::Kind::neuron || (site != Site::mlp_post && site != Site::mlp_pre))
        fail<UsageError>("'{}' is not a neuron at the site {}", name, to_string(site));
    }
    by_layer[static_cast<std::int64_t>(neuron.layer)].insert(static_cast<std::int64_t>(neuron.index));
  }
  std::vector<std::int64_t> layers;
  const std::set<std::int64_t>& indices = by_layer.begin()->second;
  for (const auto& [layer, layer_indices] : by_layer) {
    if (layer_indices != indices)
      fail<UsageError>(
          "a dump has the same neuron indices in every layer, but '{}' does not; dump each layer's neurons separately",
          list);
    layers.push_back(layer);
  }
  const IndexList named_layers(layers, "layer");
  if (!options.layers.selects_all() &&
      options.layers.resolve(config.layer_count) != named_layers.resolve(config.layer_count))
    fail<UsageError>("the layers of the neurons '{}' differ from the layers {}", list, options.layers.text());
  options.layers = named_layers;
  options.neurons = IndexList(std::vector(indices.begin(), indices.end()), "neuron");
}

std::vector<std::size_t> DumpLayout::select_positions(std::size_t token_count) const {
  std::vector<std::size_t> positions = options.positions.select_below(token_count);
  if (options.unit == DumpUnit::word) return positions;
  if (options.pool == Pool::last && !positions.empty()) return {positions.back()};
  if (options.pool == Pool::mean || options.pool == Pool::max) std::erase(positions, 0);
  return positions;
}

std::vector<std::size_t> DumpLayout::get_shape(std::size_t token_count, std::size_t word_count) const {
  const std::size_t row_count = options.unit == DumpUnit::word ? word_count
                                                               : std::min(select_positions(token_count).size(),
                                                                          options.pool == Pool::none ? SIZE_MAX : 1);
  if (options.site == Site::attn_pattern) return {row_count, layers.size(), neurons.size(), token_count};
  return {row_count, layers.size(), options.top > 0 ? options.top : neurons.size()};
}

}  // namespace gpt2
