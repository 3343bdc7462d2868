#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>

#include "stepgraph/ops/tensor.h"

namespace stepgraph {

struct internal::Storage {
  Device device;
  void* data;
  std::shared_ptr<const void> owner;  // Null if the memory is borrowed.
  std::uint64_t call = 0;             // If not 0, only the Context with this id may use it.
  std::uint64_t assigned = 0;         // When Assign last wrote it, as a GradientNode::sequence.
};

// The private side of Tensor, for the ops.
struct TensorAccess {
  static Tensor Over(internal::Storage storage, const Shape& shape, DType dtype,
                     std::int64_t bucket = 0);
  static internal::Storage& Storage(const Tensor& tensor) { return *tensor.storage_; }
  static std::int64_t Bucket(const Tensor& tensor) { return tensor.bucket_; }
  static const std::shared_ptr<internal::GradientNode>& Node(const Tensor& tensor) {
    return tensor.node_;
  }
  static Tensor WithNode(Tensor tensor, std::shared_ptr<internal::GradientNode> node);
  // The same elements under another shape and padding, without a gradient.
  static Tensor View(const Tensor& tensor, const Shape& shape, std::int64_t bucket);
  // Whether nothing else refers to its memory, so that it may be overwritten.
  static bool IsSoleOwner(const Tensor& tensor) {
    return tensor.storage_.use_count() == 1 && tensor.storage_->owner.use_count() == 1;
  }
};

// Throws unless the first is defined, and all that are defined are float32 and on its device.
void RequireFloats(const char* op, std::initializer_list<const Tensor*> tensors);

// Throws unless it is int32 or int64, and on the device. Returns whether it is int64.
bool RequireIntegers(const char* op, const Tensor& tensor, Device device);
void RequireSamePadding(const char* op, const Tensor& a, const Tensor& b);
[[noreturn]] void RefuseToMixPadding(const char* op);
// For a layer's weights, of which every element counts. They may be undefined.
void RequireUnpadded(const char* op, std::initializer_list<const Tensor*> tensors);

// Throws unless both are float32, with the same shape and the same padding.
void RequireSameShape(const char* op, const Tensor& a, const Tensor& b);
// The axis counted from the front; a negative one counts from the end.
int AxisOf(const char* op, const Tensor& tensor, int axis);

inline float* DataOrNull(const Tensor& tensor) {
  return tensor.defined() ? tensor.data() : nullptr;
}

// Memory for a gradient that is computed from dy element by element: dy's own, if nothing else
// refers to it, which is still in the cache.
inline Tensor InPlaceOf(const Tensor& dy) {
  return TensorAccess::IsSoleOwner(dy) ? dy : Tensor::Like(dy);
}

// Sets every byte to zero.
void Clear(const Tensor& tensor);

}  // namespace stepgraph
