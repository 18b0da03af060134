#include <csignal>
#include <new>

#include "cli/front_end.hpp"
#include "cli/output/resume.hpp"
#include "io/atomic_file.hpp"

namespace {

/// Removes temporary files and raises the signal again, so that the shell sees it in the exit status.
void handle_termination(int signal_number) {
  gpt2::AtomicFile::remove_temporary_files();
  std::signal(signal_number, SIG_DFL);
  std::raise(signal_number);
}

}  // namespace

int main(int argc, char** argv) {
  for (const int signal_number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    if (std::signal(signal_number, handle_termination) == SIG_IGN) std::signal(signal_number, SIG_IGN);  // For nohup.
  }
  std::signal(SIGXFSZ, SIG_IGN);  // A file size limit then gives a write error, like a full disk.

  using namespace gpt2::cli;
  const auto log_with_advice = [](const std::exception& error, const char* advice) {
    log_error(error.what() + std::string(advice));
  };
  try {
    if (const auto invocation = parse_command_line({argv, static_cast<std::size_t>(argc)})) {
      CliFrontEnd front_end(*invocation);
      invocation->command->run(invocation->options, front_end);
    }
    return 0;
  } catch (const NothingToResume&) {
    return 0;
  } catch (const gpt2::NotPlainTextError& error) {
    log_with_advice(error, "; read it with --table or --jsonl, and name the --field, or use --raw for plain text");
    return 2;
  } catch (const gpt2::UsageError& error) {
    log_error(error.what());
    return 2;
  } catch (const gpt2::MissingFieldError& error) {
    log_with_advice(error, error.name == gpt2::CorpusOptions().default_field ? "; select the text with --field" : "");
  } catch (const std::bad_alloc&) {
    const bool is_generating = argc > 1 && std::string_view(argv[1]) == gpt2::commands::kGenerate.name;
    log_error(is_generating ? "out of memory; use a shorter input, fewer beams, --no-draft or --precision int8"
                            : "out of memory; use a shorter input, fewer layers, or --precision int16");
  } catch (const std::exception& error) {
    log_error(error.what());
  }
  return 1;
}
