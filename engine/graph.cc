#include "stepgraph/engine/graph.h"

#include "stepgraph/internal/backend.h"
#include "stepgraph/internal/capture_gate.h"
#include "stepgraph/internal/require.h"

namespace stepgraph {
namespace {

void RefuseInCapture() {
  internal::RefuseInStreamWork("using a graph");
  if (!internal::ThisThreadIsCapturing()) return;
  Fail(ErrorCode::kCapture,
       "a graph cannot be instantiated or launched while another is being "
       "recorded: queue its work directly instead");
}

internal::StreamImpl& CheckedStream(const internal::ExecutableImpl& executable,
                                    const Stream& stream) {
  RefuseInCapture();
  Require(stream.device() == executable.origin->device(),
          "a graph runs only on the device that recorded it");
  return stream.impl();
}

}  // namespace

Executable::Executable(std::unique_ptr<internal::ExecutableImpl> impl) : impl_(std::move(impl)) {}

void Executable::Upload(const Stream& stream) const {
  impl_->Upload(CheckedStream(*impl_, stream));
}
void Executable::Launch(const Stream& stream) const {
  impl_->Launch(CheckedStream(*impl_, stream));
}
internal::ExecutableImpl& Executable::impl() const { return *impl_; }

Graph::Graph(std::unique_ptr<internal::GraphImpl> impl) : impl_(std::move(impl)) {}

std::size_t Graph::node_count() const { return impl_->node_count(); }

Executable Graph::Instantiate() const {
  RefuseInCapture();
  Executable executable(impl_->Instantiate());
  executable.impl().origin = impl_->origin;
  return executable;
}

internal::GraphImpl& Graph::impl() const { return *impl_; }

}  // namespace stepgraph
