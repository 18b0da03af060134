#include "output/npy_dump_writer.hpp"

#include <cstring>

#include "engine/engine_context.hpp"
#include "io/npy.hpp"
#include "output/common.hpp"
#include "output/dump_encoding.hpp"
#include "util/fail.hpp"
#include "util/float_conversion.hpp"

namespace gpt2 {

class NpyDumpWriter::Sink : public DumpSink {
 public:
  Sink(NpyDumpWriter& dump, std::function<void()> on_end) : dump_(dump), on_end_(std::move(on_end)) {}

  void begin(const Activations& header) override {
    header_ = &header;
    start_ = dump_.shape_[0];
  }

  void write_rows(std::span<const float> values, std::span<const std::int32_t> indices) override {
    const std::size_t row_size = header_->get_row_size();
    const std::size_t row_count = values.size() / row_size;
    const std::size_t row_bytes = row_size * (dump_.is_half_ ? sizeof(Half) : sizeof(float));
    write_encoded_rows(dump_.pool_, dump_.files_.values, row_count, row_bytes, [&](std::size_t row, char* out) {
      if (dump_.is_half_) {
        convert_to_half(values.subspan(row * row_size, row_size), reinterpret_cast<Half*>(out));
      } else {
        std::memcpy(out, &values[row * row_size], row_bytes);
      }
      return out + row_bytes;
    });
    if (!indices.empty())
      dump_.files_.indices->write({reinterpret_cast<const char*>(indices.data()), indices.size_bytes()});
    for (std::size_t row = 0; !header_->input.document.spans.empty() && row < row_count; ++row)
      span_rows_.push_back(dump_.shape_[0] + row);
    dump_.shape_[0] += row_count;
  }

  void end() override {
    const Document& document = header_->input.document;
    Value fields;
    if (dump_.is_batch_) {
      if (std::exchange(dump_.has_documents_, true)) dump_.files_.sidecar.write(",\n");
      // Other groups' rows may lie between those of this one.
      const bool is_contiguous = span_rows_.empty() || span_rows_.back() - span_rows_[0] + 1 == span_rows_.size();
      fields = serialize_location(document.line, document.meta);
      fields.add("start", is_contiguous ? Value(span_rows_.empty() ? start_ : span_rows_[0]) : Value());
      fields.add("count", header_->shape[0]);
      if (!is_contiguous) fields.add("rows", span_rows_);
    } else {
      fields = serialize_result_header(dump_.reporter_, document)
                   .add_all(serialize_layout(*header_->layout))
                   .add("shape", header_->shape);
      dump_.shape_ = header_->shape;
    }
    dump_.files_.sidecar.write(
        fields.add_all(serialize_selected_tokens(dump_.reporter_.tokenizer(), *header_)).to_json());
    on_end_();
  }

 private:
  NpyDumpWriter& dump_;
  std::function<void()> on_end_;
  const Activations* header_ = nullptr;
  std::size_t start_ = 0;
  std::vector<std::size_t> span_rows_;  // Each span's row in the array.
};

NpyDumpWriter::NpyDumpWriter(Reporter reporter, Engine& engine, const DumpLayout& layout, bool is_batch, Files files)
    : reporter_(std::move(reporter)),
      pool_(engine.context().thread_pool()),
      is_batch_(is_batch),
      is_half_(layout.options.dtype == Dtype::float16),
      files_(files),
      shape_(layout.get_shape(0)),
      has_documents_(files.values.size() > 0) {
  if (is_batch && shape_.size() > 3)
    fail<UsageError>("attention patterns of different lengths do not fit one .npy array; write JSON Lines");
  if (has_documents_) {
    shape_[0] =
        (files.values.size() - kNpyHeaderBytes) / (shape_[1] * shape_[2] * (is_half_ ? sizeof(Half) : sizeof(float)));
    return;
  }
  files.values.write(std::string(kNpyHeaderBytes, '\0'));
  if (files.indices != nullptr) files.indices->write(std::string(kNpyHeaderBytes, '\0'));
  if (is_batch)
    files.sidecar.write(begin_json_object(reporter_.serialize_header().add_all(serialize_layout(layout)), "documents"));
}

std::shared_ptr<DumpSink> NpyDumpWriter::create_sink(std::function<void()> on_end) {
  return std::make_shared<Sink>(*this, std::move(on_end));
}

void NpyDumpWriter::finish() {
  files_.sidecar.write(is_batch_ ? fmt::format("],\"shape\":{}}}\n", Value(shape_).to_json()) : "\n");
  files_.values.overwrite(0, format_npy_header(is_half_ ? "<f2" : "<f4", shape_));
  if (files_.indices != nullptr) files_.indices->overwrite(0, format_npy_header("<i4", shape_));
}

}  // namespace gpt2
