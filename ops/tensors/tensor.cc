#include "stepgraph/ops/tensor.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <utility>

#include "gradient_store.h"
#include "kernels/elementwise.h"
#include "stepgraph/engine/memory.h"
#include "stepgraph/internal/capture_gate.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/internal/stream_use.h"
#include "stepgraph/ops/autodiff.h"
#include "tensor_access.h"

namespace stepgraph {

using internal::Context;

namespace {

void RefuseOpInRecordingWithoutStep() {
  if (!internal::ThisThreadIsCapturing()) return;
  Fail(ErrorCode::kCapture,
       "an op was called while a GraphCache or Stream::Capture was recording. Outside a Step, ops "
       "allocate their results and wait for them, which cannot be recorded: use a Step instead");
}

}  // namespace

Stream CurrentStream(Device device) {
  const Context* context = Context::Current();
  if (context == nullptr) return device.stream();
  if (context->stream.device() != device) {
    Reject("a tensor on %s was used in a step that runs on %s", device.info().name,
           context->stream.device().info().name);
  }
  return context->stream;
}

void RunOp(Device device, FunctionRef<void(const Stream&)> queue) {
  const Stream stream = CurrentStream(device);
  if (Context::Current() != nullptr) {
    queue(stream);
    return;
  }
  RefuseOpInRecordingWithoutStep();
  const internal::StreamUse use(stream);
  queue(stream);
  stream.Synchronize();
}

Tensor::Tensor(const ArrayView& array) {
  const Context* context = Context::Current();
  Require(context != nullptr && array.location == Location::kDevice,
          "only a device array inside a step converts to a Tensor; otherwise use Tensor::FromHost");
  *this = TensorAccess::Over(
      {context->stream.device(), const_cast<void*>(array.data), nullptr, context->id}, array.shape,
      array.dtype, array.padded ? array.shape[0] : 0);
}

Tensor Tensor::Empty(Device device, const Shape& shape, DType dtype) {
  const std::size_t bytes = ArrayView{nullptr, shape, dtype}.bytes();
  if (Context* context = Context::Current()) {
    CurrentStream(device);  // Throws if the step runs on another device.
    auto block = context->arena.Allocate(bytes);
    return TensorAccess::Over({device, block->data(), std::move(block), context->id}, shape, dtype);
  }
  RefuseOpInRecordingWithoutStep();
  auto buffer = std::make_shared<DeviceBuffer>(device, bytes);
  return TensorAccess::Over({device, buffer->data(), std::move(buffer)}, shape, dtype);
}

Tensor Tensor::Like(const Tensor& like, const Shape& shape) {
  return TensorAccess::View(Empty(like.device(), shape), shape, like.bucket_);
}

Tensor Tensor::FromHost(Device device, const ArrayView& array) {
  Require(Context::Current() == nullptr,
          "Tensor::FromHost was called inside a step, where a replay would not repeat it. Make the "
          "tensor beforehand, or pass the array to Run");
  Require(array.location == Location::kHost, "Tensor::FromHost needs a host array");
  Tensor tensor = Empty(device, array.shape, array.dtype);
  device.stream().Write(tensor.storage_->data, array.data, array.bytes());
  return tensor;
}

Device Tensor::device() const {
  if (!defined()) Reject("an undefined tensor was used");
  return storage_->device;
}

LiveCount Tensor::Live(std::int64_t elements_each) const {
  const std::int64_t groups = elements_each > 0 ? elements() / elements_each : 0;
  if (!padded()) return {nullptr, groups};
  Address(dtype_);  // Throws if the call that made this tensor has ended.
  Require(groups % bucket_ == 0,
          "this op would mix the rows of a padded batch; do without buckets");
  return {Context::Current()->rows.address(), groups / bucket_};
}

void* Tensor::Address(DType expected) const {
  device();  // Throws if this tensor is undefined.
  if (expected != dtype_) Reject("a tensor of %s was used as %s", Name(dtype_), Name(expected));
  const Context* context = Context::Current();
  if (storage_->call != 0 && (context == nullptr || context->id != storage_->call)) {
    Reject(
        "a temporary was used after the call of the step that made it, and its memory has been "
        "reused. Make it an output of the step, or Assign it to a tensor made outside the step");
  }
  if (storage_->assigned != 0) internal::RequireNotAssignedSinceForward(*storage_);
  return storage_->data;
}

Tensor::operator ArrayView() const {
  return {Address(dtype_), shape_, dtype_, Location::kDevice, padded()};
}

Tensor Tensor::Reshape(std::initializer_list<std::int64_t> sizes) const {
  std::vector<std::int64_t> dims = sizes;
  const auto open = std::ranges::find(dims, -1);
  if (open != dims.end()) {
    *open = 1;
    const std::int64_t rest = Shape(dims).elements();
    if (rest == 0 || elements() % rest != 0) {
      Reject("Reshape: %s does not fit [%s]", shape_.ToString(), absl::StrJoin(sizes, ", "));
    }
    *open = elements() / rest;
  }
  return Reshape(Shape(dims));
}

Tensor Tensor::Reshape(const Shape& shape) const {
  if (shape.elements() != elements()) {
    Reject("Reshape: %s does not fit %s", shape_.ToString(), shape.ToString());
  }
  return WithGradient(TensorAccess::View(*this, shape, bucket_), {*this},
                      [original = shape_](const Tensor& gradient, InputGradients& inputs) {
                        inputs.Add(0, gradient.Reshape(original));
                      });
}

Tensor Tensor::Flatten() const { return Reshape(Shape{shape_[0], shape_.With(0, 1).elements()}); }

Tensor Tensor::Detach() const { return TensorAccess::WithNode(*this, nullptr); }

float Tensor::Item(std::source_location where) const {
  if (elements() != 1) Reject("Item needs a single value, not shape %s", shape_.ToString());
  return ToHost(where).front();
}

Tensor TensorAccess::Over(internal::Storage storage, const Shape& shape, DType dtype,
                          std::int64_t bucket) {
  Tensor tensor;
  tensor.storage_ = std::make_shared<internal::Storage>(std::move(storage));
  tensor.shape_ = shape;
  tensor.dtype_ = dtype;
  tensor.bucket_ = bucket;
  return tensor;
}

Tensor TensorAccess::WithNode(Tensor tensor, std::shared_ptr<internal::GradientNode> node) {
  tensor.node_ = std::move(node);
  return tensor;
}

Tensor TensorAccess::View(const Tensor& tensor, const Shape& shape, std::int64_t bucket) {
  if (bucket > 0 && (shape.rank() == 0 || shape[0] % bucket != 0)) {
    Reject(
        "a padded batch of %d rows cannot take shape %s, which would mix real rows with padding. "
        "Keep the batch as the first axis, or do without buckets",
        bucket, shape.ToString());
  }
  Tensor view = tensor.Detach();
  view.shape_ = shape;
  view.bucket_ = bucket;
  return view;
}

void RequireFloats(const char* op, std::initializer_list<const Tensor*> tensors) {
  const Tensor& first = **tensors.begin();
  if (!first.defined()) Reject("%s: a tensor is undefined", op);
  for (const Tensor* tensor : tensors) {
    if (!tensor->defined()) continue;
    if (tensor->dtype() != DType::kFloat32) {
      Reject("%s needs float32, not %s. Cast converts it", op, Name(tensor->dtype()));
    }
    if (tensor->device() != first.device()) Reject("%s: its tensors are on different devices", op);
  }
}

bool RequireIntegers(const char* op, const Tensor& tensor, Device device) {
  Require(tensor.device() == device, "%s: its tensors are on different devices", op);
  Require(tensor.dtype() == DType::kInt32 || tensor.dtype() == DType::kInt64,
          "%s needs indices of int32 or int64, not %s", op, Name(tensor.dtype()));
  return tensor.dtype() == DType::kInt64;
}

void RequireSamePadding(const char* op, const Tensor& a, const Tensor& b) {
  Require(TensorAccess::Bucket(a) == TensorAccess::Bucket(b),
          "%s: one tensor is a padded batch and the other is not. Pass both as inputs of the step",
          op);
}

void RefuseToMixPadding(const char* op) {
  Reject(
      "%s would mix the rows of a padded batch with its padding. Keep the batch as the first axis "
      "of every tensor that has one, or do without buckets",
      op);
}

void RequireUnpadded(const char* op, std::initializer_list<const Tensor*> tensors) {
  if (std::ranges::any_of(tensors, &Tensor::padded)) RefuseToMixPadding(op);
}

void RequireSameShape(const char* op, const Tensor& a, const Tensor& b) {
  RequireFloats(op, {&a, &b});
  if (!b.defined() || a.shape() != b.shape()) {
    Reject("%s: the shapes differ: %s and %s", op, a.shape().ToString(), b.shape().ToString());
  }
  RequireSamePadding(op, a, b);
}

int AxisOf(const char* op, const Tensor& tensor, int axis) {
  const int rank = tensor.shape().rank();
  if (axis < -rank || axis >= rank) {
    Reject("%s: %s has no axis %d", op, tensor.shape().ToString(), axis);
  }
  return axis < 0 ? axis + rank : axis;
}

void Clear(const Tensor& tensor) {
  if (tensor.dtype() ==
      DType::kFloat32) {  // Unlike the stream's fill, it uses all of a CPU's threads.
    return kLaunch<kernels::Full>(tensor.device(), Width::OfMap(tensor.elements()), tensor.data(),
                                  0, tensor.elements());
  }
  const ArrayView array = tensor;
  RunOp(tensor.device(),
        [&](const Stream& stream) { stream.Zero(const_cast<void*>(array.data), array.bytes()); });
}

}  // namespace stepgraph
