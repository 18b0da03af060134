#include "html_assets.hpp"
#include "output/common.hpp"

namespace gpt2 {

std::string render_html(std::string_view view, const Value& data) {
  const auto get_asset = [](std::string_view name) {
    return std::ranges::find(kHtmlAssets, name, &HtmlAsset::name)->text;
  };
  std::string json;  // '<' occurs only in JSON strings, where it could close the script element.
  for (const char character : data.to_json()) character == '<' ? json += "\\u003c" : json += character;
  const bool is_experiment = view == "explain" || view == "patch" || view == "attribute";
  const std::string script = fmt::format("{}\n{}\n{}\n{}", get_asset("common.js"), get_asset("figures.js"),
                                         get_asset(is_experiment ? "experiment_parts.js" : "neuron_parts.js"),
                                         get_asset(fmt::format("{}.js", view)));

  std::string html;
  std::string_view rest = get_asset("page.html");
  for (const auto& [placeholder, content] :
       {std::pair<std::string_view, std::string_view>("{{connect_src}}", view == "playground" ? "'self'" : "'none'"),
        {"{{css}}", get_asset("page.css")},
        {"{{data}}", json},
        {"{{js}}", script}}) {
    const std::size_t offset = rest.find(placeholder);
    html.append(rest.substr(0, offset)).append(content);
    rest.remove_prefix(offset + placeholder.size());
  }
  return html.append(rest);
}

NeuronProfileProvider create_neuron_profile_provider(Engine& engine) {
  constexpr std::size_t kEntryCount = 6;
  return [&engine](std::size_t layer, std::span<const std::size_t> neurons) {
    return profile_neurons(engine, layer, neurons, kEntryCount);
  };
}

Report attach_html(std::string_view view, Report report) {
  report.html = [view, fields = report.fields](const NeuronProfileProvider& /*get_profile*/) {
    return render_html(view, fields());
  };
  return report;
}

}  // namespace gpt2
