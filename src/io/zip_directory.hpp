#pragma once

#include <map>
#include <string>
#include <string_view>

namespace gpt2 {

/// Returns the contents of each entry of the zip archive `bytes`, by name, without copying them. Throws if the archive
/// is corrupt or an entry is compressed.
std::map<std::string_view, std::string_view> list_zip_entries(std::string_view bytes, const std::string& source);

}  // namespace gpt2
