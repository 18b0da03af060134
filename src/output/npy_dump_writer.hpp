#pragma once

#include "gpt2/report.hpp"
#include "io/buffered_writer.hpp"

namespace gpt2 {

/// Writes one site's dump incrementally, as a .npy array and a JSON sidecar. The documents of a batch are concatenated
/// along the first axis.
class NpyDumpWriter {
 public:
  /// When a run is resumed, they hold its finished documents.
  struct Files {
    BufferedWriter& values;
    BufferedWriter& sidecar;
    BufferedWriter* indices;  ///< A second array, if the layout has `top`.
  };
  NpyDumpWriter(Reporter reporter, Engine& engine, const DumpLayout& layout, bool is_batch, Files files);

  /// The sink calls `on_end` after its document.
  std::shared_ptr<DumpSink> create_sink(std::function<void()> on_end);
  /// Completes the sidecar and the arrays' headers.
  void finish();

 private:
  class Sink;
  Reporter reporter_;
  ThreadPool& pool_;
  bool is_batch_;
  bool is_half_;
  Files files_;
  std::vector<std::size_t> shape_;  // Of the rows written so far.
  bool has_documents_;
};

}  // namespace gpt2
