#include "gpt2/parameters.hpp"

#include <set>

#include "model/transformer.hpp"
#include "util/parse.hpp"

namespace gpt2 {

ParameterCounts::ParameterCounts(const Model& model) : layers(model.config().layer_count) {
  const Checkpoint& checkpoint = model.transformer_->checkpoint;
  const std::vector<const Tensor*> used_tensors = checkpoint.get_used_tensors();
  for (const Tensor* tensor : used_tensors) {
    tensors.push_back({tensor->name, tensor->dtype, tensor->shape, tensor->element_count});
    const std::string name = Checkpoint::strip_name_prefixes(tensor->name);
    const auto name_parts = split(name, '.');  // For example h.3.mlp.c_fc.weight.
    if (name_parts[0] == "h") {
      const auto category =
          name_parts[2] == "attn" ? &Layer::attention : (name_parts[2] == "mlp" ? &Layer::mlp : &Layer::norm);
      layers[parse_number<std::size_t>(name_parts[1]).value_or(0)].*category += tensor->element_count;
      blocks.*category += tensor->element_count;
    } else if (tensor == used_tensors[0]) {
      token_embedding = tensor->element_count;
    } else {
      (name_parts[0] == "wpe" ? position_embedding : (name_parts[0] == "ln_f" ? final_norm : lm_head)) +=
          tensor->element_count;
    }
  }

  const std::set<const Tensor*> counted_tensors(used_tensors.begin(), used_tensors.end());
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    if (counted_tensors.contains(&tensor)) continue;
    const bool is_weight = tensor.is_float() && !Checkpoint::is_mask(name) && &tensor != &checkpoint.get_lm_head();
    tensors.push_back({tensor.name, tensor.dtype, tensor.shape, is_weight ? tensor.element_count : 0});
    other += tensors.back().parameter_count;
  }
  if (const auto& merged = checkpoint.adapter()) {
    for (const auto& [name, tensor] : merged->tensors()) {
      tensors.push_back({tensor.name, tensor.dtype, tensor.shape, merged->is_trained(name) ? tensor.element_count : 0});
      adapter += tensors.back().parameter_count;
    }
  }
  checkpoint.check_unchanged();
}

}  // namespace gpt2
