#include <dnnl.hpp>

#include <array>
#include <map>
#include <type_traits>
#include <unordered_map>

#include "convolution.h"
#include "kernels/linear.h"
#include "stepgraph/internal/ops/cpu_threads.h"

namespace stepgraph::kernels {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;
using ForwardPass = dnnl::convolution_forward;
using BackwardData = dnnl::convolution_backward_data;
using BackwardWeights = dnnl::convolution_backward_weights;

constexpr std::size_t kMaxPrepared = 256;
constexpr auto kDirect = dnnl::algorithm::convolution_direct;

memory::desc Floats(const memory::dims& sizes, Tag tag) {
  return {sizes, memory::data_type::f32, tag};
}

// A convolution in oneDNN's terms. The library chooses the weights' layout for each direction.
struct Problem {
  Problem(std::int64_t outputs, const SlidingWindow& w)
      : x(Floats({w.images, w.channels, w.height, w.width}, Tag::nhwc)),
        y(Floats({w.images, outputs, w.out_height, w.out_width}, Tag::nhwc)),
        weight(Floats({outputs, w.channels, w.rows, w.columns}, Tag::oihw)),
        any_weight(Floats({outputs, w.channels, w.rows, w.columns}, Tag::any)),
        bias(Floats({outputs}, Tag::x)),
        stride{w.stride, w.stride},
        padding{w.padding, w.padding} {}

  memory::desc x, y, weight, any_weight, bias;
  memory::dims stride, padding;
};

// oneDNN 2 and 3 take the same arguments in different orders. `last` is the attributes, for a
// forward primitive, or the forward primitive's descriptor, for a backward one.
template <typename Primitive, typename Last, typename... Args>
typename Primitive::primitive_desc Describe(const dnnl::engine& engine, const Last& last,
                                            const Args&... args) {
#if DNNL_VERSION_MAJOR >= 3
  return {engine, args..., last};
#else
  if constexpr (std::is_same_v<Primitive, ForwardPass>) {
    return {typename Primitive::desc(args...), last, engine};
  } else {
    return {typename Primitive::desc(args...), engine, last};
  }
#endif
}

struct Prepared {
  dnnl::primitive primitive;
  memory weight;  // In the primitive's layout.
  dnnl::reorder reorder;
};

// One thread's cache of primitives: oneDNN wants a primitive to run on the thread that made it.
class Library {
 public:
  enum class Direction : std::uint8_t { kForward, kInput, kWeight };

  static Library& Get() {
    thread_local Library library;
    return library;
  }

  Prepared& Find(Direction direction, const Problem& p, const SlidingWindow& w,
                 std::int64_t outputs, bool bias = false) {
    const auto key = std::to_array<std::int64_t>({static_cast<std::int64_t>(direction), bias,
                                                  outputs, w.images, w.height, w.width, w.channels,
                                                  w.rows, w.columns, w.stride, w.padding});
    if (const auto found = prepared_.find(key); found != prepared_.end()) return found->second;
    if (prepared_.size() >= kMaxPrepared) prepared_.clear();
    const auto forward = Describe<ForwardPass>(
        engine_, dnnl::primitive_attr(), dnnl::prop_kind::forward_training, kDirect, p.x,
        p.any_weight, bias ? p.bias : memory::desc(), p.y, p.stride, p.padding, p.padding);
    Prepared pass;
    if (direction == Direction::kForward) {
      pass = {ForwardPass(forward), {forward.weights_desc(), engine_}};
    } else if (direction == Direction::kInput) {
      const auto backward = Describe<BackwardData>(engine_, forward, kDirect, p.x, p.any_weight,
                                                   p.y, p.stride, p.padding, p.padding);
      pass = {BackwardData(backward), {backward.weights_desc(), engine_}};
    } else {
      const auto backward = Describe<BackwardWeights>(engine_, forward, kDirect, p.x, p.any_weight,
                                                      p.y, p.stride, p.padding, p.padding);
      pass = {BackwardWeights(backward), {backward.diff_weights_desc(), engine_}};
    }
    const memory plain = Over(p.weight, nullptr);
    pass.reorder = direction == Direction::kWeight ? dnnl::reorder(pass.weight, plain)
                                                   : dnnl::reorder(plain, pass.weight);
    return prepared_[key] = pass;
  }

