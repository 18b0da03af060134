// gpt2._core, the extension module. The public API is the gpt2 package beside this file.

#include <nanobind/stl/filesystem.h>

#include "python/convert.hpp"
#include "python/front_end.hpp"

namespace gpt2::python {
namespace {

const Value::Members& get_members(StoredResult& result) {
  if (!result.fields) result.fields = result.report.fields();
  return std::get<Value::Members>(result.fields->data);
}

void bind_report(nb::module_& module) {
  nb::class_<StoredResult>(module, "Report")
      .def("list_keys",
           [](StoredResult& result) {
             std::vector<std::string> keys;
             for (const auto& [key, value] : get_members(result)) keys.push_back(key);
             return keys;
           })
      .def("get_value",
           [](StoredResult& result, const std::string& key) {
             for (const auto& [name, value] : get_members(result)) {
               if (name == key) return to_python(value);
             }
             throw nb::key_error(key.c_str());
           })
      .def_prop_ro("is_interleaved", [](const StoredResult& result) { return result.report.is_interleaved; })
      .def("to_json", [](const StoredResult& result) { return result.report.fields().to_json(); })
      .def("to_table", [](const StoredResult& result) { return convert_table(result.report); })
      .def("to_text", [](const StoredResult& result) { return to_python(result.report.to_text()); })
      .def("save_atlas", [](const StoredResult& result, const std::filesystem::path& path) {
        const GilRelease no_gil;
        result.atlas->save(path);
      });
}

std::string render_html(ModelHandle& handle, const std::vector<const StoredResult*>& results) {
  std::vector<Activations> documents;
  for (const StoredResult* result : results) {
    if (!result->report.html) throw UsageError("this command's result has no HTML report");
    if (results.size() == 1) break;
    if (!result->activations) throw UsageError("only activations have an HTML report for several documents");
    documents.push_back(*result->activations);
  }
  EngineSlot& slot = handle.get_slot();
  const GilRelease no_gil;
  EngineLease lease(handle, slot);
  const NeuronProfileProvider get_profile = create_neuron_profile_provider(lease.get_engine());
  return documents.empty() ? results.at(0)->report.html(get_profile)
                           : render_activations_html(*results[0]->reporter, get_profile, documents);
}

void bind_model_handle(nb::module_& module) {
  nb::class_<ModelHandle>(module, "ModelHandle")
      .def(nb::init<const nb::list&, nb::handle, nb::handle>())
      .def("run_command", run_command, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none())
      .def("render_html", render_html)
      .def("get_name", [](const ModelHandle& handle) { return nb::bytes(handle.options.names.model.c_str()); })
      .def("get_fingerprint", [](const ModelHandle& handle) { return handle.model->fingerprint(); })
      .def("get_weight",
           [](const ModelHandle& handle, const std::string& name) { return to_numpy(handle.model->read_weight(name)); })
      .def("get_config", [](const ModelHandle& handle) {
        const Config& config = handle.model->config();
        Value fields;
        fields.add("layers", config.layer_count).add("heads", config.head_count).add("width", config.hidden_size);
        fields.add("neurons", config.intermediate_size)
            .add("context", config.context_length)
            .add("vocabulary", config.vocab_size);
        return to_python(fields.add("end_tokens", handle.tokenizer->end_tokens()));
      });
}

/// Returns the attributes of gpt2.declarations.Option for each option that `declarer` has in Python.
nb::object describe_options(auto& declarer) {
  commands::OptionSet options(commands::Interface::python);
  declarer.declare_options(options);
  Value::List descriptions;
  for (std::size_t index = 0; index < options.list().size(); ++index) {
    const commands::Option& option = options.list()[index];
    if (!options.is_available(option)) continue;
    Value& fields = descriptions.emplace_back();
    fields.add("index", index).add("name", options.spell(option.name));
    fields.add("alias", option.alternative_name.size() > 1 ? options.spell(option.alternative_name) : "");
    fields.add("type", gpt2::to_string(option.type)).add("metavar", option.get_metavar());
    fields.add("default", option.default_value).add("is_default_literal", option.default_text.empty());
    fields.add("help", option.help).add("group", option.group);
    fields.add("is_repeated", option.repetition != commands::Repetition::once);
    fields.add("is_comma_separated", option.repetition == commands::Repetition::comma_separated);
    fields.add("is_positional", option.is_positional).add("is_python_positional", option.is_python_positional);
    fields.add("is_input_source", option.is_input_source).add("is_dtype", option.is_dtype);
    fields.add("has_result_per_item", option.has_result_per_item);
    fields.add("is_python_only", option.only_in == commands::Interface::python);
  }
  return to_python(std::move(descriptions));
}

void bind_declarations(nb::module_& module) {
  nb::dict summaries;
  for (std::size_t index = 0; const commands::CommandInfo* info : commands::kCommands) {
    if (info->only_in != commands::Interface::cli) summaries[info->name] = nb::make_tuple(index, info->summary);
    ++index;
  }
  module.attr("COMMANDS") = summaries;
  module.def("describe_command_options",
             [](std::size_t index) { return describe_options(*commands::kCommands.at(index)->create()); });
  module.def("describe_model_options", [] {
    commands::ModelOptions options;
    return describe_options(options);
  });
  module.def("find_closest_name", [](const std::string& name, const std::vector<std::string>& candidates) {
    return to_python(commands::find_closest_name(name, candidates));
  });
}

}  // namespace
}  // namespace gpt2::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace gpt2::python;
  nb::set_leak_warnings(false);  // A notebook may exit with results still alive.
  const nb::exception<gpt2::Error> error(module, "Error");
  error.attr("__module__") = "gpt2";
  register_exit_handler();
  bind_report(module);
  bind_model_handle(module);
  bind_declarations(module);
  module.def("compute_accuracy", [](std::size_t correct_count, std::size_t question_count) {
    gpt2::Accuracy accuracy;
    accuracy.correct_count = correct_count;
    accuracy.question_count = question_count;
    return nb::make_tuple(accuracy.mean(), accuracy.standard_error());
  });
}
