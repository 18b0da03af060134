#include "io/file_format.hpp"

#include <algorithm>

#include "util/parse.hpp"

namespace gpt2 {

FileName::FileName(std::string_view path) {
  constexpr std::pair<FileFormat, std::string_view> kExtensions[] = {
      {FileFormat::text, "txt md"},
      {FileFormat::json, "json"},
      {FileFormat::jsonl, "jsonl ndjson"},
      {FileFormat::csv, "csv"},
      {FileFormat::tsv, "tsv tab"},
      {FileFormat::npy, "npy"},
      {FileFormat::html, "html htm"},
      {FileFormat::parquet, "parquet"},
      {FileFormat::unsupported,
       "npz xlsx xls ods feather arrow h5 hdf5 pt pth pkl pickle safetensors mat rds rdata sav dta sqlite db "
       "zip tar tgz bz2 xz zst 7z pdf docx png jpg jpeg svg xml yaml yml"}};
  std::string name = to_lower_ascii(path);
  is_gzipped = has_known_extension = name.ends_with(".gz");
  if (is_gzipped) name.resize(name.size() - 3);
  for (const auto& [kind, extensions] : kExtensions) {
    for (const std::string_view extension : split(extensions, ' ')) {
      if (!name.ends_with(std::string(1, '.').append(extension))) continue;
      format = kind;
      has_known_extension = true;
    }
  }
}

Path get_model_directory(const Path& path) { return is_directory(path) ? path : absolute(path).parent_path(); }

std::vector<Path> list_model_files(const Path& path) {
  const auto names = split(
      "config.json generation_config.json tokenizer.json tokenizer_config.json special_tokens_map.json "
      "added_tokens.json vocab.json merges.txt model.safetensors.index.json pytorch_model.bin.index.json "
      "adapter_config.json",
      ' ');
  std::vector<Path> files = {path};
  std::error_code ignored;
  for (const Path& file : std::filesystem::directory_iterator(get_model_directory(path), ignored)) {
    if (std::ranges::count(names, file.filename().string()) > 0 || file.extension() == ".safetensors" ||
        file.extension() == ".bin")
      files.push_back(file);
  }
  return files;
}

}  // namespace gpt2
