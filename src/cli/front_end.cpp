#include "cli/front_end.hpp"

#include <unistd.h>

#include "io/npy.hpp"
#include "output/table_writer.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2::cli {

const ModelFiles& CliFrontEnd::get_model_files() {
  if (model_files_) return *model_files_;
  std::optional<ProgressBar> progress;
  std::string current_file;
  std::size_t resumed_bytes = 0;  // These do not count toward the rate.
  HubOptions hub = invocation_.model.hub;
  hub.tokenizer = invocation_.info.needs_tokenizer || invocation_.options.is_set("reference");
  hub.needs_vocabulary = !hub.weights || !invocation_.options.is_set("ids");
  hub.on_notice = log_info;
  hub.on_progress = [&](const std::string& file, std::size_t done, std::size_t total) {
    if (file != current_file) {
      current_file = file;
      log_info(fmt::format("downloading {} ({:.1f} MB)", file, static_cast<double>(total) / 1e6));
      progress.emplace();
      resumed_bytes = done;
    }
    progress->update(file, total > 0 ? static_cast<double>(done) / static_cast<double>(total) : -1,
                     static_cast<double>(done - std::min(resumed_bytes, done)) / 1e6, "MB");
  };
  const ModelFiles& files = model_files_.emplace(find_model_files(invocation_.model.names, hub));
  for (const Path& path : {files.checkpoint, files.adapter, files.tokenizer}) {
    if (path.empty()) continue;
    for (const Path& file : list_model_files(path)) invocation_.output.check_not_overwritten(file);
    log(LogLevel::debug, "model: " + path.string());
  }
  return files;
}

const Tokenizer& CliFrontEnd::get_tokenizer() {
  if (tokenizer_) return *tokenizer_;
  if (!invocation_.info.needs_weights) return tokenizer_.emplace(get_model_files());
  tokenizer_ = engine_ ? load_tokenizer_with_warm_up(*engine_, get_model_files(), invocation_.info.needs_lm_head)
                       : Tokenizer::load_with_id_fallback(get_model_files(), get_model().config().vocab_size);
  if (!invocation_.options.is_set("ids")) tokenizer_->check_supported();
  return *tokenizer_;
}

Engine& CliFrontEnd::get_engine() {
  if (engine_) return *engine_;
  const EngineOptions& resolved = engine_.emplace(get_model(), invocation_.model.engine).options();
  log(LogLevel::debug, fmt::format("{} kernels, {} threads", to_string(resolved.isa), resolved.thread_count));
  return *engine_;
}

commands::InputSource CliFrontEnd::get_default_input() const {
  if (isatty(STDIN_FILENO) == 1) fail<UsageError>("no input; specify a text in quotes or -f FILE, or pipe it in");
  return std::filesystem::path("-");
}

void CliFrontEnd::write_result(const std::function<commands::Result()>& compute) {
  const OutputOptions& options = invocation_.output;
  Output output(options.path);
  std::optional<Output> html = options.open_html();
  const commands::Result result = compute();
  const Report& report = result.report;
  if (!result.atlas) std::ranges::for_each(report.warnings, log_warning);
  if (result.atlas) {
    write_atlas(result, output);
  } else if (options.is_array()) {
    output.write(format_npy_header("<f4", result.array->shape()));
    output.write({reinterpret_cast<const char*>(result.array->data()), result.array->size() * sizeof(float)});
  } else if (options.is_json) {
    output.write(report.fields().to_json() + '\n');
  } else if (report.text && (output.is_terminal() || (result.prefers_text && !options.has_table_extension()))) {
    output.write(report.text({output.supports_color(), output.file().get_terminal_width()}));
  } else {
    TableWriter writer(output.get_table_style(), false, output.file().get_terminal_width());
    report.table.for_each_chunk([&](const Table& chunk) { output.write(writer.write(chunk)); });
    output.flush();
    std::ranges::for_each(report.notes, log_info);
  }
  if (html) {
    html->write(report.html(create_neuron_profile_provider(get_engine())));
    html->commit();
  }
  output.commit();
}

void write_atlas(const commands::Result& result, Output& output) {
  result.atlas->write([&](std::string_view bytes) { output.write(bytes); });
  output.flush();
  log_info(trim(result.report.text({})));
}

}  // namespace gpt2::cli
