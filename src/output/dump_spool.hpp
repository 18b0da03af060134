#pragma once

#include "gpt2/activations.hpp"
#include "io/spill_buffer.hpp"

namespace gpt2 {

/// Holds one site's dumps back, for an output that needs the rows in another order than they are computed in: the
/// sites of a document one after another, or the rows of interleaved groups in input order.
class DumpSpool {
 public:
  /// Returns a sink that records a document for `sink`. With `replays`, its end passes all recorded documents to their
  /// sinks, with the rows sorted by input line. The spool must outlive it.
  std::shared_ptr<DumpSink> defer(std::shared_ptr<DumpSink> sink, bool replays);

 private:
  class Recorder;
  struct Entry {
    Activations header;
    std::shared_ptr<DumpSink> sink;
    std::size_t byte_offset;  // In both buffers.
  };
  void replay();

  std::vector<Entry> entries_;
  SpillBuffer values_;
  SpillBuffer indices_;
};

}  // namespace gpt2
