#include "sized_ops.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "stepgraph/ops.h"

namespace stepgraph::bench {
namespace {

using Size = std::int64_t;
using Function = SizedOp::Function;

// Random values that stand for the result of an earlier op. A parameter would not do, as its
// gradient would be copied to its own memory.
class Activation {
 public:
  Activation(Parameters& parameters, const Shape& shape, Init init = Init::Normal(1))
      : values_(parameters.Add("x" + std::to_string(parameters.count()), shape, init)),
        source_(Parameters(parameters.device()).Add("source", {0}, {})) {}

  Tensor operator()() const {
    return WithGradient(values_, {source_}, [](const Tensor&, InputGradients&) {});
  }

 private:
  Tensor values_, source_;
};

// Small ones are far more common, as the words of a text are.
Tensor Indices(Device device, const Shape& shape, Size limit) {
  std::mt19937 random(1);
  std::vector<Size> values(static_cast<std::size_t>(shape.elements()));
  for (Size& value : values) {
    value =
        static_cast<Size>(std::pow(limit + 1, UnitInterval(static_cast<std::uint32_t>(random())))) -
        1;
  }
  return Tensor::FromHost(device, HostArray(values.data(), shape));
}

// Collects the cases. Amounts are given for each element of the matrix, and bytes in floats.
class Catalogue {
 public:
  Catalogue(Size rows, Size width) : rows(rows), width(width) {}

  void Add(const char* name, SizedOp::Amount floats, std::function<Function(Parameters&)> make) {
    const double bytes = sizeof(float) * static_cast<double>(rows * width);
    cases.push_back({name, {floats.forward * bytes, floats.backward * bytes}, std::move(make)});
  }

  void AddProduct(const char* name, SizedOp::Amount each,
                  std::function<Function(Parameters&)> make) {
    const auto elements = static_cast<double>(rows * width);
    cases.push_back(
        {name, {each.forward * elements, each.backward * elements}, std::move(make), true});
  }

  void OfOne(const char* name, SizedOp::Amount floats, Tensor (*op)(const Tensor&),
             Init init = Init::Normal(1)) {
    Add(name, floats, [=, shape = matrix()](Parameters& p) -> Function {
      return [op, x = Activation(p, shape, init)] { return op(x()); };
    });
  }

  void OfTwo(const char* name, SizedOp::Amount floats, Tensor (*op)(const Tensor&, const Tensor&),
             const Shape& second) {
    Add(name, floats, [=, shape = matrix()](Parameters& p) -> Function {
      const Activation a(p, shape);
      return [op, a, b = Activation(p, second)] { return op(a(), b()); };
    });
  }

  Shape matrix() const { return {rows, width}; }

