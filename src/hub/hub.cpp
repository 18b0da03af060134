#include "gpt2/hub.hpp"

#include <algorithm>
#include <array>

#include "gpt2/tokenizer.hpp"
#include "hub/download.hpp"
#include "hub/environment.hpp"
#include "loader/checkpoint.hpp"
#include "loader/tensor_files.hpp"
#include "tokenizer/definition.hpp"
#include "util/fail.hpp"
#include "util/parse.hpp"

namespace gpt2 {
namespace {

namespace fs = std::filesystem;

/// Repositories that also have a legacy id without an owner. A cache may use either id.
constexpr std::array<std::string_view, 5> kCanonicalIds = {"openai-community/gpt2", "openai-community/gpt2-medium",
                                                           "openai-community/gpt2-large", "openai-community/gpt2-xl",
                                                           "distilbert/distilgpt2"};

/// Files that can change the token ids, the BOS and EOS tokens and the generation defaults.
constexpr std::array kOptionalConfigFiles = {"generation_config.json", "tokenizer_config.json",
                                             "special_tokens_map.json", "added_tokens.json"};

/// Whether `name` is a relative path of alphanumerics and `allowed_symbols`, which cannot escape the cache directory.
bool is_safe_path(std::string_view name, std::size_t max_component_count, std::string_view allowed_symbols) {
  const auto components = split(name, '/');
  return components.size() <= max_component_count && std::ranges::all_of(components, [&](std::string_view component) {
           return !component.empty() && component[0] != '.' && std::ranges::all_of(component, [&](char character) {
             return std::isalnum(static_cast<unsigned char>(character)) != 0 ||
                    allowed_symbols.find(character) != allowed_symbols.npos;
           });
         });
}

/// Returns every id of the repository, with the canonical id first.
std::vector<std::string> get_aliases(std::string_view repo_id) {
  for (const std::string_view canonical : kCanonicalIds) {
    const std::string_view legacy = canonical.substr(canonical.find('/') + 1);
    if (repo_id == canonical || repo_id == legacy) return {std::string(canonical), std::string(legacy)};
  }
  return {std::string(repo_id)};
}

/// Returns whether `file` is in the snapshot, possibly after downloading it.
using FileResolver = std::function<bool(const std::string& file)>;

/// Resolves all files except the weights. Returns the name of a missing required file.
std::optional<std::string> resolve_config_files(const HubOptions& options, const FileResolver& resolve_file) {
  if (!resolve_file("config.json") && options.weights) return "config.json";
  if (!options.tokenizer) return std::nullopt;
  for (const char* file : kOptionalConfigFiles) resolve_file(file);
  if (resolve_file("tokenizer.json") || (resolve_file("vocab.json") && resolve_file("merges.txt")) ||
      !options.needs_vocabulary)
    return {};
  return "tokenizer.json";
}

bool resolve_weights(const Path& directory, bool is_adapter, const FileResolver& resolve_file) {
  if (is_adapter) return std::ranges::any_of(kAdapterWeightsNames, resolve_file);
  return std::ranges::any_of(kModelWeightsNames, [&](const std::string& name) {
    return resolve_file(name) &&
           (!name.ends_with(".json") || std::ranges::all_of(read_shard_names(directory / name), resolve_file));
  });
}

/// What a name such as "owner/repo/checkpoint-500" selects within its repository.
struct RepositoryLocation {
  std::string revision;
  Path subdirectory;

