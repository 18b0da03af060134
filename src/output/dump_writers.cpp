#include "output/dump_writers.hpp"

#include <fmt/compile.h>

#include "engine/engine_context.hpp"
#include "io/float_format.hpp"
#include "io/spill_buffer.hpp"
#include "output/common.hpp"
#include "output/dump_encoding.hpp"

namespace gpt2 {
namespace {

/// Writes `values` as nested arrays of the shape `axes`, and returns the end. `write_list` writes the innermost axis,
/// with a comma after each value.
template <class Number, class WriteList>
char* write_nested(char* out, std::span<const Number> values, std::span<const std::size_t> axes,
                   const WriteList& write_list) {
  *out++ = '[';
  if (axes.size() == 1) out = write_list(out, values);
  for (std::size_t i = 0; axes.size() > 1 && i < axes[0]; ++i) {
    const std::size_t size = values.size() / axes[0];
    out = write_nested(out, values.subspan(i * size, size), axes.subspan(1), write_list);
    *out++ = ',';
  }
  if (axes[0] > 0) --out;
  *out++ = ']';
  return out;
}

class JsonSink : public DumpSink {
 public:
  JsonSink(Reporter reporter, Engine& engine, int decimals, BufferedWriter& output, std::function<void()> on_end)
      : reporter_(std::move(reporter)),
        context_(engine.context()),
        decimals_(decimals),
        output_(output),
        on_end_(std::move(on_end)) {}

  void begin(const Activations& header) override {
    header_ = &header;
    output_.write(begin_json_object(serialize_dump_header(reporter_, header), "values"));
  }

  void write_rows(std::span<const float> values, std::span<const std::int32_t> indices) override {
    const std::span<const std::size_t> axes = std::span(header_->shape).subspan(1);
    const std::size_t row_size = header_->get_row_size();
    const std::size_t max_row_bytes = row_size / axes.back() * (axes.back() * kMaxFloatListBytes + 6) + kMaxFloatLength;
    const auto write_list = [&](char* out, std::span<const float> list) {
      return write_float_list(context_.kernels(), out, list, decimals_);
    };
    write_encoded_rows(context_.thread_pool(), output_, values.size() / row_size, max_row_bytes,
                       [&](std::size_t row, char* out) {
                         if (written_row_count_ + row > 0) *out++ = ',';
                         return write_nested(out, values.subspan(row * row_size, row_size), axes, write_list);
                       });
    written_row_count_ += values.size() / row_size;
    if (!indices.empty()) buffer_indices(indices);
  }

  void end() override {
    output_.write("]");
    if (header_->layout->options.top > 0) {
      output_.write(",\"indices\":[");
      std::string chunk;
      for (std::size_t offset = 0; offset < indices_.size(); offset += chunk.size()) {
        chunk.resize(std::min(SpillBuffer::kMaxMemoryBytes, indices_.size() - offset));
        indices_.read_at(offset, chunk);
        output_.write(chunk);
      }
      output_.write("]");
    }
    output_.write("}\n");
    on_end_();
  }

 private:
  /// The top-k indices follow all of the document's values.
  void buffer_indices(std::span<const std::int32_t> indices) {
    const auto write_list = [](char* out, std::span<const std::int32_t> list) {
      for (const std::int32_t index : list)
        out = index < 0 ? std::copy_n("null,", 5, out) : fmt::format_to(out, FMT_COMPILE("{},"), index);
      return out;
    };
    const std::vector<std::size_t>& shape = header_->shape;
    std::string text(shape[1] * (shape[2] * 11 + 3) + 2, '\0');
    for (const std::size_t row_size = shape[1] * shape[2]; !indices.empty(); indices = indices.subspan(row_size)) {
      if (indices_.size() > 0) indices_.append(",");
      indices_.append(
          {text.data(), write_nested(text.data(), indices.first(row_size), std::span(shape).subspan(1), write_list)});
    }
  }

  Reporter reporter_;
  const EngineContext& context_;
  int decimals_;
  BufferedWriter& output_;
  std::function<void()> on_end_;
  const Activations* header_ = nullptr;
  std::size_t written_row_count_ = 0;
  SpillBuffer indices_;
};

class WarningSink : public DumpSink {
 public:
  WarningSink(std::shared_ptr<DumpSink> sink, std::function<void(const std::string&)> on_warning)
      : sink_(std::move(sink)), on_warning_(std::move(on_warning)) {}

  void begin(const Activations& header) override {
    std::ranges::for_each(list_context_shift_warnings(header.context_shifts), on_warning_);
    sink_->begin(header);
  }
  void write_rows(std::span<const float> values, std::span<const std::int32_t> indices) override {
    sink_->write_rows(values, indices);
  }
  void end() override { sink_->end(); }

 private:
  std::shared_ptr<DumpSink> sink_;
  std::function<void(const std::string&)> on_warning_;
};

}  // namespace

std::shared_ptr<DumpSink> forward_warnings(std::shared_ptr<DumpSink> sink,
                                           std::function<void(const std::string&)> on_warning) {
  return std::make_shared<WarningSink>(std::move(sink), std::move(on_warning));
}

std::shared_ptr<DumpSink> create_json_sink(const Reporter& reporter, Engine& engine, int decimals,
                                           BufferedWriter& output, std::function<void()> on_end) {
  return std::make_shared<JsonSink>(reporter, engine, decimals, output, std::move(on_end));
}

}  // namespace gpt2
