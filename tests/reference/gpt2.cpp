#include "reference/gpt2.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace gpt2::reference {
namespace {

using test::TinyModel;

Vector read_vector(const TinyModel& model, const std::string& name) {
  const std::vector<float>& values = model.weights.at(name).values;
  return {values.begin(), values.end()};
}

Table apply_norm(const TinyModel& model, const std::string& name, Table x) {
  const Vector gain = read_vector(model, name + ".weight");
  const Vector bias = read_vector(model, name + ".bias");
  for (Vector& row : x) row = layer_norm(row, gain, bias, model.options.epsilon);
  return x;
}

/// The weights are [in, out].
Table apply_linear(const TinyModel& model, const std::string& name, const Table& x) {
  const float* weights = model.weights.at(name + ".weight").values.data();
  Table y(x.size(), read_vector(model, name + ".bias"));
  for (std::size_t t = 0; t < x.size(); ++t) {
    const std::size_t outputs = y[t].size();
    double* out = y[t].data();
    for (std::size_t i = 0; i < x[t].size(); ++i) {
      const double in = x[t][i];
      for (std::size_t j = 0; j < outputs; ++j) out[j] += in * weights[i * outputs + j];
    }
  }
  return y;
}

Table add_tables(Table a, const Table& b) {
  for (std::size_t t = 0; t < a.size(); ++t) {
    for (std::size_t i = 0; i < a[t].size(); ++i) a[t][i] += b[t][i];
  }
  return a;
}

Table slice_columns(const Table& x, std::size_t first, std::size_t count) {
  Table slice;
  for (const Vector& row : x) slice.emplace_back(row.data() + first, row.data() + first + count);
  return slice;
}

Table compute_attention(const test::TinyOptions& options, std::size_t layer, const Table& qkv, Table& pattern) {
  const std::size_t size = options.hidden_size / options.head_count;
  double scale = options.scale_by_head_size ? 1 / std::sqrt(static_cast<double>(size)) : 1;
  if (options.scale_by_layer) scale /= static_cast<double>(layer + 1);

  Table z(qkv.size(), Vector(options.hidden_size));
  pattern.assign(qkv.size(), Vector(options.head_count * qkv.size()));
  for (std::size_t t = 0; t < qkv.size(); ++t) {
    for (std::size_t head = 0; head < options.head_count; ++head) {
      const double* query = &qkv[t][head * size];
      Vector scores(t + 1);
      for (std::size_t s = 0; s <= t; ++s) {
        const double* key = &qkv[s][options.hidden_size + head * size];
        for (std::size_t i = 0; i < size; ++i) scores[s] += query[i] * key[i] * scale;
      }
      const Vector weights = softmax(scores);
      for (std::size_t s = 0; s <= t; ++s) {
        const double* value = &qkv[s][2 * options.hidden_size + head * size];
        for (std::size_t i = 0; i < size; ++i) z[t][head * size + i] += weights[s] * value[i];
        pattern[t][head * qkv.size() + s] = weights[s];
      }
    }
  }
  return z;
}

}  // namespace

double activate(const std::string& name, double x) {
  if (name == "relu") return std::max(x, 0.0);
  if (name == "gelu") return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

Vector layer_norm(const Vector& x, const Vector& gain, const Vector& bias, double epsilon) {
  const auto count = static_cast<double>(x.size());
  double mean = 0;
  for (const double value : x) mean += value / count;
  double variance = 0;
  for (const double value : x) variance += (value - mean) * (value - mean) / count;
  Vector y(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) y[i] = (x[i] - mean) / std::sqrt(variance + epsilon) * gain[i] + bias[i];
  return y;
}

Vector log_softmax(Vector x) {
  const double max_value = std::ranges::max(x);
  double total = 0;
  for (const double value : x) total += std::exp(value - max_value);
  for (double& value : x) value = value - max_value - std::log(total);
  return x;
}

Vector softmax(const Vector& x) {
  Vector y = log_softmax(x);
  for (double& value : y) value = std::exp(value);
  return y;
}

Result forward(const TinyModel& model, const std::vector<std::int32_t>& tokens) {
  const test::TinyOptions& options = model.options;
  const std::size_t hidden_size = options.hidden_size;
  const float* wte = model.weights.at("wte.weight").values.data();
  const float* wpe = model.weights.at("wpe.weight").values.data();
  Table x(tokens.size(), Vector(hidden_size));
  for (std::size_t t = 0; t < tokens.size(); ++t) {
    for (std::size_t i = 0; i < hidden_size; ++i)
      x[t][i] = double{wte[tokens[t] * hidden_size + i]} + wpe[t * hidden_size + i];
  }

  Result result;
  for (std::size_t layer = 0; layer < options.layer_count; ++layer) {
    const std::string block = "h." + std::to_string(layer) + ".";
    const auto site = [&](const char* name) -> Table& { return result.sites[{name, layer}]; };
    site("resid_pre") = x;
    site("attn_norm") = apply_norm(model, block + "ln_1", x);
    const Table qkv = apply_linear(model, block + "attn.c_attn", site("attn_norm"));
    site("q") = slice_columns(qkv, 0, hidden_size);
    site("k") = slice_columns(qkv, hidden_size, hidden_size);
    site("v") = slice_columns(qkv, 2 * hidden_size, hidden_size);
    site("z") = compute_attention(options, layer, qkv, site("attn_pattern"));
    site("attn_out") = apply_linear(model, block + "attn.c_proj", site("z"));
    site("resid_mid") = x = add_tables(x, site("attn_out"));
    site("mlp_norm") = apply_norm(model, block + "ln_2", x);
    site("mlp_post") = site("mlp_pre") = apply_linear(model, block + "mlp.c_fc", site("mlp_norm"));
    for (Vector& row : site("mlp_post")) {
      for (double& value : row) value = activate(options.activation, value);
    }
    site("mlp_out") = apply_linear(model, block + "mlp.c_proj", site("mlp_post"));
    site("resid_post") = x = add_tables(x, site("mlp_out"));
  }
  result.sites[{"final_norm", 0}] = x = apply_norm(model, "ln_f", x);

  const float* head = model.weights.contains("lm_head.weight") ? model.weights.at("lm_head.weight").values.data() : wte;
  for (const Vector& row : x) {
    const double* hidden = row.data();
    double* logits = result.logits.emplace_back(options.vocab_size).data();
    for (std::size_t id = 0; id < options.vocab_size; ++id) {
      for (std::size_t i = 0; i < hidden_size; ++i) logits[id] += hidden[i] * head[id * hidden_size + i];
    }
  }
  return result;
}

}  // namespace gpt2::reference