  [[nodiscard]] Path get_directory(const Path& snapshot) const {
    return subdirectory.empty() ? snapshot : snapshot / subdirectory;
  }
};

struct CachedSnapshot {
  Path directory;
  bool is_complete;  // Whether every absent optional file is recorded in .no_exist.
};

std::optional<CachedSnapshot> find_in_cache(const std::string& repo_id, const RepositoryLocation& location,
                                            const HubOptions& options) {
  const RepositoryCache cache(repo_id);
  const auto commit = cache.read_ref(location.revision);
  if (!commit) return std::nullopt;
  if (const auto conversion = cache.read_conversion(*commit);
      conversion && location.revision == "main" && *conversion != "main") {
    if (auto converted = find_in_cache(repo_id, {*conversion, location.subdirectory}, options)) return converted;
  }
  CachedSnapshot cached{location.get_directory(cache.get_snapshot_path(*commit)), true};
  const FileResolver is_cached = [&](const std::string& file) { return fs::exists(cached.directory / file); };
  const FileResolver check_cached = [&](const std::string& file) {
    cached.is_complete =
        cached.is_complete && (is_cached(file) || cache.is_known_missing(*commit, location.subdirectory / file));
    return is_cached(file);
  };
  const bool is_adapter = is_cached(kAdapterConfigName);
  if ((resolve_config_files(options, check_cached) && !is_adapter) ||
      (options.weights && !resolve_weights(cached.directory, is_adapter, is_cached)))
    return {};
  // The optional files of kCanonicalIds contain only defaults.
  cached.is_complete = cached.is_complete || (get_aliases(repo_id).size() > 1 && is_cached("tokenizer.json"));
  return cached;
}

/// `name` is the model as the user wrote it.
Path download_snapshot(const HubClient& client, std::string_view name, const RepositoryLocation& location,
                       bool refresh) try {
  const HubOptions& options = client.options();
  Downloader downloader(client, location.revision, refresh);
  const FileResolver fetch_file = [&](const std::string& file) {
    return downloader.fetch_file(location.subdirectory / file);
  };
  const auto missing_file = resolve_config_files(options, fetch_file);
  const bool is_adapter = fetch_file(kAdapterConfigName);
  Path directory = location.get_directory(downloader.get_snapshot_path());
  if (!is_adapter && (missing_file || !fs::exists(directory))) {
    downloader.reject_cached_ref();
    fail("{} is not a directory, and the Hub has no {} for it at {}; {}", name, missing_file.value_or("config.json"),
         location.revision, fs::exists(directory / "config.json") ? kTokenizerAdvice : "check the name");
  }

  // An unsupported model is rejected before its weights are downloaded.
  if (is_adapter) read_adapter_config(directory);
  if (options.weights && !is_adapter) read_config(directory);
  if (options.weights && options.tokenizer && options.needs_vocabulary)
    Tokenizer::load_with_id_fallback({directory}, 0).check_supported();
  if (options.weights && !resolve_weights(directory, is_adapter, fetch_file)) {
    downloader.reject_cached_ref();
    fail("the Hub has no {} for {} at {}, or lacks one of its shards",
         is_adapter ? "adapter_model.safetensors or adapter_model.bin" : "model.safetensors or pytorch_model.bin", name,
         location.revision);
  }
  downloader.record_snapshot();
  return directory;
} catch (const StaleRefError& error) {
  client.send_notice(fmt::format("{}; resolving {} again", error.what(), location.revision));
  return download_snapshot(client, name, location, true);
}

}  // namespace

fs::path find_model(std::string_view name, const HubOptions& options) {
  const bool is_id = is_safe_path(name, 16, "-_.=") && !name.ends_with(".safetensors") && !name.ends_with(".bin");
  // A file with a bare name, such as the gpt2 executable in the working directory, does not shadow a Hub id.
  const bool is_bare_name = name.find_first_of("./") == std::string_view::npos;
  if (std::error_code ignored; is_id && is_bare_name ? fs::is_directory(name, ignored) : fs::exists(name, ignored)) {
    if (options.revision != "main")
      fail<UsageError>("revision '{}' applies only to a Hub id, but {} is a local path", options.revision, name);
    return name;
  }
  const std::string_view repository = name.substr(0, name.find('/', name.find('/') + 1));
  if (std::error_code ignored; !is_id || fs::is_directory(repository, ignored))  // Or a misspelled local subdirectory.
    fail("there is no model at '{}'; pass a directory, a weights file or a Hub id like {}", name, kDefaultModel);
  if (!is_safe_path(options.revision, 8, "-_.+=@,#%&()!"))
    fail<UsageError>("revision '{}' is not a branch, tag or commit", options.revision);

  const RepositoryLocation location{options.revision, name.substr(std::min(name.size(), repository.size() + 1))};
  const std::vector<std::string> aliases = get_aliases(repository);
  std::optional<CachedSnapshot> cached;
  for (const std::string& repo_id : aliases) {
    if (!cached) cached = find_in_cache(repo_id, location, options);
  }
  if (cached && cached->is_complete && !options.refresh) return cached->directory;
  if (options.offline || is_hub_offline()) {
    if (cached) return cached->directory;
    fail(
        "{} is not a directory and is not in the cache, and offline mode is on (the offline option, HF_HUB_OFFLINE or "
        "TRANSFORMERS_OFFLINE); download it once with offline mode off",
        name);
  }

  const HubClient client(aliases.front(), options, !cached);
  try {
    return download_snapshot(client, name, location, options.refresh);
  } catch (const HubUnavailableError& error) {
    if (!cached) throw;
    client.send_notice(fmt::format("using the cached copy, which may be out of date: {}", error.what()));
    return cached->directory;
  }
}

}  // namespace gpt2
