// Repositories that change, hold other formats or cannot be used, on the mock Hub.

#include "cli/program.hpp"
#include "hub/local_model.hpp"
#include "support/checkpoint_fixtures.hpp"
#include "support/mock_hub.hpp"

namespace gpt2::test {
namespace {

struct Fixture {
  ProcessResult run(const Arguments& arguments) const {
    mock.synchronize();
    ProcessResult outcome = gpt2.run(arguments);
    mock.synchronize();
    return outcome;
  }

  void check_fails(const Arguments& arguments, const std::string& part) const {
    const ProcessResult outcome = run(arguments + Arguments{"-q"});
    INFO(outcome.stderr_text << "should mention: " << part);
    CHECK(outcome.status == 1);
    CHECK(contains(outcome.stderr_text, part));
  }

  void add_fixture(const std::string& name, const std::string& prefix = "") {
    for (const std::string& file : list_directory(get_fixture_path(name)))
      mock.files[prefix + file] = read_bytes(get_fixture_path(name) / file);
  }

  /// Also checks that a second run makes no request.
  void check_fixture_scores(const CliRunner& runner, const Arguments& options, const std::string& name) const {
    mock.synchronize();
    check_json_subset(runner.get_json(get_fixture_score_arguments() + options), get_fixture_scores(name), 2e-5);
    const std::size_t request_count = mock.request_count();
    check_json_subset(runner.get_json(get_fixture_score_arguments() + options), get_fixture_scores(name), 2e-5);
    CHECK(mock.request_count() == request_count);
  }

