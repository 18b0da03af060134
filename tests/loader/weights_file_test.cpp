// Weights files that change while a model has them mapped.

#include <fstream>

#include "gpt2/score.hpp"
#include "support/engine_fixture.hpp"

namespace gpt2::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* kModifiedMessage = "was modified or truncated while the model was in use";

/// Returns the path of `name`, with an mtime that differs from any new write's at every timestamp resolution.
fs::path backdate_file(const TinyModel& tiny, const std::string& name = "model.safetensors") {
  const fs::path path = tiny.path() / name;
  fs::last_write_time(path, fs::last_write_time(path) - std::chrono::hours(1));
  return path;
}

void overwrite_last_byte(const fs::path& path) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  file.seekp(-1, std::ios::end).put('\x3E');
}

}  // namespace

TEST_CASE("Engine and Model reject weights that were overwritten or truncated between calls", "[loader]") {
  const TinyModel tiny({.shard_count = 2});
  const fs::path path =
      backdate_file(tiny, GENERATE("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"));
  const Model model(tiny.path());
  Engine engine(model, {.thread_count = 2, .precision = GENERATE(Precision::fp32, Precision::int8)});
  compute_logits(engine, {1, 2, 3});

  SECTION("overwritten") { overwrite_last_byte(path); }
  SECTION("truncated") { fs::resize_file(path, 0); }
  CHECK_FAILS(compute_logits(engine, {1, 2, 3}), kModifiedMessage);
  CHECK_FAILS(engine.compute_logits(Matrix(1, engine.config().hidden_size).view()), kModifiedMessage);
  CHECK_FAILS(engine.load_weights(), kModifiedMessage);
  CHECK_FAILS(model.read_weight("h.1.mlp.c_fc.weight"), kModifiedMessage);
  CHECK_FAILS(model.fingerprint(), kModifiedMessage);
}

TEST_CASE("a weights file that changes during a forward pass yields an error and no result", "[loader]") {
  const TinyModel tiny;
  const fs::path path = backdate_file(tiny);
  const bool truncate = GENERATE(true, false);
  Engine engine(Model(tiny.path()), {2});
  const auto modify_file = [&](auto&&...) { truncate ? fs::resize_file(path, 0) : overwrite_last_byte(path); };
  Scorer scorer(engine, Tokenizer(tiny.path()), {.hooks = {hook_at(Site::resid_pre, 1, modify_file)}});
  std::size_t result_count = 0;
  scorer.submit({1, 2, 3}, 0, [&](const Scores& /*scores*/) { ++result_count; });
  CHECK_FAILS(scorer.drain(), kModifiedMessage);
  CHECK(result_count == 0);
}

TEST_CASE("a loaded model survives replacement by rename, which changes file_identity", "[loader]") {
  const TinyModel tiny;
  const TinyModel replacement({.seed = 2});
  const Rows expected = compute_logits(tiny.path(), {1, 2, 3});
  const Rows expected_replacement = compute_logits(replacement.path(), {1, 2, 3});
  const Model model(tiny.path());
  Engine engine(model, {1});

  fs::permissions(tiny.path() / "model.safetensors", fs::perms::owner_read);
  CHECK(Model(tiny.path()).file_identity() == model.file_identity());
  fs::rename(replacement.path() / "model.safetensors", tiny.path() / "model.safetensors");
  CHECK(is_bit_exact(compute_logits(engine, {1, 2, 3}), expected));
  CHECK(is_bit_exact(compute_logits(tiny.path(), {1, 2, 3}), expected_replacement));
  const std::string identity = Model(tiny.path()).file_identity();
  CHECK(identity != model.file_identity());
  write_bytes(tiny.path() / "config.json", read_bytes(tiny.path() / "config.json") + "\n");
  CHECK(Model(tiny.path()).file_identity() != identity);
}

}  // namespace gpt2::test
