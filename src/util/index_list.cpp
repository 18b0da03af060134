#include "gpt2/index_list.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2 {
namespace {

constexpr std::int64_t kUnbounded = INT64_MAX;

std::int64_t to_absolute(std::int64_t index, std::size_t last_index) {
  return index < 0 ? static_cast<std::int64_t>(last_index) + 1 + index : index;
}

}  // namespace

IndexList::IndexList(std::string_view text, std::string item_name) : text_(text), item_name_(std::move(item_name)) {
  const auto parse_index = [&](std::string_view field) -> std::int64_t {
    const auto index = trim(field) == "last" ? -1 : parse_number<std::int64_t>(trim(field));
    if (index && *index >= INT32_MIN && *index <= UINT32_MAX) return *index;
    fail<UsageError>("invalid {} list '{}'; expected indices or ranges such as 0,3,5-7, last or -2", item_name_, text);
  };
  for (std::string_view item : split(text, ',')) {
    item = trim(item);
    const std::size_t dash = item.find('-', 1);
    const std::int64_t first = parse_index(item.substr(0, dash));
    const std::string_view end = dash == std::string_view::npos ? item : item.substr(dash + 1);
    const std::int64_t last = parse_index(end);
    if ((first < 0) == (last < 0) ? first > last : first < 0)
      fail<UsageError>("{} range '{}' is reversed; its start must not exceed its end", item_name_, item);
    ranges_.push_back({first, trim(end) == "last" && first != -1 ? kUnbounded : last});
  }
}

IndexList::IndexList(std::span<const std::int64_t> indices, std::string item_name)
    : IndexList(fmt::format("{}", fmt::join(indices, ",")), std::move(item_name)) {}

bool IndexList::has_negative_index() const {
  return std::ranges::any_of(ranges_, [](const Range& range) { return range.first < 0 || range.last < 0; });
}

bool IndexList::contains(std::size_t index, std::size_t last) const {
  const auto signed_index = static_cast<std::int64_t>(index);
  return selects_all() || std::ranges::any_of(ranges_, [&](const Range& range) {
           return signed_index >= to_absolute(range.first, last) && signed_index <= to_absolute(range.last, last);
         });
}

std::vector<std::size_t> IndexList::select_below(std::size_t item_count) const {
  std::vector<bool> is_selected(item_count, selects_all());
  for (const Range& range : ranges_) {
    const std::int64_t last =
        std::min(to_absolute(range.last, item_count - 1), static_cast<std::int64_t>(item_count) - 1);
    for (auto index = std::max<std::int64_t>(0, to_absolute(range.first, item_count - 1)); index <= last; ++index)
      is_selected[index] = true;
  }
  std::vector<std::size_t> indices;
  for (std::size_t index = 0; index < item_count; ++index) {
    if (is_selected[index]) indices.push_back(index);
  }
  return indices;
}

std::vector<std::size_t> IndexList::resolve(std::size_t item_count) const {
  const auto size = static_cast<std::int64_t>(item_count);
  for (const Range& range : ranges_) {
    for (const std::int64_t end : {range.first, range.last}) {
      if (end == kUnbounded || end == -1 || (end < size && end >= -size)) continue;
      fail<UsageError>("{} index {} is out of range [0, {})", item_name_, end, item_count);
    }
    if (to_absolute(range.first, item_count - 1) > to_absolute(range.last, item_count - 1))
      fail<UsageError>("{0} range {1}-{2} is reversed for a {0} count of {3}", item_name_, range.first, range.last,
                       item_count);
  }
  return select_below(item_count);
}

}  // namespace gpt2
