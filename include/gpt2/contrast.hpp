#pragma once

#include "gpt2/activations.hpp"

namespace gpt2 {

struct ContrastOptions {
  Site site = Site::mlp_post;
  IndexList layers{};
  Pool pool = Pool::mean;
  std::size_t top_k = 10;
  Hooks hooks{};
};

/// The difference of mean activations between two sets of documents.
struct Contrast {
  struct ColumnDifference {
    std::size_t layer;
    std::size_t index;
    std::array<float, 2> means;
    float difference;      ///< The first set's mean minus the second's.
    float standard_error;  ///< The standard error of `difference`.
    float separation;      ///< The difference in standard deviations (Cohen's d).
  };

  Site site;
  Pool pool;
  std::vector<std::size_t> layers;
  std::array<std::size_t, 2> document_counts;
  Array<float> difference;  ///< Mean differences, as [layers, columns]. One residual layer gives a steering vector.
  std::vector<ColumnDifference> top_columns;  ///< Sorted by |separation|, or by |difference| if a set has one document.
  /// The 95th percentile of the largest |separation| under random relabelings of the documents (a permutation test).
  /// NaN if a set has one document.
  float significance_threshold;
  std::size_t skipped_count = 0;  ///< The number of documents with no position to pool.

  /// `difference`, as a plain vector if it has one layer.
  [[nodiscard]] Array<float> get_direction() const {
    return layers.size() == 1 ? Array<float>::from_vector({difference.begin(), difference.end()}) : difference;
  }
};

Contrast contrast(Engine& engine, const Tokenizer& tokenizer, const EncodedDocumentReader& first,
                  const EncodedDocumentReader& second, const ContrastOptions& options = {});

}  // namespace gpt2
