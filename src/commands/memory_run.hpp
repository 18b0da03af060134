#pragma once

#include "commands/front_end.hpp"

namespace gpt2::commands {

/// A run whose results are objects in memory, for the front ends that write no files. They implement `write_result`.
class MemoryRun : public DocumentRun {
 public:
  /// With `drains_on_error`, the results before an invalid document are still delivered.
  MemoryRun(Corpus& corpus, const RunPlan& plan, const Tokenizer& tokenizer, bool drains_on_error = false)
      : corpus_(corpus),
        reporter_(plan.provenance, tokenizer),
        seed_(plan.explicit_seed.value_or(plan.default_seed)),
        drains_on_error_(drains_on_error) {}

  [[nodiscard]] const Reporter& reporter() const override { return reporter_; }
  std::uint64_t get_seed() override { return seed_; }
  std::vector<std::size_t>& get_counters() override { return counters_; }
  ProgressCallback create_document_progress() override { return nullptr; }
  void finish_document(std::size_t /*token_count*/) override {}

  void for_each_document(const std::function<Submit(Document)>& prepare, const std::function<void()>& drain) override {
    while (true) {
      Submit submit;
      try {
        std::optional<Document> document = corpus_.read_document();
        if (!document) break;
        corpus_.run_with_location(document->line, [&] { submit = prepare(std::move(*document)); });
      } catch (const Error&) {
        if (drains_on_error_) drain();
        throw;
      }
      submit();
    }
    drain();
  }

  DumpWriter create_dump_writer(ActivationDumper& dumper, const DumpPlan& /*plan*/) override {
    return {[this, &dumper](EncodedDocument document) -> Submit {
      return [this, &dumper, document = std::move(document)]() mutable {
        dumper.submit(std::move(document), [this, &dumper](const Activations& activations) {
          write_result({.report = reporter().report_activations(activations), .activations = activations});
          if (activations.layout.get() == &dumper.layout(dumper.site_count() - 1)) finish_document(0);
        });
      };
    }};
  }

 protected:
  Corpus& corpus_;

 private:
  Reporter reporter_;
  std::uint64_t seed_;
  bool drains_on_error_;
  std::vector<std::size_t> counters_;
};

}  // namespace gpt2::commands
