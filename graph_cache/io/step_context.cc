#include "stepgraph/graph_cache/step_context.h"

#include <limits>

#include "body_call.h"
#include "stepgraph/internal/require.h"

namespace stepgraph {

const Stream& StepContext::stream() const { return call_.context.stream; }
std::int64_t StepContext::batch_size() const { return call_.stager.padded_rows(); }
LiveRows StepContext::rows() const { return call_.context.rows; }
Random StepContext::random() { return call_.context.NextRandom(); }

ArrayView StepContext::Input(std::string_view name) const {
  return call_.stager.Find(name, /*scalar=*/false);
}

const void* StepContext::TypedInput(std::string_view name, DType dtype) const {
  const ArrayView array = Input(name);
  Require(array.dtype == dtype, "input \"%s\" is %s, and the step reads it as %s", name,
          Name(array.dtype), Name(dtype));
  return array.data;
}

LiveScalar StepContext::Scalar(std::string_view name) const {
  return LiveScalar(static_cast<const float*>(call_.stager.Find(name, /*scalar=*/true).data));
}

void* StepContext::ScratchBytes(std::int64_t count, std::size_t size) {
  Require(count >= 0 &&
              static_cast<std::size_t>(count) <= std::numeric_limits<std::size_t>::max() / size,
          "Scratch cannot give %d elements", count);
  return call_.Scratch(static_cast<std::size_t>(count) * size);
}

void* StepContext::Declare(std::string_view name, const ArrayView& like) {
  return call_.Declare(name, like);
}

void StepContext::Output(std::string_view name, const ArrayView& array) {
  Require(array.location == Location::kDevice, "output \"%s\" must be a device array", name);
  stream().CopyOnDevice(Declare(name, array), array.data, array.bytes());
}

Stream StepContext::Fork() { return call_.Fork(); }
void StepContext::Join(const Stream& forked) { call_.Join(forked); }

}  // namespace stepgraph
