#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "gpt2/hooks.hpp"
#include "support/numbers.hpp"

namespace gpt2::test {

/// A hook that copies the values at one site, or at all of them.
class RecordingHook : public Hook {
 public:
  explicit RecordingHook(std::optional<Site> site_filter = std::nullopt) : site_filter_(site_filter) {}

  [[nodiscard]] bool applies_to(Site site, std::size_t /*layer*/) const override {
    return !site_filter_ || site == site_filter_;
  }
  void visit(Site site, std::size_t layer, std::span<const Row> rows, MatrixView values) override {
    for (Floats& row : copy_rows(values)) sites[{std::string(to_string(site)), layer}].push_back(std::move(row));
    last_rows.assign(rows.begin(), rows.end());
  }

  std::map<std::pair<std::string, std::size_t>, Rows> sites;  ///< By name and layer.
  std::vector<Row> last_rows;

 private:
  std::optional<Site> site_filter_;
};

}  // namespace gpt2::test
