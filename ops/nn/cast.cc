#include "stepgraph/ops/cast.h"

#include "kernels/cast.h"
#include "stepgraph/internal/ops/launch.h"
#include "stepgraph/ops/autodiff.h"
#include "tensors/tensor_access.h"

namespace stepgraph {

Tensor Cast(const Tensor& x, DType dtype) {
  const Device device = x.device();
  if (x.dtype() == dtype) return x;
  Tensor y = TensorAccess::View(Tensor::Empty(device, x.shape(), dtype), x.shape(),
                                TensorAccess::Bucket(x));
  const auto launch = [&](auto launcher) {
    launcher(device, Width::OfMap(x.elements()), const_cast<void*>(ArrayView(y).data),
             ArrayView(x).data, dtype, x.dtype(), x.elements());
  };
  const auto is_float = [](DType each) { return each <= DType::kBFloat16; };
  if (x.dtype() == DType::kFloat64 || dtype == DType::kFloat64) {
    launch(kLaunch<kernels::CastDoubles>);
  } else if (is_float(x.dtype()) || is_float(dtype)) {
    launch(kLaunch<kernels::Cast>);
  } else {
    launch(kLaunch<kernels::CastIntegers>);
  }
  if (!is_float(dtype)) return y;
  // A gradient is float32, whatever its value's dtype.
  return WithGradient(y, {x}, [](const Tensor& dy, InputGradients& to) { to.Add(0, dy); });
}

}  // namespace stepgraph