  MockHub mock;
  CliRunner gpt2{"org/tiny"};
};

}  // namespace

TEST_CASE_METHOD(Fixture, "download refreshes a branch, and other commands make no request", "[cli]") {
  REQUIRE(run({"download"}).status == 0);
  mock.commit = std::string(40, 'b');
  mock.files[kWeightsFile] = read_bytes(TinyModel({.seed = 2}).directory / kWeightsFile);

  const std::size_t requests = mock.request_count();
  CHECK(run(kScore).stdout_text == score_local_model());
  CHECK(contains(run({"download", "--offline"}).stdout_text, kCommit));
  CHECK(mock.request_count() == requests);

  CHECK(contains(run({"download"}).stdout_text, mock.commit));
  CHECK(run(kScore + Arguments{"--offline"}).stdout_text == score_local_model({.seed = 2}));
  CHECK(run(kScore + Arguments{"--offline", "--revision", kCommit}).stdout_text == score_local_model());
  CHECK(run({"download"}).status == 0);
  CHECK(mock.storage.requests().size() == 2);
}

TEST_CASE_METHOD(Fixture, "a refresh that fails leaves the cached model in use", "[cli]") {
  REQUIRE(run({"download"}).status == 0);
  mock.commit = std::string(40, 'b');
  mock.files[kWeightsFile] = read_bytes(TinyModel({.seed = 2}).directory / kWeightsFile);
  mock.storage_interceptor = [](const MockRequest& /*request*/, MockResponse& response) { response.body.back() ^= 1; };
  check_fails({"download"}, "wrong checksum");
  CHECK(run(kScore + Arguments{"--offline"}).stdout_text == score_local_model());
}

TEST_CASE_METHOD(Fixture, "PyTorch files are downloaded only if there are no safetensors", "[cli]") {
  SECTION("alone") {
    const std::string name = GENERATE("legacy", "zip_sharded");
    mock.files.clear();
    add_fixture(name);
    check_fixture_scores(gpt2, {}, name);
  }
  SECTION("beside safetensors") {
    mock.files["pytorch_model.bin"] = "unused";
    CHECK(run(kScore).stdout_text == score_local_model());
    CHECK(mock.storage.requests().size() == 1);
  }
}

TEST_CASE_METHOD(Fixture, "a conversion that version 0.1 cached loads without a request", "[cli]") {
  const std::filesystem::path repository = mock.get_repository_path();
  static_cast<void>(mock.fill_cache(repository));
  write_bytes(repository / "refs/refs/pr/3", kCommit);
  write_bytes(repository / "refs/main", std::string(40, 'a'));
  write_bytes(repository / ".converted" / std::string(40, 'a'), "refs/pr/3");
  CHECK(run(kScore + Arguments{"--offline"}).stdout_text == score_local_model());
}

TEST_CASE_METHOD(Fixture, "checkpoints, adapters and tokenizers load from subdirectories", "[cli]") {
  add_fixture("zip", "run/checkpoint-500/");
  add_fixture("lora_bin_f16", "lora/");
  Json config = Json::parse(mock.files["lora/adapter_config.json"]);
  config["base_model_name_or_path"] = "org/tiny/run/checkpoint-500";
  mock.files["lora/adapter_config.json"] = config.dump();
  const CliRunner checkpoint("org/tiny/run/checkpoint-500");
  SECTION("a checkpoint") { check_fixture_scores(checkpoint, {}, "zip"); }
  SECTION("an adapter as an option") {
    check_fixture_scores(checkpoint, {"--adapter", "org/tiny/lora"}, "lora_bin_f16");
  }
  SECTION("an adapter as the model") { check_fixture_scores(CliRunner("org/tiny/lora"), {}, "lora_bin_f16"); }
  SECTION("a tokenizer") {
    mock.synchronize();
    CHECK(contains(checkpoint.run({"tokenize", "Hello"}).stderr_text, "--tokenizer"));
    CHECK(checkpoint.get_json({"tokenize", "Hello", "--tokenizer", "org/tiny"})["ids"] == Json{kTinyHello});
    CHECK(mock.storage.requests().empty());
  }
  SECTION("a misspelled subdirectory") {
    mock.synchronize();
    CliRunner("org/tiny/checkpoint-5").check_rejected(1, {"params"}, "check the name");
  }
}

TEST_CASE_METHOD(Fixture, "an unsupported model is rejected before its weights are requested", "[cli]") {
  std::string cause;
  SECTION("another architecture") {
    Json config = Json::parse(mock.files["config.json"]);
    config["model_type"] = cause = "llama";
    mock.files["config.json"] = config.dump();
  }
  SECTION("an unknown activation") { mock.files["config.json"] = create_tiny_config({.activation = cause = "wiggle"}); }
  SECTION("another kind of tokenizer") {
    Json definition = Json::parse(create_tiny_tokenizer_json());
    definition["model"]["type"] = "WordPiece";
    mock.files["tokenizer.json"] = definition.dump();
    cause = "tokenizer";
  }
  SECTION("no tokenizer") {
    mock.files.erase("tokenizer.json");
    cause = "no tokenizer.json";
  }
  check_fails(kScore, cause);
  CHECK(mock.storage.requests().empty());
}

TEST_CASE_METHOD(Fixture, "errors for an unusable repository name the cause", "[cli]") {
  SECTION("a gated repository") {
    const int status = GENERATE(401, 403);
    mock.hub_interceptor = [status](const MockRequest& /*request*/, MockResponse& response) {
      response = {status, {{"X-Error-Code", "GatedRepo"}}};
    };
    check_fails(kScore, "is gated");
  }
  SECTION("an unsupported adapter, alone or beside the weights") {
    if (GENERATE(true, false)) mock.files.clear();
    mock.files["adapter_config.json"] = R"({"peft_type": "PREFIX_TUNING", "base_model_name_or_path": "org/base"})";
    mock.files["adapter_model.safetensors"] = serialize_safetensors("{}", "");
    check_fails(kScore, "PREFIX_TUNING");
    CHECK(mock.storage.requests().empty());
  }
}

TEST_CASE_METHOD(Fixture, "SSL_CERT_FILE is trusted, and a certificate error is not retried", "[cli]") {
  const TempDirectory keys;
  const ProcessResult result =
      Process({"sh", "-c",
               "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=mock "
               "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"},
              keys.path())
          .wait_for_exit();
  if (result.status == 127) {
    GPT2_SKIP("the openssl program is not installed");
    return;
  }
  REQUIRE(result.status == 0);
  // s_server prints its address and the request, and sends its stdin as the response.
  const Process server({"openssl", "s_server", "-accept", "127.0.0.1:0", "-key", "key.pem", "-cert", "cert.pem"},
                       keys.path());
  wait_until([&] { return contains(server.read_stdout(), "127.0.0.1:") && server.read_stdout().ends_with('\n'); },
             "the server");
  const std::string server_output = server.read_stdout();
  const ScopedEnvironmentVariable endpoint(
      "HF_ENDPOINT", "https://" + split_lines(server_output.substr(server_output.find("127.0.0.1:"))).at(0));
  gpt2.check_rejected(1, kScore, "cannot verify the certificate");

  const ScopedEnvironmentVariable trusted("SSL_CERT_FILE", (keys / "cert.pem").string());
  const ScopedEnvironmentVariable no_token("HF_TOKEN", std::nullopt);  // With a token, a 401 leads to a second request.
  Process client = gpt2.start(kScore);
  wait_until([&] { return contains(server.read_stdout(), "/org/tiny/") || client.has_exited(); }, "a request");
  server.write_stdin("HTTP/1.1 401 Mock\r\nContent-Length: 0\r\n\r\n");
  CHECK(contains(client.wait_for_exit().stderr_text, "check the name"));
}

}  // namespace gpt2::test
