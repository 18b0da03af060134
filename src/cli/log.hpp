#pragma once

#include <string_view>

#include "commands/front_end.hpp"
#include "util/stopwatch.hpp"

namespace gpt2::cli {

// Logging to stderr. A message may quote user input, so control characters are escaped.

using commands::LogLevel;
void set_min_log_level(LogLevel level);
void log_message(LogLevel level, std::string_view message);
inline void log_info(std::string_view message) { log_message(LogLevel::info, message); }
inline void log_warning(std::string_view message) { log_message(LogLevel::warning, message); }
void log_error(std::string_view message);

/// Whether NO_COLOR and TERM allow color and progress bars.
bool is_color_allowed();

/// A progress bar with the rate and the remaining time. It appears only on a terminal, after a short delay.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  /// `fraction` is negative if the job's size is unknown. The rate is `amount` per second, in `unit`.
  void update(std::string_view label, double fraction, double amount, std::string_view unit);
  static void clear();

 private:
  Stopwatch stopwatch_;
  double last_draw_seconds_ = 0.2;  // The initial value suppresses the bar for short jobs.
  double initial_fraction_ = -1;    // A resumed job does not start from 0.
};

/// Returns a callback that draws a progress bar from (completed count, total count).
ProgressCallback create_progress_callback(const char* label, const char* unit);

}  // namespace gpt2::cli
