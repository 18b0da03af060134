#include "cli/output/stored_formats.hpp"

#include <algorithm>

#include "io/json_reader.hpp"
#include "io/json_text.hpp"
#include "io/json_writer.hpp"
#include "io/line_reader.hpp"
#include "util/fail.hpp"

namespace gpt2::cli {

RunState parse_run_state(std::string_view line, const std::string& source) {
  const Json json = parse_json_object(line, source);
  RunState state;
  state.format = json.at("format");
  if (state.format < 1 || state.format > RunState::kCurrentFormat) fail("{} has an unknown format", source);
  state.options = json.at("options");
  if (state.format == 1) {
    const std::string model = json.at("model");  // "NAME FINGERPRINT"
    state.provenance.weights_fingerprint = model.substr(model.rfind(' ') + 1);
  } else {
    state.provenance = Provenance::from_json(json.at("provenance").dump(), source);
  }
  state.is_portable = json.value("portable", false);
  state.columns_checksum = json.value("columns", "");
  state.generation_config_checksum = json.value("generation_config", "");
  state.seed = json.at("seed");
  state.finished_count = json.at("documents");
  state.read_count = json.value("documents_read", state.finished_count);
  state.input_checksum = json.at("input");
  json.at("bytes").get_to(state.output_sizes);
  state.counters = json.value("tallies", state.counters);
  if (state.counters.size() == 2) state.counters.resize(4);  // Version 0.1 stored no one-based accuracy counts.
  if (json.contains("column_limit")) state.column_limit = json["column_limit"].get<std::size_t>();
  state.output_identity = json.value("outputs", "");
  return state;
}

RunState migrate_identity(RunState saved, const RunState& current, const Job& job) {
  if (saved.format >= 3) return saved;
  saved.columns_checksum = current.columns_checksum;  // ReportWriter compares the saved header instead.
  saved.generation_config_checksum = current.generation_config_checksum;
  if (saved.format == 2) return saved;

  // Format 1 lists the options in another order, and includes the edits among them.
  const auto is_listed = [&](const std::string& option) { return saved.options.find(option) != std::string::npos; };
  const bool lists_edits = saved.options.size() != current.options.size();
  if (std::ranges::all_of(job.invocation.resume_key, is_listed) && lists_edits != current.provenance.edits.empty())
    saved.options = current.options;
  // Format 1's only fingerprint is that of the weights, or the vocabulary size for a command that reads no weights.
  const Tokenizer& tokenizer = job.front_end.get_tokenizer();
  const std::string fingerprint = saved.provenance.weights_fingerprint;
  saved.provenance = current.provenance;
  saved.provenance.weights_fingerprint = fingerprint == std::to_string(tokenizer.size()) ? "" : fingerprint;
  saved.provenance.tokenizer_fingerprint = tokenizer.fingerprint();
  saved.is_portable = current.is_portable;
  return saved;
}

bool has_outdated_results(const RunState& saved, const Job& job) {
  // Top-k indices were in the sidecar before they had an array of their own.
  if (saved.output_sizes.size() != job.invocation.output.list_paths(job.plan.dump).size()) return true;
  if (saved.format >= 3) return false;
  const auto has_any_option = [&](std::initializer_list<const char*> options) {
    return std::ranges::any_of(options,
                               [&](const char* name) { return saved.options.find(name) != std::string::npos; });
  };
  const Provenance& provenance = job.plan.provenance;
  const bool is_quantized = provenance.precision != Precision::fp32;
  if (saved.format == 1 && (is_quantized || !provenance.edits.empty() || has_any_option({" --by=word", " --stop="})))
    return true;

  // Since format 2, these have changed: the joining and answer rules, the CSV formula guard, and the `bos` key of a
  // tokenizer that adds BOS. The checksum of formats 1 and 2 does not cover the positions in --at-field.
  const Tokenizer& tokenizer = job.front_end.get_tokenizer();
  if (has_any_option({" --prefix", " --group=", " --choices=", " --at-field="}) || tokenizer.adds_bos() ||
      FileName(job.invocation.output.path).format == FileFormat::csv)
    return true;

  // Also changed: top-k sampling in int8, the text of a non-special EOS token, and the use of generation_config.json.
  const Json config = job.read_generation_config();
  if (config.is_null()) return false;
  for (const char* key :
       {"max_length", "max_new_tokens", "min_length", "min_new_tokens", "num_beams", "length_penalty", "early_stopping",
        "num_return_sequences", "suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "do_sample", "temperature",
        "top_k", "top_p", "min_p", "repetition_penalty", "no_repeat_ngram_size"}) {
    if (!get_member(config, key).is_null()) return true;
  }
  return provenance.precision == Precision::int8 || tokenizer.end_tokens() != Tokens{tokenizer.bos_token()};
}

std::optional<std::size_t> get_column_limit(const RunState& saved, const Path& partial) {
  if (saved.format != 1 || saved.output_sizes[0] == 0) return saved.column_limit;
  return 1 + std::ranges::count(LineReader(partial, kMaxJsonBytes).read_line().value_or(""), '\t');
}

void add_to_legacy_checksum(Digest& digest, const Document& document) {
  const auto serialize_sorted = [](const std::optional<Fields>& fields) {
    Json object = Json::object();
    for (const Field& field : fields.value_or(Fields()))
      object[field.name] = field.is_text ? Json(field.value) : Json::parse(replace_non_finite_with_null(field.value));
    return fields ? object.dump(-1, ' ', true) : "";
  };
  std::string record;
  JsonWriter json(record);
  json.value(document.line).value(document.ids).value(document.prefix).value(document.text.size());
  for (const std::string& part : {record, document.text, serialize_sorted(document.meta)}) digest.add(part);
}

}  // namespace gpt2::cli
