#include "gpt2/hub.hpp"

#include "hub/cache.hpp"
#include "support/mock_hub.hpp"

namespace gpt2::test {
namespace {

namespace fs = std::filesystem;
using Strings = std::vector<std::string>;

}  // namespace

TEST_CASE("a download populates the Hugging Face cache, and a cache hit makes no request", "[hub]") {
  const MockHub mock;
  std::map<std::string, std::size_t> progress;
  const fs::path snapshot =
      find_model("org/tiny", {.on_progress = [&](const std::string& file, std::size_t done, std::size_t total) {
                   if (done == total) progress[file] = total;
                 }});
  CHECK(snapshot == mock.get_repository_path() / "snapshots" / kCommit);
  mock.check_complete(snapshot);
  CHECK(read_bytes(mock.get_repository_path() / "refs" / "main") == kCommit);
  for (const auto& file : mock.files) {
    CHECK(fs::read_symlink(snapshot / file.first) == "../../blobs/" + compute_etag(file.first, file.second));
    CHECK(progress[file.first] == file.second.size());
  }
  const std::size_t requests = mock.hub.requests().size();
  CHECK(find_model("org/tiny") == snapshot);
  CHECK(find_model("org/tiny", {.revision = kCommit}) == snapshot);
  CHECK(mock.hub.requests().size() == requests);

  fs::remove(mock.get_weights_blob_path());
  mock.check_complete(find_model("org/tiny"));
}

TEST_CASE("the token follows redirects within the Hub, and is not sent to other origins", "[hub]") {
  const MockHub mock;
  write_bytes(mock.home / "token", "made-up\n");
  const ScopedEnvironmentVariable token("HF_TOKEN", GENERATE(std::string("made-up"), std::string()));
  mock.check_complete(find_model("old/name"));
  for (const MockRequest& request : mock.hub.requests()) CHECK(request.get_header("authorization") == "Bearer made-up");
  REQUIRE(mock.storage.requests().size() == 1);
  CHECK(mock.storage.requests()[0].get_header("authorization").empty());
}

TEST_CASE("shards and legacy tokenizer files are downloaded", "[hub]") {
  MockHub mock({.shard_count = 3});
  mock.files.erase("tokenizer.json");
  mock.files.insert({{"vocab.json", create_tiny_vocab_json()},
                     {"merges.txt", create_tiny_merges_txt()},
                     {"added_tokens.json", "{}"}});
  mock.check_complete(find_model("org/tiny"));
}

TEST_CASE("only the required files are downloaded", "[hub]") {
  const MockHub mock;
  CHECK(fs::exists(find_model("org/tiny", {.weights = false}) / "tokenizer.json"));
  CHECK(mock.storage.requests().empty());
  CHECK_FAILS(find_model("org/tiny", {.offline = true}), "not in the cache");
  mock.check_complete(find_model("org/tiny"));
}

TEST_CASE("a truncated transfer is resumed, or restarted if the server ignores Range", "[hub]") {
  MockHub mock;
  const bool ignores_range = GENERATE(false, true);
  mock.storage_interceptor = [&](const MockRequest& request, MockResponse& response) {
    if (request.get_header("range").empty()) {
      response.truncate_after = 1000;
    } else if (ignores_range) {
      response = {200, {}, mock.files.at(kWeightsFile)};
    }
  };
  mock.check_complete(find_model("org/tiny"));
  REQUIRE(mock.storage.requests().size() == 2);
  CHECK(mock.storage.requests()[1].get_header("range") == "bytes=1000-");
}

TEST_CASE("an incomplete blob is resumed, or restarted if it is corrupt", "[hub]") {
  const MockHub mock;
  const auto interrupt = [](const std::string& file, std::size_t /*done*/, std::size_t /*total*/) {
    if (file == kWeightsFile) throw Error("interrupted");
  };
  CHECK_FAILS(find_model("org/tiny", {.on_progress = interrupt}), "interrupted");
  CHECK_FAILS(find_model("org/tiny", {.offline = true}), "not in the cache");
  const std::vector<Path> incomplete =
      RepositoryCache("org/tiny").list_incomplete_blobs(mock.get_weights_blob_path().filename());
  REQUIRE(incomplete.size() == 1);
  const fs::path& partial = incomplete[0];
  REQUIRE(fs::file_size(partial) > 0);
  const bool is_corrupt = GENERATE(false, true);
  if (is_corrupt) write_bytes(partial, "corrupt");
  mock.check_complete(find_model("org/tiny"));
  CHECK(mock.storage.requests().back().get_header("range").empty() == is_corrupt);
}

TEST_CASE("a retryable HTTP status is retried", "[hub]") {
  MockHub mock;
  int status = GENERATE(408, 429, 503);
  mock.hub_interceptor = [&](const MockRequest& /*request*/, MockResponse& response) {
    if (status != 0) response = {std::exchange(status, 0), {}, "busy"};
  };
  int notice_count = 0;
  mock.check_complete(find_model("org/tiny", {.on_notice = [&](const std::string& /*message*/) { ++notice_count; }}));
  CHECK(notice_count == 1);
}

TEST_CASE("Retry-After is honored", "[hub]") {
  MockHub mock;
  const int status = GENERATE(429, 503);
  std::optional<std::chrono::steady_clock::time_point> retry_time;
  int rejection_count = 0;
  mock.hub_interceptor = [&](const MockRequest& /*request*/, MockResponse& response) {
    const auto now = std::chrono::steady_clock::now();
    if (!retry_time) retry_time = now + std::chrono::seconds(1);
    if (now >= *retry_time) return;
    ++rejection_count;
    response = {status, {{"Retry-After", "1"}}};
  };
  mock.check_complete(find_model("org/tiny"));
  mock.synchronize();
  CHECK(rejection_count == 1);
}

TEST_CASE("a mirror's 32-digit etags are accepted", "[hub]") {
  MockHub mock;
  mock.hub_interceptor = [](const MockRequest& /*request*/, MockResponse& response) {
    for (auto& [name, value] : response.headers) {
      if (name == "ETag" || name == "X-Linked-Etag") value = '"' + value.substr(value.find('"') + 1, 32) + '"';
    }
  };
  mock.check_complete(find_model("org/tiny"));
}

TEST_CASE("a revision may have any name that git allows", "[hub]") {
  const MockHub mock;
  const auto [revision, escaped] = GENERATE(table<std::string, std::string>({{"v1.0+fp16", "v1.0%2Bfp16"},
                                                                             {"step=1000", "step%3D1000"},
                                                                             {"run#2", "run%232"},
                                                                             {"team/best", "team%2Fbest"}}));
  const fs::path snapshot = find_model("org/tiny", {.revision = revision});
  mock.check_complete(snapshot);
  CHECK(contains(mock.hub.requests().at(0).path, "/" + escaped + "/"));
  CHECK(read_bytes(mock.get_repository_path() / "refs" / revision) == kCommit);
  CHECK(find_model("org/tiny", {.revision = revision, .offline = true}) == snapshot);
}

TEST_CASE("optional config files are downloaded before the weights", "[hub]") {
  MockHub mock;
  mock.files.insert({{"generation_config.json", R"({"eos_token_id": 268})"},
                     {"tokenizer_config.json", R"({"add_prefix_space": true})"},
                     {"special_tokens_map.json", R"({"eos_token": "<|endoftext|>"})"},
                     {"added_tokens.json", "{}"}});
  mock.check_complete(find_model("org/tiny"));
  const std::vector<MockRequest> requests = mock.hub.requests();
  const auto is_for_weights = [](const MockRequest& request) { return get_file_name(request) == kWeightsFile; };
  CHECK(std::all_of(std::ranges::find_if(requests, is_for_weights), requests.end(), is_for_weights));
}

TEST_CASE("missing optional files are recorded in .no_exist", "[hub]") {
  const MockHub mock;
  find_model("org/tiny");
  for (const char* file :
       {"generation_config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"}) {
    INFO(file);
    CHECK(fs::exists(mock.get_repository_path() / ".no_exist" / kCommit / file));
  }
}

TEST_CASE("a missing tokenizer config is added to a snapshot without downloading the weights", "[hub]") {
  MockHub mock;
  const fs::path snapshot = mock.fill_cache(mock.get_repository_path());
  mock.files["tokenizer_config.json"] = R"({"add_prefix_space": true})";
  CHECK(find_model("org/tiny") == snapshot);
  CHECK(fs::exists(snapshot / "tokenizer_config.json"));
  CHECK(mock.storage.requests().empty());
}

TEST_CASE("a file with the wrong checksum is discarded", "[hub]") {
  MockHub mock;
  const std::string file = GENERATE("config.json", "model.safetensors");
  mock.hub_interceptor = mock.storage_interceptor = [&](const MockRequest& request, MockResponse& response) {
    if (response.status == 200 && get_file_name(request) == file) response.body.back() ^= 1;
  };
  CHECK_FAILS(find_model("org/tiny"), "wrong checksum");
  for (const std::string& blob : list_directory(mock.get_repository_path() / "blobs"))
    CHECK(!blob.starts_with(compute_etag(file, mock.files.at(file))));
  CHECK_FALSE(fs::exists(mock.get_repository_path() / "refs" / "main"));
}

TEST_CASE("a file longer than its reported size is rejected", "[hub]") {
  MockHub mock;
  mock.storage_interceptor = [](const MockRequest& /*request*/, MockResponse& response) { response.body += "more"; };
  CHECK_FAILS(find_model("org/tiny"), "longer than");
  CHECK_FALSE(fs::exists(mock.get_weights_blob_path()));
}

TEST_CASE("concurrent downloads fetch each file once", "[hub]") {
  const MockHub mock;
  Strings errors(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(errors.size());
    for (std::string& error : errors)
      threads.emplace_back([&error] { error = get_error_message([] { find_model("org/tiny"); }); });
  }
  CHECK(errors == Strings(4));
  mock.check_complete(find_model("org/tiny", {.offline = true}));
  CHECK(mock.storage.requests().size() == 1);
}

TEST_CASE("server responses cannot cause path traversal or a redirect loop", "[hub]") {
  MockHub mock({.shard_count = 2});
  std::string message = "no valid commit and checksum";
  const auto replace = [&](const std::string& get_header, const std::string& value) {
    mock.hub_interceptor = [=](const MockRequest& /*request*/, MockResponse& response) {
      if (response.headers.contains(get_header)) response.headers[get_header] = value;
    };
  };
  SECTION("ETag") { replace("ETag", "../../../" + std::string(31, 'a')); }
  SECTION("X-Linked-Etag") { replace("X-Linked-Etag", "../../../" + std::string(55, 'a')); }
  SECTION("X-Repo-Commit") { replace("X-Repo-Commit", "../../../" + std::string(31, 'a')); }
  SECTION("a shard name") {
    mock.files["model.safetensors.index.json"] = R"({"weight_map":{"w":"../../../../a.safetensors"}})";
    message = "in the same directory";
  }
  SECTION("a file URL") {
    replace("Location", "file://" + (mock.home / "cache").string());
    message = "not an http or https URL";
  }
  SECTION("a redirect loop") {
    replace("Location", "/org/tiny/resolve/main/config.json");
    message = "redirects";
  }
  CHECK_FAILS(find_model("org/tiny"), message);
  CHECK(list_directory(mock.home.path()).size() == (fs::exists(mock.home / "cache") ? 1 : 0));
  CHECK_FALSE(fs::exists(mock.get_repository_path() / "refs"));
}

TEST_CASE("errors for an unavailable model name the cause", "[hub]") {
  MockHub mock;
  for (const char* name : {"", "./missing", "../missing", "a/b/../c", "missing.safetensors", "a b", "org/tiny?x"}) {
    CHECK_FAILS(find_model(name), "there is no model at");
  }
  CHECK_FAILS(find_model("org/tiny", {.revision = "../main"}), "not a branch");
  CHECK(find_model(mock.home.path().string()) == mock.home.path());
  {
    const ScopedEnvironmentVariable offline("HF_HUB_OFFLINE", "1");
    CHECK_FAILS(find_model("org/tiny"), "HF_HUB_OFFLINE");
  }
  CHECK(mock.hub.requests().empty());

  mock.files.erase(kWeightsFile);
  CHECK_FAILS(find_model("org/mistyped"), "check the name");
  CHECK_FAILS(find_model("org/tiny"), "no model.safetensors or pytorch_model.bin");
}

TEST_CASE("a snapshot under the canonical or legacy id is found offline", "[hub]") {
  const MockHub mock;
  const fs::path get_repository_path = mock.home / "cache" / GENERATE("models--gpt2", "models--openai-community--gpt2");
  const fs::path snapshot = mock.fill_cache(get_repository_path);
  CHECK(find_model("openai-community/gpt2", {.offline = true}) == snapshot);
}

}  // namespace gpt2::test
