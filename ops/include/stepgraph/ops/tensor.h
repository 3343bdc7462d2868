#pragma once

/// @file
/// The arrays that ops take and give.
///
/// A Tensor is a shared handle to device memory, with a shape, a dtype and, if it depends on a
/// parameter, a place in the backward pass. Who owns the memory depends on where it was made:
///
/// - Outside a step, its copies own it. Ops run on the device's stream and return when finished.
/// - Inside a Step's body, ops are only queued, on the step's stream. Their results are temporaries
///   in the step's memory, and inputs are borrowed. Using either after that call of the body
///   throws.
///
/// A step with buckets pads each batch with extra rows. Ops pass that on to their results, and
/// leave the padding out of sums. Shapes, dtypes or devices that do not fit throw kInvalidArgument.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <source_location>
#include <vector>

#include "stepgraph/engine/array_view.h"
#include "stepgraph/engine/live.h"
#include "stepgraph/engine/stream.h"

namespace stepgraph {

namespace internal {
struct GradientNode;
struct Storage;
}  // namespace internal

/// The stream that ops use here and now.
Stream CurrentStream(Device device);

/// How many of a tensor's leading elements are real, for kernels. The rest pads a batch to its
/// bucket.
///
/// @code
/// __global__ void Total(float* sum, const float* values, sg::LiveCount real) {
///   for (std::int64_t i = 0; i < real.Load(); ++i) *sum += values[i];
/// }
/// @endcode
///
/// It throws nothing.
struct LiveCount {
  const std::int64_t* rows;  ///< On the device. Null if there is no padding.
  std::int64_t per_row;      ///< The whole count, if `rows` is null.

  /// The count in this step. Call it only in a kernel.
  STEPGRAPH_HOST_DEVICE std::int64_t Load() const {
    return rows != nullptr ? *rows * per_row : per_row;
  }
};

/// A dense, row-major array on a device. Copies share their elements, and only Assign changes them.
///
/// @code
/// const std::vector<float> values = {1, 2, 3, 4};
/// const sg::Tensor square = sg::Tensor::FromHost(device, sg::HostArray(values)).Reshape({2, 2});
/// std::cout << sg::Sum(sg::MatMul(square, square)).Item() << '\n';  // 54
/// @endcode
///
/// @throws Error kInvalidArgument for a shape, dtype or device that does not fit, or a temporary of
/// a call that has ended; and kCapture if it is read while a step is recorded, or an op is called
/// while a GraphCache records.
class Tensor {
 public:
  /// An undefined tensor, on which only defined() may be called.
  Tensor() = default;
  /// Refers to a device array, such as an input, for the rest of this call of a Step's body.
  Tensor(const ArrayView& array);

  /// Uninitialised; a temporary if it is made inside a step.
  static Tensor Empty(Device device, const Shape& shape, DType dtype = DType::kFloat32);
  /// An uninitialised float32 tensor. If `like` is a padded batch so is this, and its first size
  /// must be a multiple of the batch.
  static Tensor Like(const Tensor& like, const Shape& shape);
  /// The same, of the same shape.
  static Tensor Like(const Tensor& like) { return Like(like, like.shape()); }
  /// Copies a host array. It waits, so make such tensors outside the step.
  static Tensor FromHost(Device device, const ArrayView& array);

  /// Whether it refers to any memory.
  bool defined() const { return storage_ != nullptr; }
  /// Where it lies.
  Device device() const;
  /// Its sizes, with any padding.
  const Shape& shape() const { return shape_; }
  /// The type of its elements.
  DType dtype() const { return dtype_; }
  /// How many it has, with any padding.
  std::int64_t elements() const { return shape_.elements(); }
  /// Whether it depends on a parameter.
  bool requires_gradient() const { return node_ != nullptr; }

  /// Whether the first axis is a padded batch. Its padding is finite, and its gradient there is
  /// zero.
  bool padded() const { return bucket_ > 0; }
  /// The real part, counted in groups of `elements_each` elements.
  LiveCount Live(std::int64_t elements_each = 1) const;

  /// Its device memory. Throws if the dtype is another, or if this is a temporary of a call that
  /// has ended.
  template <typename T = float>
  T* data() const {
    return static_cast<T*>(Address(DTypeOf<T>()));
  }
  /// A view of its memory, as for StepContext::Output.
  operator ArrayView() const;

  /// The same elements in another shape. One size may be -1.
  Tensor Reshape(std::initializer_list<std::int64_t> sizes) const;
  /// The same, from a Shape, which cannot hold -1.
  Tensor Reshape(const Shape& shape) const;
  /// The same elements as [batch, rest].
  Tensor Flatten() const;
  /// The same elements, but gradients stop here.
  Tensor Detach() const;

  /// A parameter's gradient, where Backward leaves it.
  Tensor gradient() const;

  /// Copies all elements to the host. It waits for the device, so inside a step use an output
  /// instead.
  template <typename T = float>
  std::vector<T> ToHost(std::source_location where = std::source_location::current()) const {
    std::vector<T> values(static_cast<std::size_t>(elements()));
    CurrentStream(device()).Read(values.data(), data<T>(), values.size() * sizeof(T), where);
    return values;
  }
  /// The same for a single float32.
  float Item(std::source_location where = std::source_location::current()) const;

 private:
  friend struct TensorAccess;
  void* Address(DType expected) const;

  std::shared_ptr<internal::Storage> storage_;
  std::shared_ptr<internal::GradientNode> node_;
  Shape shape_;
  std::int64_t bucket_ = 0;
  DType dtype_ = DType::kFloat32;
};

/// Copies `value` into a tensor that was made outside the step, such as a recurrent state or an
/// average of the weights. No gradient passes. If Backward then needs the old elements, it throws.
void Assign(const Tensor& target, const Tensor& value);

}  // namespace stepgraph
