// Partitions a layer's attention into thread pool tasks.

#include "model/attention.hpp"
#include "util/fail.hpp"

namespace gpt2 {
namespace {

/// Consecutive rows of one sequence.
struct RowGroup {
  const KvCache* cache;
  std::size_t first_row;
  std::size_t row_count;
  std::size_t key_count;  // The keys visible to the last row.
};

/// One row group in one head, with the scratch matrices of the thread that runs it.
struct AttentionTask {
  const RowGroup& group;
  std::size_t head;
  HeadCache cache;
  MatrixView weights;  // [rows, keys]
  MatrixView output;   // [rows, head_size]

  /// Returns this task's part of a matrix that has `head_stride` columns per head.
  [[nodiscard]] MatrixView slice(MatrixView matrix, std::size_t head_stride) const {
    return matrix.slice_rows(group.first_row, group.row_count).slice_columns(head * head_stride, head_stride);
  }
};

std::vector<RowGroup> group_rows(const ForwardState& state) {
  constexpr std::size_t kMaxRowsPerGroup = 48;  // Larger groups waste more work on masked keys.
  std::vector<RowGroup> groups;
  for (const ForwardState::SequenceRows& sequence : state.sequences) {
    for (std::size_t offset = 0; offset < sequence.row_count; offset += kMaxRowsPerGroup) {
      const std::size_t row_count = std::min(kMaxRowsPerGroup, sequence.row_count - offset);
      const std::size_t first_row = sequence.first_row + offset;
      groups.push_back({sequence.cache, first_row, row_count, sequence.get_cache_index(first_row) + row_count});
    }
  }
  return groups;
}

}  // namespace

void cache_keys_and_values(const Config& config, const ForwardState& state, std::size_t layer,
                           const OutputRange& range) {
  const std::size_t head_size = config.head_size();
  const std::size_t end = range.first_column + range.column_count;
  // A row is [q, k, v]. Each iteration stores one head's key or value, or the part of it that is in `range`.
  for (std::size_t column = std::max(range.first_column, config.hidden_size); column < end;) {
    const std::size_t channel = column % head_size;
    const std::size_t count = std::min(head_size - channel, end - column);
    for (std::size_t row = range.first_row; row < range.first_row + range.row_count; ++row) {
      const ForwardState::SequenceRows& sequence = state.sequences[state.rows[row].sequence_index];
      const HeadCache head_cache(*sequence.cache, layer, column % config.hidden_size / head_size);
      const std::span<const float> values = state.qkv[row].subspan(column, count);
      if (column < 2 * config.hidden_size) {
        head_cache.store_key(sequence.get_cache_index(row), values, channel);
      } else {
        head_cache.store_value(sequence.get_cache_index(row), values, channel);
      }
    }
    column += count;
  }
}

MatrixView compute_attention(const Config& config, ForwardState& state, std::size_t layer) {
  const std::size_t head_size = config.head_size();
  const float scale = get_attention_scale(config, layer);
  const std::vector<RowGroup> groups = group_rows(state);
  const MatrixView z = state.z.reshape(state.rows.size(), config.hidden_size);
  const Kernels& kernels = state.compute.kernels;

  // Each thread takes consecutive groups of one head, so that shared keys stay in its CPU cache.
  const std::size_t task_count = config.head_count * groups.size();
  const auto get_head_cache = [&](std::size_t task) {
    return HeadCache(*groups[task % groups.size()].cache, layer, task / groups.size());
  };
  const auto for_each_task = [&](const auto& body) {
    state.compute.pool->parallel_for(task_count, [&](std::size_t task, std::size_t thread) {
      const RowGroup& group = groups[task % groups.size()];
      ForwardState::AttentionScratch& scratch = state.per_thread[thread];
      AttentionTask current{
          group, task / groups.size(), get_head_cache(task),
          scratch.weights.reshape(group.row_count, group.cache->capacity() + kLanes).slice_columns(0, group.key_count),
          scratch.result.reshape(group.row_count, head_size)};
      current.cache.set_prefetch_target(get_head_cache(std::min(task + 1, task_count - 1)));
      body(current);
    });
  };
  const auto compute_weights = [&](const AttentionTask& task) {
    compute_attention_weights(kernels, task.slice(state.qkv.view(), head_size), task.cache, scale, task.weights);
  };
  const auto compute_output = [&](const AttentionTask& task) {
    task.cache.multiply_by_values(kernels, task.weights, task.output);
    task.output.copy_to(task.slice(z, head_size));
  };

  if (!state.has_hook(Site::attn_pattern, layer)) {
    for_each_task([&](const AttentionTask& task) {
      compute_weights(task);
      compute_output(task);
    });
    return z;
  }

  // For a hook, the full pattern is materialized between the two steps.
  std::size_t key_count = 0;
  for (const RowGroup& group : groups) key_count = std::max(key_count, group.key_count);
  const MatrixView pattern = state.pattern.reshape(z.row_count, config.head_count * key_count);
  for_each_task([&](const AttentionTask& task) {
    compute_weights(task);
    for (std::size_t row = 0; row < task.group.row_count; ++row) {
      const std::span<float> target = task.slice(pattern, key_count)[row];
      std::fill(std::ranges::copy(task.weights[row], target.begin()).out, target.end(), 0.0F);
    }
  });
  state.run_hooks(Site::attn_pattern, layer, pattern);
  for_each_task([&](const AttentionTask& task) {
    const MatrixView weights = task.slice(pattern, key_count);
    for (std::size_t row = 0; row < weights.row_count; ++row) {
      const std::span<const float> masked = weights[row].subspan(task.group.key_count - weights.row_count + row + 1);
      if (std::ranges::all_of(masked, [](float weight) { return weight == 0; })) continue;
      fail<UsageError>(
          "a hook gave a masked key a nonzero weight in attn_pattern (layer {}, head {}, query position {}); keys "
          "after the query must keep the weight 0",
          layer, task.head, state.rows[task.group.first_row + row].position);
    }
    weights.slice_columns(0, task.group.key_count).copy_to(task.weights);
    compute_output(task);
  });
  return z;
}

}  // namespace gpt2