  memory Over(const memory::desc& layout, const float* data) const {
    return {layout, engine_, const_cast<float*>(data)};
  }

  void Run(const dnnl::primitive& primitive, const std::unordered_map<int, memory>& arguments) {
    primitive.execute(stream_, arguments);
    stream_.wait();
  }

 private:
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<std::array<std::int64_t, 11>, Prepared> prepared_;
};

}  // namespace

// oneDNN's own ReLU would turn a NaN into 0. Ours follows every few images, while they are in the
// cache.
void DirectConvolution::Forward(float* y, const float* x, const float* weight, const float* bias,
                                bool relu) const {
  constexpr Index kCachedFloats = 1 << 16;
  const Index x_each = w.height * w.width * w.channels;
  const Index y_each = w.out_height * w.out_width * outputs;
  const Index at_once = relu ? DivideUp(kCachedFloats, y_each) : w.images;
  Library& library = Library::Get();
  for (Index first = 0; first < w.images; first += at_once) {
    SlidingWindow part = w;
    part.images = std::min(at_once, w.images - first);
    const Problem p(outputs, part);
    const Prepared& pass =
        library.Find(Library::Direction::kForward, p, part, outputs, bias != nullptr);
    if (first == 0 || part.images < at_once) {
      library.Run(pass.reorder,
                  {{DNNL_ARG_FROM, library.Over(p.weight, weight)}, {DNNL_ARG_TO, pass.weight}});
    }
    float* out = y + first * y_each;
    std::unordered_map<int, memory> arguments = {
        {DNNL_ARG_SRC, library.Over(p.x, x + first * x_each)},
        {DNNL_ARG_WEIGHTS, pass.weight},
        {DNNL_ARG_DST, library.Over(p.y, out)}};
    if (bias != nullptr) arguments[DNNL_ARG_BIAS] = library.Over(p.bias, bias);
    library.Run(pass.primitive, arguments);
    if (!relu) continue;
    Vectorised([=](auto /*width*/) {
      BiasRelu::OnRow(CpuCells{0, part.images * y_each}, out, nullptr, 0);
    });
  }
}

void DirectConvolution::InputGradient(float* dx, const float* dy, const float* weight) const {
  Library& library = Library::Get();
  const Problem p(outputs, w);
  const Prepared& pass = library.Find(Library::Direction::kInput, p, w, outputs);
  library.Run(pass.reorder,
              {{DNNL_ARG_FROM, library.Over(p.weight, weight)}, {DNNL_ARG_TO, pass.weight}});
  library.Run(pass.primitive, {{DNNL_ARG_DIFF_DST, library.Over(p.y, dy)},
                               {DNNL_ARG_WEIGHTS, pass.weight},
                               {DNNL_ARG_DIFF_SRC, library.Over(p.x, dx)}});
}

void DirectConvolution::WeightGradient(float* dweight, const float* dy, const float* x) const {
  Library& library = Library::Get();
  const Problem p(outputs, w);
  const Prepared& pass = library.Find(Library::Direction::kWeight, p, w, outputs);
  library.Run(pass.primitive, {{DNNL_ARG_DIFF_DST, library.Over(p.y, dy)},
                               {DNNL_ARG_SRC, library.Over(p.x, x)},
                               {DNNL_ARG_DIFF_WEIGHTS, pass.weight}});
  library.Run(pass.reorder,
              {{DNNL_ARG_FROM, pass.weight}, {DNNL_ARG_TO, library.Over(p.weight, dweight)}});
}

}  // namespace stepgraph::kernels