  const Size rows, width;
  std::vector<SizedOp> cases;
};

void AddElementwise(Catalogue& c) {
  const Init positive{.offset = 0.1F, .scale = 10};
  c.OfOne("affine", {2, 2}, [](const Tensor& x) { return Affine(x, 2, 1); });
  c.OfOne("abs", {2, 3}, Abs);
  c.OfOne("clamp", {2, 3}, [](const Tensor& x) { return Clamp(x, -1, 1); });
  c.OfOne("exp", {2, 3}, Exp);
  c.OfOne("gelu", {2, 3}, Gelu);
  c.OfOne("log", {2, 3}, Log, positive);
  c.OfOne("quotient", {2, 2}, [](const Tensor& x) { return x / 3; });
  c.OfOne("reciprocal", {2, 4}, [](const Tensor& x) { return 1 / x; }, positive);
  c.OfOne("relu", {2, 3}, Relu);
  c.OfOne("sigmoid", {2, 3}, Sigmoid);
  c.OfOne("softplus", {2, 3}, Softplus);
  c.OfOne("sqrt", {2, 3}, Sqrt, positive);
  c.OfOne("square", {2, 3}, Square);
  c.OfOne("tanh", {2, 3}, Tanh);
  c.OfOne("full", {1, 0}, [](const Tensor& x) { return FullLike(x, 1); });
  c.OfOne("dropout", {2, 2}, [](const Tensor& x) { return Dropout(x, 0.1F); });
  c.OfOne("uniform", {1, 0}, UniformLike);
  c.OfOne("normal", {1, 0}, NormalLike);
  // The second use's gradient is added to the first's.
  c.OfOne("used_twice", {2, 2}, [](const Tensor& x) { return x + x; });

  using Two = const Tensor&;
  c.OfTwo("add", {3, 0}, [](Two a, Two b) { return a + b; }, c.matrix());
  c.OfTwo("add_row", {2, 1}, [](Two a, Two b) { return a + b; }, {c.width});
  c.OfTwo("subtract_column", {2, 1}, [](Two a, Two b) { return a - b; }, {c.rows, 1});
  c.OfTwo("multiply", {3, 5}, [](Two a, Two b) { return a * b; }, c.matrix());
  c.OfTwo("divide", {3, 5}, [](Two a, Two b) { return a / b; }, c.matrix());
  c.OfTwo("maximum", {3, 5}, Maximum, c.matrix());
  c.OfTwo("minimum", {3, 5}, Minimum, c.matrix());
  c.OfTwo("less", {3, 0}, [](Two a, Two b) { return a < b; }, c.matrix());
  c.OfTwo("at_most", {3, 0}, [](Two a, Two b) { return a <= b; }, c.matrix());
  c.OfTwo("equal", {3, 0}, Equal, c.matrix());
  c.OfTwo("where", {3, 3}, [](Two a, Two b) { return Where(a, b, 0); }, c.matrix());

  const auto cast = [&](const char* name, DType from, DType to) {
    const double floats = static_cast<double>(SizeOf(from) + SizeOf(to)) / sizeof(float);
    c.Add(name, {floats, 0}, [=, shape = c.matrix()](Parameters& p) -> Function {
      return
          [to, x = Cast(p.Add("x", shape, {.scale = 255}).Detach(), from)] { return Cast(x, to); };
    });
  };
  cast("cast_pixels", DType::kUInt8, DType::kFloat32);
  cast("cast_to_bfloat16", DType::kFloat32, DType::kBFloat16);
  cast("cast_from_float16", DType::kFloat16, DType::kFloat32);
  cast("cast_from_float64", DType::kFloat64, DType::kFloat32);
  cast("cast_labels", DType::kInt32, DType::kInt64);
}

void AddLayoutAndRows(Catalogue& c) {
  c.OfOne("transpose", {2, 2}, Transpose);
  c.OfOne("permute", {2, 2},
          [](const Tensor& x) { return Permute(x.Reshape({-1, 64, 8, 64}), {0, 2, 1, 3}); });
  c.OfOne("slice", {1, 1.5}, [](const Tensor& x) { return Slice(x, 1, 0, x.shape()[1] / 2); });
  c.OfTwo(
      "concat", {4, 4}, [](const Tensor& a, const Tensor& b) { return Concat({a, b}, 1); },
      c.matrix());
  c.OfOne("sum", {1, 1}, Sum);
  c.OfOne("sum_rows", {1, 1}, [](const Tensor& x) { return Sum(x, {0}); });
  c.OfOne("mean_columns", {1, 1}, [](const Tensor& x) { return Mean(x, {1}); });
  c.OfOne("max", {1, 1}, [](const Tensor& x) { return Max(x, 1); });
  c.OfOne("softmax", {2, 3}, Softmax);
  c.OfOne("log_softmax", {2, 3}, LogSoftmax);

  const Size rows = c.rows;
  const Size width = c.width;
  const Shape matrix = c.matrix();
  c.Add("gather", {4, 4}, [=](Parameters& p) -> Function {
    return [x = Activation(p, matrix), at = Indices(p.device(), matrix, width)] {
      return Gather(x(), 1, at);
    };
  });
  c.Add("embedding", {2, 2}, [=](Parameters& p) -> Function {
    return [table = Embedding(p, "table", rows, width), at = Indices(p.device(), {rows}, rows)] {
      return table(at);
    };
  });
  c.Add("cross_entropy", {1, 2}, [=](Parameters& p) -> Function {
    return [x = Activation(p, matrix), labels = Indices(p.device(), {rows}, width)] {
      return CrossEntropy(x(), labels);
    };
  });
  c.Add("layer_norm", {2, 3}, [=](Parameters& p) -> Function {
    return [x = Activation(p, matrix), norm = LayerNorm(p, "norm", width)] { return norm(x()); };
  });
  c.Add("batch_norm", {2, 3}, [=](Parameters& p) -> Function {
    return
        [x = Activation(p, matrix), norm = BatchNorm(p, "norm", width)] { return norm(x(), true); };
  });

  const auto update = [&](const char* name, double floats, Optimizer::Options options) {
    c.Add(name, {floats, 0}, [=](Parameters& p) -> Function {
      const Tensor weights = p.Add("weights", matrix, Init::Normal(1));
      Backward(Sum(Square(weights)));
      return [optimizer = Optimizer(p, options)] {
        optimizer.Update(1e-3);
        return Tensor();
      };
    });
  };
  update("adam", 7, {});
  update("sgd_clipped", 5, {.kind = Optimizer::Kind::kSgd, .momentum = 0.9, .clip = 1});
}

Tensor AsImages(const Tensor& x) { return x.Reshape({-1, 16, 32, 64}); }

void AddImagesAndProducts(Catalogue& c) {
  c.OfOne("max_pool", {1.5, 1.5}, [](const Tensor& x) { return MaxPool2d(AsImages(x), 2); });
  c.OfOne("max_pool_overlapping", {1.5, 1.5},
          [](const Tensor& x) { return MaxPool2d(AsImages(x), 3, 2, 1); });
  c.OfOne("avg_pool", {1.25, 1.25}, [](const Tensor& x) { return AvgPool2d(AsImages(x), 2); });
  c.OfOne("upsample", {5, 5}, [](const Tensor& x) { return Upsample2d(AsImages(x), 2); });

  const Size width = c.width;
  const Shape matrix = c.matrix();
  const auto both = [](double forward, double times = 2) {
    return SizedOp::Amount{forward, times * forward};
  };
  c.AddProduct("matmul", both(2.0 * 512), [=](Parameters& p) -> Function {
    return [x = Activation(p, matrix), w = p.Add("w", {width, 512}, Init::Normal(1))] {
      return MatMul(x(), w);
    };
  });
  c.AddProduct("linear", both(2.0 * 512), [=](Parameters& p) -> Function {
    return [x = Activation(p, matrix), layer = Linear(p, "layer", width, 512)] {
      return layer(x(), Fused::kRelu);
    };
  });
  c.AddProduct("conv", both(2.0 * 64 * 9), [=](Parameters& p) -> Function {
    return [x = Activation(p, matrix), layer = Conv2d(p, "layer", 64, 64, 3, {.padding = 1})] {
      return layer(AsImages(x()), Fused::kRelu);
    };
  });
  // A query sees half of the 256 keys. It needs two products forward, and four backward.
  c.AddProduct("attention", both(2 * 2.0 * 128), [=](Parameters& p) -> Function {
    return [x = Activation(p, {matrix.elements() / 256 / 128, 256, 384})] {
      return CausalAttention(x(), 2);
    };
  });
  c.AddProduct("lstm", both(2 * 2.0 * 512), [=](Parameters& p) -> Function {
    return [x = Activation(p, {matrix.elements() / 16 / 128, 16, 128}),
            layer = Lstm(p, "layer", 128, 128)] { return layer(x()).all; };
  });
}

}  // namespace

std::vector<SizedOp> SizedOps(Size rows, Size width) {
  Catalogue catalogue(rows, width);
  AddElementwise(catalogue);
  AddLayoutAndRows(catalogue);
  AddImagesAndProducts(catalogue);
  return catalogue.cases;
}

void BackwardFrom(const Tensor& y, const Tensor& gradient) {
  const auto pass_on = [&](const Tensor& /*unit*/, InputGradients& to) { to.Add(0, gradient); };
  Backward(WithGradient(Tensor::Empty(y.device(), {}), {y}, pass_on), Gradients::kReplace);
}

}  // namespace stepgraph::bench
