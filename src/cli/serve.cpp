#include "cli/serve.hpp"

#include <csignal>
#include <thread>

#include "server/http_server.hpp"
#include "util/environment.hpp"

namespace gpt2::cli {
namespace {

std::atomic<bool> is_stop_requested = false;

/// The first SIGINT or SIGTERM drains the server. A second one ends the process at once.
void install_drain_handlers() {
  const auto request_stop = [](int /*received_signal*/) {
    is_stop_requested = true;
    for (const int signal_number : {SIGINT, SIGTERM}) std::signal(signal_number, SIG_DFL);
  };
  for (const int signal_number : {SIGINT, SIGTERM}) std::signal(signal_number, request_stop);
  std::signal(SIGPIPE, SIG_IGN);
}

class ServeCommand : public commands::Command {
 public:
  void declare_options(commands::OptionSet& options) override {
    options.add("host", server_.host, "The address to bind; any but loopback requires an API key",
                {.metavar = "ADDRESS"});
    options.add("port", server_.port, "The TCP port; 0 selects a free one", {.max = UINT16_MAX});
    options.add("api-key", server_.api_key, "The bearer token that clients must send",
                {.metavar = "KEY", .default_text = "$GPT2_API_KEY, else none"});
    options.add_flag("no-draft", server_.uses_draft, false, "Disable speculative decoding; same result, less memory");
  }

  void check_option_combination(const commands::OptionSet& options) override {
    if (options.is_set("api-key") && server_.api_key.empty()) fail<UsageError>("--api-key cannot be empty");
    if (!options.is_set("api-key")) server_.api_key = get_environment_variable("GPT2_API_KEY").value_or("");
  }

  void execute(const commands::OptionSet& /*options*/, commands::FrontEnd& front_end) override {
    server_.log = std::bind_front(&commands::FrontEnd::log, &front_end);
    server::HttpServer http_server(server_);
    http_server.start(
        {front_end.get_model_options(), front_end.get_model_files(), front_end.get_model(), front_end.get_tokenizer()});
    install_drain_handlers();
    front_end.write_result([&] {
      const std::string url = http_server.get_url();
      const Report report{.fields = [fields = create_provenance(front_end).serialize_header().add(
                                         "url", url)]() -> const Value& { return fields; },
                          .text = [url](const TextStyle& /*style*/) { return url + '\n'; }};
      return commands::Result{.report = report, .prefers_text = true};
    });
    while (!is_stop_requested) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    front_end.log(commands::LogLevel::info,
                  fmt::format("stopping after {} pending requests; send the signal again to stop now",
                              http_server.count_pending_requests()));
  }

 private:
  server::ServerOptions server_;
};

}  // namespace

const commands::CommandInfo kServe = {
    .name = "serve",
    .summary = "Serve the OpenAI completions API and a playground over HTTP",
    .examples = "  gpt2 serve --port 8080\n  GPT2_API_KEY=secret gpt2 serve --host 0.0.0.0 --precision int8",
    .create = commands::create_command<ServeCommand>,
    .only_in = commands::Interface::cli,
    .table = commands::TableOutput::never};

}  // namespace gpt2::cli
