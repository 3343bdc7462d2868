#pragma once

/// @file
/// What a Step's body works with.

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "stepgraph/engine/array_view.h"
#include "stepgraph/engine/live.h"
#include "stepgraph/engine/stream.h"

namespace stepgraph {

namespace internal {
class BodyCall;
}

/// What a Step's body works with. Every pointer is to device memory, is the same on every call with
/// this key, and may be used only by work that this call queues.
///
/// @code
/// const auto body = [&](sg::StepContext& c) {
///   const std::int64_t count = c.batch_size();
///   float* copy = c.Output<float>("copy", {count});
///   c.stream().CopyOnDevice(copy, c.Input<float>("x"), count * sizeof(float));
/// };
/// @endcode
///
/// @throws Error kInvalidArgument if Run was given nothing of that name and type, if two outputs
/// share a name, if an output is a host array or a BatchOutput does not begin with the batch, or if
/// Join is given a stream that is not from Fork.
class StepContext {
 public:
  /// @private
  explicit StepContext(internal::BodyCall& call) : call_(call) {}
  StepContext(const StepContext&) = delete;
  StepContext& operator=(const StepContext&) = delete;

  /// The stream on which the body must queue its work.
  const Stream& stream() const;
  /// The first size of the first array input, rounded up to its bucket; 0 if there is no such
  /// array.
  std::int64_t batch_size() const;
  /// How many of those rows are real.
  LiveRows rows() const;

  /// An array that Run was given, with any padding.
  ArrayView Input(std::string_view name) const;
  /// The elements of such an array.
  template <typename T>
  const T* Input(std::string_view name) const {
    return static_cast<const T*>(TypedInput(name, DTypeOf<T>()));
  }
  /// A number that Run was given. Pass it to a kernel.
  LiveScalar Scalar(std::string_view name) const;

  /// Random numbers for one op. Each call of this, and each step, gives different ones.
  Random random();

  /// A temporary: uninitialised, aligned to 256 bytes, and free again when the body returns.
  template <typename T>
  T* Scratch(std::int64_t count) {
    return static_cast<T*>(ScratchBytes(count, sizeof(T)));
  }

  /// Uninitialised memory that the body must fill, and the Result will hold.
  template <typename T>
  T* Output(std::string_view name, const Shape& shape = {}) {
    return static_cast<T*>(Declare(name, {nullptr, shape, DTypeOf<T>()}));
  }
  /// The same, where the first axis is the batch: the Result leaves its padding out.
  template <typename T>
  T* BatchOutput(std::string_view name, const Shape& shape) {
    return static_cast<T*>(Declare(name, {.shape = shape, .dtype = DTypeOf<T>(), .padded = true}));
  }
  /// Copies a device array, as it is at this point of the step, to the Result.
  void Output(std::string_view name, const ArrayView& array);

  /// A second stream, which starts from this point of stream(). Join it before the body returns.
  Stream Fork();
  /// Makes stream() wait for what was queued on a stream from Fork.
  void Join(const Stream& forked);

 private:
  const void* TypedInput(std::string_view name, DType dtype) const;
  void* ScratchBytes(std::int64_t count, std::size_t size);
  void* Declare(std::string_view name, const ArrayView& like);

  internal::BodyCall& call_;
};

}  // namespace stepgraph
