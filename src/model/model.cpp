#include "gpt2/model.hpp"

#include "model/transformer.hpp"
#include "util/fail.hpp"

namespace gpt2 {

Model::Model(const ModelFiles& files, std::size_t thread_count)
    : transformer_(std::make_shared<const Transformer>(files, thread_count)) {}

const Config& Model::config() const { return transformer_->checkpoint.config(); }

Array<float> Model::read_weight(const std::string& name) const {
  const Checkpoint& checkpoint = transformer_->checkpoint;
  const std::string short_name = Checkpoint::strip_name_prefixes(name);
  const auto found = checkpoint.tensors().find(short_name);
  const Tensor* tensor = found == checkpoint.tensors().end() ? nullptr : &found->second;
  if (short_name == "wte.weight") tensor = &checkpoint.get_token_embedding();
  if (short_name == "lm_head.weight") tensor = &checkpoint.get_lm_head();
  if (tensor == nullptr || !tensor->is_float() || tensor->element_count == 0)
    fail<UsageError>("the model has no weight '{}'; an example of a valid name is h.0.mlp.c_fc.weight", name);
  Array<float> values(tensor->shape);
  tensor->read(0, values);
  checkpoint.check_unchanged();
  return values;
}

const std::string& Model::fingerprint() const { return transformer_->checkpoint.fingerprint(); }

const std::string& Model::file_identity() const { return transformer_->checkpoint.file_identity(); }

bool Model::matches_fingerprint(const std::string& stored) const {
  return transformer_->checkpoint.matches_fingerprint(stored);
}

}  // namespace gpt2
