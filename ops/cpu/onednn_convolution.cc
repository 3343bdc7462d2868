#include "onednn_convolution.h"

#include <dnnl.hpp>

#include <array>
#include <map>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "stepgraph/internal/ops/cpu_threads.h"

namespace stepgraph::onednn {
namespace {

using dnnl::memory;
using kernels::Index;
using kernels::SlidingWindow;
using Tag = memory::format_tag;
using Forward = dnnl::convolution_forward;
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

dnnl::primitive_attr ThenRelu() {
  dnnl::post_ops ops;
#if DNNL_VERSION_MAJOR >= 3
  ops.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
#else
  ops.append_eltwise(1, dnnl::algorithm::eltwise_relu, 0, 0);
#endif
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(ops);
  return attributes;
}

// oneDNN 2 and 3 take the same arguments in different orders. `last` is the attributes, for a
// forward primitive, or the forward primitive's descriptor, for a backward one.
template <typename Primitive, typename Last, typename... Args>
typename Primitive::primitive_desc Describe(const dnnl::engine& engine, const Last& last,
                                            const Args&... args) {
#if DNNL_VERSION_MAJOR >= 3
  return {engine, args..., last};
#else
  if constexpr (std::is_same_v<Primitive, Forward>) {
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
                 std::int64_t outputs, bool bias = false, bool relu = false) {
    const auto key = std::to_array<std::int64_t>({static_cast<std::int64_t>(direction), bias, relu,
                                                  outputs, w.images, w.height, w.width, w.channels,
                                                  w.rows, w.columns, w.stride, w.padding});
    if (const auto found = prepared_.find(key); found != prepared_.end()) return found->second;
    if (prepared_.size() >= kMaxPrepared) prepared_.clear();
    const auto forward =
        Describe<Forward>(engine_, relu ? ThenRelu() : dnnl::primitive_attr(),
                          dnnl::prop_kind::forward_training, kDirect, p.x, p.any_weight,
                          bias ? p.bias : memory::desc(), p.y, p.stride, p.padding, p.padding);
    Prepared pass;
    if (direction == Direction::kForward) {
      pass = {Forward(forward), {forward.weights_desc(), engine_}};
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
  std::map<std::array<std::int64_t, 12>, Prepared> prepared_;
};

// Divides the images of a batch among the shares of the thread pool.
struct Split {
  Split(Index outputs, const SlidingWindow& all)
      : all(all),
        x_each(all.height * all.width * all.channels),
        y_each(all.out_height * all.out_width * outputs),
        shares(kernels::SharesFor(all.images,
                                  y_each * (1 + all.channels * all.rows * all.columns / 8))) {}

  // Calls f(share, its window, its offset in x, its offset in y).
  void Run(auto f) const {
    kernels::RunShares(shares, [&](Index share) {
      const Index first = all.images * share / shares;
      SlidingWindow part = all;
      part.images = all.images * (share + 1) / shares - first;
      f(share, part, first * x_each, first * y_each);
    });
  }

  SlidingWindow all;
  Index x_each, y_each, shares;
};

}  // namespace

void Convolve(float* y, const float* x, const float* weight, const float* bias, bool relu,
              std::int64_t outputs, SlidingWindow window) {
  Split(outputs, window).Run([&](Index /*share*/, const auto& part, Index in_x, Index in_y) {
    Library& library = Library::Get();
    const Problem p(outputs, part);
    const Prepared& pass =
        library.Find(Library::Direction::kForward, p, part, outputs, bias != nullptr, relu);
    library.Run(pass.reorder,
                {{DNNL_ARG_FROM, library.Over(p.weight, weight)}, {DNNL_ARG_TO, pass.weight}});
    std::unordered_map<int, memory> arguments = {{DNNL_ARG_SRC, library.Over(p.x, x + in_x)},
                                                 {DNNL_ARG_WEIGHTS, pass.weight},
                                                 {DNNL_ARG_DST, library.Over(p.y, y + in_y)}};
    if (bias != nullptr) arguments[DNNL_ARG_BIAS] = library.Over(p.bias, bias);
    library.Run(pass.primitive, arguments);
  });
}

void InputGradient(float* dx, const float* dy, const float* weight, std::int64_t outputs,
                   SlidingWindow window) {
  Split(outputs, window).Run([&](Index /*share*/, const auto& part, Index in_x, Index in_y) {
    Library& library = Library::Get();
    const Problem p(outputs, part);
    const Prepared& pass = library.Find(Library::Direction::kInput, p, part, outputs);
    library.Run(pass.reorder,
                {{DNNL_ARG_FROM, library.Over(p.weight, weight)}, {DNNL_ARG_TO, pass.weight}});
    library.Run(pass.primitive, {{DNNL_ARG_DIFF_DST, library.Over(p.y, dy + in_y)},
                                 {DNNL_ARG_WEIGHTS, pass.weight},
                                 {DNNL_ARG_DIFF_SRC, library.Over(p.x, dx + in_x)}});
  });
}

void WeightGradient(float* dweight, const float* dy, const float* x, std::int64_t outputs,
                    SlidingWindow window) {
  const Split split(outputs, window);
  const Index size = outputs * window.channels * window.rows * window.columns;
  thread_local std::vector<float> scratch;  // Each share's own gradient, to be summed below.
  scratch.resize(std::max(scratch.size(), static_cast<std::size_t>(split.shares * size)));
  float* parts = scratch.data();
  split.Run([&](Index share, const auto& part, Index in_x, Index in_y) {
    Library& library = Library::Get();
    const Problem p(outputs, part);
    const Prepared& pass = library.Find(Library::Direction::kWeight, p, part, outputs);
    library.Run(pass.primitive, {{DNNL_ARG_DIFF_DST, library.Over(p.y, dy + in_y)},
                                 {DNNL_ARG_SRC, library.Over(p.x, x + in_x)},
                                 {DNNL_ARG_DIFF_WEIGHTS, pass.weight}});
    library.Run(pass.reorder, {{DNNL_ARG_FROM, pass.weight},
                               {DNNL_ARG_TO, library.Over(p.weight, parts + share * size)}});
  });
  kernels::CpuThreads::SumColumns(
      {split.shares, size, 1}, [](Index, Index, Index, float value) { return value; },
      [=](Index /*part*/, Index i, float sum) { dweight[i] = sum; }, parts);
}

}  // namespace stepgraph::onednn
