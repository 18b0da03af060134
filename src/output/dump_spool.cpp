#include "output/dump_spool.hpp"

namespace gpt2 {

static_assert(sizeof(float) == sizeof(std::int32_t));

class DumpSpool::Recorder : public DumpSink {
 public:
  Recorder(DumpSpool& spool, std::shared_ptr<DumpSink> sink, bool replays)
      : spool_(spool), sink_(std::move(sink)), replays_(replays) {}

  void begin(const Activations& header) override { spool_.entries_.push_back({header, sink_, spool_.values_.size()}); }
  void write_rows(std::span<const float> values, std::span<const std::int32_t> indices) override {
    spool_.values_.append({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
    spool_.indices_.append({reinterpret_cast<const char*>(indices.data()), indices.size_bytes()});
  }
  void end() override {
    if (replays_) spool_.replay();
  }

 private:
  DumpSpool& spool_;
  std::shared_ptr<DumpSink> sink_;
  bool replays_;
};

std::shared_ptr<DumpSink> DumpSpool::defer(std::shared_ptr<DumpSink> sink, bool replays) {
  return std::make_shared<Recorder>(*this, std::move(sink), replays);
}

void DumpSpool::replay() {
  struct RowRun {  // Consecutive rows of one document.
    std::size_t line;
    const Entry* entry;
    std::size_t first_row;
    std::size_t row_count;
  };
  std::vector<RowRun> runs;
  for (const Entry& entry : entries_) {
    entry.sink->begin(entry.header);
    if (entry.header.shape[0] == 0) continue;
    const std::vector<TextSpan>& spans = entry.header.input.document.spans;
    const bool is_merged = entries_.size() > 1 && !spans.empty();
    const std::size_t max_row_count =
        is_merged ? 1 : ceil_div(SpillBuffer::kMaxMemoryBytes, entry.header.get_row_size() * sizeof(float));
    for (std::size_t row = 0; row < entry.header.shape[0]; row += max_row_count)
      runs.push_back(
          {is_merged ? spans[row].line : 0, &entry, row, std::min(max_row_count, entry.header.shape[0] - row)});
  }
  std::ranges::stable_sort(runs, {}, &RowRun::line);

  std::vector<float> values;
  std::vector<std::int32_t> indices;
  for (const RowRun& run : runs) {
    const std::size_t row_size = run.entry->header.get_row_size();
    const std::size_t offset = run.entry->byte_offset + run.first_row * row_size * sizeof(float);
    values.resize(run.row_count * row_size);
    indices.resize(indices_.size() > 0 ? values.size() : 0);
    values_.read_at(offset, {reinterpret_cast<char*>(values.data()), values.size() * sizeof(float)});
    indices_.read_at(offset, {reinterpret_cast<char*>(indices.data()), indices.size() * sizeof(float)});
    run.entry->sink->write_rows(values, indices);
  }
  for (const Entry& entry : entries_) entry.sink->end();
  *this = {};
}

}  // namespace gpt2
