#include "output/text_layout.hpp"

#include <fmt/ranges.h>

#include <cmath>

#include "output/table_writer.hpp"
#include "util/parse.hpp"
#include "util/utf8.hpp"

namespace gpt2 {

std::vector<std::string_view> wrap_line(std::string_view line, std::size_t max_width) {
  std::vector<std::string_view> lines;
  for (std::size_t end = 0, width = 0; max_width > 0 && end < line.size();) {
    const std::string_view character = line.substr(end, decode_first_character(line.substr(end)).bytes);
    width += get_display_width(character);
    if (width <= max_width || end == 0) {
      end += character.size();
      continue;
    }
    if (const std::size_t space = line.rfind(' ', end); space != std::string_view::npos && space > 0) end = space;
    lines.push_back(line.substr(0, end));
    line.remove_prefix(std::min(line.find_first_not_of(' ', end), line.size()));
    end = width = 0;
  }
  if (lines.empty() || !line.empty()) lines.push_back(line);
  return lines;
}

std::string format_paragraph(std::string_view text, const TextStyle& style) {
  const std::string escaped = escape_control_characters(text, true);
  std::vector<std::string_view> lines;
  for (const std::string_view line : split(escaped, '\n'))
    std::ranges::copy(wrap_line(line, style.max_width), std::back_inserter(lines));
  return fmt::format("{}", fmt::join(lines, "\n"));
}

std::string format_table(const LazyTable& table, const TextStyle& style) {
  TableWriter writer(TableWriter::Style::aligned, false, style.max_width);
  std::string text;
  table.for_each_chunk([&](const Table& chunk) { text += writer.write(chunk); });
  return text;
}

std::string format_thousands(std::size_t number) {
  return number < 1000 ? std::to_string(number)
                       : fmt::format("{},{:03}", format_thousands(number / 1000), number % 1000);
}

std::string format_mean(const MeanEstimate& mean) {
  return fmt::format("{:.3f}", mean.value) +
         (mean.standard_error ? fmt::format(" ± {:.3f}", *mean.standard_error) : "");
}

std::string highlight(bool has_color, std::string_view text, float intensity) {
  std::string escaped = escape_control_characters(text);
  if (!has_color || !(std::abs(intensity) >= 0.1F)) return escaped;
  constexpr int kOranges[] = {230, 223, 222, 215, 208};  // xterm 256-color codes.
  constexpr int kBlues[] = {195, 153, 117, 75, 33};
  const auto level = static_cast<int>(std::min(std::abs(intensity), 0.999F) * 5);
  return fmt::format("\x1b[38;5;16;48;5;{}m{}\x1b[0m", (intensity > 0 ? kOranges : kBlues)[level], escaped);
}

std::string Report::to_text(const TextStyle& style) const { return text ? text(style) : format_table(table, style); }

}  // namespace gpt2
