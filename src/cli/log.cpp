#include "cli/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <unistd.h>

#include <array>

#include "util/environment.hpp"
#include "util/utf8.hpp"

namespace gpt2::cli {
namespace {

constexpr std::array kSpdlogByLogLevel = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn};
bool is_bar_visible = false;

spdlog::logger& get_logger() {
  static spdlog::logger instance = [] {
    spdlog::logger stderr_logger("gpt2", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    stderr_logger.set_pattern("%v");
    return stderr_logger;
  }();
  return instance;
}

void log_line(spdlog::level::level_enum level, std::string_view label, std::string_view message) {
  if (!get_logger().should_log(level)) return;
  ProgressBar::clear();
  get_logger().log(level, "{}{}", label, escape_control_characters(message));
}

}  // namespace

void set_min_log_level(LogLevel level) { get_logger().set_level(kSpdlogByLogLevel[static_cast<int>(level)]); }

void log_message(LogLevel level, std::string_view message) {
  log_line(kSpdlogByLogLevel[static_cast<int>(level)], level == LogLevel::warning ? "gpt2: warning: " : "", message);
}

void log_error(std::string_view message) { log_line(spdlog::level::err, "gpt2: error: ", message); }

bool is_color_allowed() { return !get_environment_variable("NO_COLOR") && get_environment_variable("TERM") != "dumb"; }

void ProgressBar::update(std::string_view label, double fraction, double amount, std::string_view unit) {
  if (initial_fraction_ < 0) initial_fraction_ = fraction;
  const double now = stopwatch_.elapsed_seconds();
  if (now < last_draw_seconds_ + 0.1) return;
  last_draw_seconds_ = now;
  if (isatty(STDERR_FILENO) != 1 || !is_color_allowed() || !get_logger().should_log(spdlog::level::info)) return;

  std::string line = fmt::format("{}  {:.0f} {}/s", escape_control_characters(label), amount / now, unit);
  if (fraction > initial_fraction_) {
    constexpr std::size_t kBarWidth = 20;
    fraction = std::min(fraction, 1.0);
    const auto remaining_seconds = static_cast<long>(now * (1 - fraction) / (fraction - initial_fraction_));
    line = fmt::format("[{:<{}}] {:3.0f}%  {}  {}:{:02} left",
                       std::string(static_cast<std::size_t>(fraction * kBarWidth), '#'), kBarWidth, 100 * fraction,
                       line, remaining_seconds / 60, remaining_seconds % 60);
  }
  std::fputs(("\r" + line + "\x1b[K").c_str(), stderr);
  is_bar_visible = true;
}

ProgressCallback create_progress_callback(const char* label, const char* unit) {
  return [=, progress = std::make_shared<ProgressBar>()](std::size_t done, std::size_t total) {
    progress->update(label, static_cast<double>(done) / static_cast<double>(total), static_cast<double>(done), unit);
  };
}

void ProgressBar::clear() {
  if (is_bar_visible) std::fputs("\r\x1b[K", stderr);
  is_bar_visible = false;
}

}  // namespace gpt2::cli
