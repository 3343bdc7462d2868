#include "stepgraph/internal/capture_gate.h"
#include "stepgraph/internal/ranks_impl.h"
#include "stepgraph/internal/require.h"

namespace stepgraph {

int Ranks::rank() const { return impl_ ? impl_->rank : 0; }
int Ranks::count() const { return impl_ ? impl_->count : 1; }
int Ranks::local_rank() const { return impl_ ? impl_->local_rank : 0; }

void Ranks::AllReduce(const Stream& stream, float* values, std::int64_t count) const {
  Require(count >= 0 && (values != nullptr || count == 0),
          "AllReduce was given no array of %d floats", count);
  if (!impl_ || count == 0) return;
  const bool recording = internal::ThisThreadIsCapturing();
  if (recording && !impl_->recording_together) {
    Fail(
        ErrorCode::kCapture,
        "AllReduce is being recorded without the other ranks, which would hang. Set Options::ranks "
        "of its Step or GraphCache");
  }
  impl_->AllReduce(stream, values, count);
  if (!recording) impl_->Supervise(stream);
}

}  // namespace stepgraph
