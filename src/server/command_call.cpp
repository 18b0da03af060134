#include "server/command_call.hpp"

#include "commands/memory_run.hpp"
#include "server/json_options.hpp"

namespace gpt2::server {

/// Rejects a dump that is too large before computing it.
class CommandCall::LimitedRun : public commands::MemoryRun {
 public:
  LimitedRun(CommandCall& call, Corpus& corpus, const commands::RunPlan& plan)
      : MemoryRun(corpus, plan, call.get_tokenizer()), call_(call) {}

  void write_result(commands::Result result) override { call_.reports_.push_back(std::move(result.report)); }

  DumpWriter create_dump_writer(ActivationDumper& dumper, const DumpPlan& plan) override {
    return {[this, &dumper, writer = MemoryRun::create_dump_writer(dumper, plan)](EncodedDocument document) {
      if (const auto& generate = dumper.layout().options.generate) generated_count_ += generate->max_tokens;
      if (generated_count_ > call_.get_model().config().context_length)
        fail("generate exceeds the limit of one context length per request");
      for (std::size_t site_index = 0; site_index < dumper.site_count(); ++site_index) {
        const std::vector<std::size_t> shape = dumper.get_max_shape(document, site_index);
        value_count_ += std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies());
      }
      if (value_count_ > kMaxActivationValues)
        fail("the reply would have at least {} values; the limit is {}, so select layers, neurons, positions or top",
             value_count_, kMaxActivationValues);
      return writer.prepare(std::move(document));
    }};
  }

 private:
  CommandCall& call_;
  std::size_t generated_count_ = 0;
  std::size_t value_count_ = 0;
};

CommandCall::CommandCall(const commands::CommandInfo& info, const Json& body, const ServedModel& served)
    : served_(served), command_(info.create()) {
  command_->declare_options(options_);
  assign_fields(options_, body);
  command_->validate_options(options_);
  std::size_t token_count = 0;
  for (const char* field : {"text", "ids"}) {
    if (get_member(body, field).is_null()) continue;
    for (const Document& document : parse_documents(body[field]))
      token_count += document.ids ? document.ids->size() : served.tokenizer.encode(document.text).size();
  }
  if (token_count > kMaxCommandTokens) fail("the input has {} tokens; the limit is {}", token_count, kMaxCommandTokens);
  for (const char* field : {"window", "stride"}) {  // A small stride multiplies the work by up to the context length.
    if (options_.is_set(field) && token_count > served.model.config().context_length)
      throw HttpError(400, fmt::format("{} is limited to inputs that fit the context length", field), field);
  }
}

void CommandCall::run(Engine* engine) {
  engine_ = engine;
  command_->run(options_, *this);
}

std::unique_ptr<commands::DocumentRun> CommandCall::start_run(Corpus& corpus, commands::RunPlan plan) {
  is_batch_ = corpus.is_batch();
  return std::make_unique<LimitedRun>(*this, corpus, plan);
}

std::string CommandCall::format_reply() const {
  Value::List results;
  for (const Report& report : reports_) {
    std::vector<std::string> warnings = report.warnings;
    if (results.empty()) warnings.insert(warnings.end(), warnings_.begin(), warnings_.end());
    Value& fields = results.emplace_back(report.fields());
    if (!warnings.empty()) fields.add("warnings", warnings);
  }
  return (is_batch_ || results.size() != 1 ? Value(std::move(results)) : std::move(results[0])).to_json();
}

}  // namespace gpt2::server
