#include <absl/cleanup/cleanup.h>
#include <absl/container/flat_hash_map.h>
#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <type_traits>

#include "stepgraph/cuda/launch.h"
#include "stepgraph/engine/memory.h"
#include "stepgraph/internal/backend.h"
#include "stepgraph/internal/capture_gate.h"
#include "stepgraph/internal/ops/gemm.h"
#include "stepgraph/internal/require.h"

// cuBLASLt is column-major, and a row-major matrix read that way is its transpose. So c = a · b is
// computed as cᵀ = bᵀ · aᵀ, which also puts the bias along the rows, where epilogues want it.
namespace stepgraph {
namespace {

constexpr std::size_t kMaxMatmuls = 4096;
// cuBLASLt takes fewer than 65,536 batches. A multiple of 1,024 keeps each part's alignment.
constexpr std::int64_t kBatchesPerCall = std::int64_t{63} * 1024;
// For a small product, cuBLASLt's first choice may split a sum of 128 terms into 264 parts, which
// on an H100 takes ten times as long as few parts. So we take the first whose parts are this long,
// or else the least split. Timing the choices would make one run's bits differ from another's.
constexpr std::int64_t kLeastTermsInAPart = 32;

void Check(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  cuda::Check(cudaGetLastError(), what);
  Fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorCode::kOutOfMemory : ErrorCode::kDevice,
       "%s failed: %s", what, cublasLtGetStatusName(status));
}

template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const { kDestroy(handle); }
};
template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;
using MatrixLayout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Operation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

template <typename T>
void Set(const Operation& operation, cublasLtMatmulDescAttributes_t attribute, const T& value) {
  Check(cublasLtMatmulDescSetAttribute(operation.get(), attribute, static_cast<const void*>(&value),
                                       sizeof value),
        "cublasLtMatmulDescSetAttribute");
}

template <typename T>
void Set(const MatrixLayout& layout, cublasLtMatrixLayoutAttribute_t attribute, const T& value) {
  Check(cublasLtMatrixLayoutSetAttribute(layout.get(), attribute, &value, sizeof value),
        "cublasLtMatrixLayoutSetAttribute");
}

template <typename T>
void Set(const Preference& preference, cublasLtMatmulPreferenceAttributes_t attribute,
         const T& value) {
  Check(cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof value),
        "cublasLtMatmulPreferenceSetAttribute");
}

// Describes a row-major [rows, columns] matrix, which may be stored transposed.
MatrixLayout MakeLayout(std::int64_t rows, std::int64_t columns, bool transposed,
                        std::int64_t batches) {
  if (transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t created = nullptr;
  Check(cublasLtMatrixLayoutCreate(&created, CUDA_R_32F, columns, rows, columns),
        "cublasLtMatrixLayoutCreate");
  MatrixLayout layout(created);
  if (batches > 1) {
    Set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batches));
    Set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, rows * columns);
  }
  return layout;
}

// The largest power of two, up to `most`, that divides both the address and `stride` floats.
std::uint32_t Alignment(const float* data, std::int64_t stride, std::size_t most = 16) {
  const auto bits = reinterpret_cast<std::uintptr_t>(data) | (stride * sizeof(float)) | most;
  return static_cast<std::uint32_t>(bits & -bits);
}

// In bytes, of every row of each matrix. The heuristic is told of at most 16 bytes for those, but
// it reads the bias's alignment from its pointer, so more of that one can affect its choice.
struct Alignments {
  explicit Alignments(const Gemm& gemm)
      : a(Alignment(gemm.a.data, gemm.a.transposed ? gemm.m : gemm.k)),
        b(Alignment(gemm.b.data, gemm.b.transposed ? gemm.k : gemm.n)),
        c(Alignment(gemm.c, gemm.n)),
        bias(gemm.bias != nullptr ? Alignment(gemm.bias, 0, kAlignment) : 0) {}

  std::uint32_t a, b, c, bias;
};

std::int32_t Get(const cublasLtMatmulAlgo_t& algorithm,
                 cublasLtMatmulAlgoConfigAttributes_t attribute) {
  std::int32_t value = 0;
  std::size_t written = 0;
  Check(cublasLtMatmulAlgoConfigGetAttribute(&algorithm, attribute, &value, sizeof value, &written),
        "cublasLtMatmulAlgoConfigGetAttribute");
  return value;
}

// How many parts an algorithm splits each sum into.
std::int64_t Parts(const cublasLtMatmulAlgo_t& algorithm) {
  return std::max(Get(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM), 1);
}

// Some algorithms' ReLU turns a NaN into 0, and so hides that training has diverged. No manual says
// which. On an H100 these families keep it, and so does the kernel that adds up a split sum.
bool ReluKeepsNans(const cublasLtMatmulAlgo_t& algorithm) {
  constexpr std::array kFamilies = {10, 11, 12, 13, 14, 16, 43, 55, 63};
  return std::ranges::count(kFamilies, Get(algorithm, CUBLASLT_ALGO_CONFIG_ID)) > 0 ||
         (Parts(algorithm) > 1 && Get(algorithm, CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME) ==
                                      CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
}

// A product's descriptors and the algorithm chosen for it. Eager steps and graphs use the same one,
// and so give the same bits.
struct Matmul {
  Operation operation;
  MatrixLayout a, b, c;
  cublasLtMatmulAlgo_t algorithm{};
  bool fused = false;  // Whether an epilogue applies the bias and the ReLU.
};

// A handle, a workspace and cached Matmuls. Each stream has its own, since its work never overlaps.
// A graph keeps its stream alive, and with it the workspace that its kernels point to.
class CublasLt {
 public:
  explicit CublasLt(Device device) : workspace_(device, internal::CublasWorkspaceBytes(device)) {
    cublasLtHandle_t handle = nullptr;
    Check(cublasLtCreate(&handle), "cublasLtCreate");
    handle_.reset(handle);
  }

  bool Multiply(const Stream& stream, const Gemm& gemm) {
    const Matmul& matmul = Find(gemm);
    if (matmul.fused && gemm.bias != nullptr) {
      Set(matmul.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias);
    }
    const float alpha = 1;
    const float beta = gemm.add ? 1 : 0;
    Check(cublasLtMatmul(handle_.get(), matmul.operation.get(), &alpha, gemm.b.data, matmul.b.get(),
                         gemm.a.data, matmul.a.get(), &beta, gemm.c, matmul.c.get(), gemm.c,
                         matmul.c.get(), &matmul.algorithm, workspace_.data(), workspace_.bytes(),
                         cuda::Native(stream)),
          "cublasLtMatmul");
    if (internal::ThisThreadIsCapturing()) internal::NoteLibraryCall(Declare(gemm));
    return matmul.fused;
  }

 private:
  internal::Node Declare(const Gemm& gemm) const {
    const auto node = [](const auto&... values) {
      return internal::Node{.name = "Gemm", .arguments = {internal::NodeArgument::Of(values)...}};
    };
    return node(gemm.c, gemm.a.data, gemm.b.data, gemm.m, gemm.n, gemm.k, gemm.batches,
                gemm.a.transposed, gemm.b.transposed, gemm.add, gemm.bias, gemm.relu,
                workspace_.data());
  }

  const Matmul& Find(const Gemm& gemm) {
    const Alignments aligned(gemm);
    const auto key = std::to_array<std::int64_t>(
        {gemm.m, gemm.n, gemm.k, gemm.batches, gemm.a.transposed, gemm.b.transposed, gemm.relu,
         Tf32Allowed(), aligned.a, aligned.b, aligned.c, aligned.bias});
    if (const auto found = matmuls_.find(key); found != matmuls_.end()) return found->second;
    if (matmuls_.size() >= kMaxMatmuls) matmuls_.clear();

    // A miss usually happens in the warm-up, but can happen in a capture once the cache has been
    // cleared. Relaxed mode keeps the calls that cuBLASLt makes here from invalidating the capture.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cuda::Check(cudaThreadExchangeStreamCaptureMode(&mode), "cudaThreadExchangeStreamCaptureMode");
    const absl::Cleanup restore = [&] { cudaThreadExchangeStreamCaptureMode(&mode); };
    const bool has_epilogue = gemm.bias != nullptr || gemm.relu;
    for (const bool fused : {true, false}) {
      if (fused && !has_epilogue) continue;
      Matmul matmul = Describe(gemm, fused);
      if (!Choose(matmul, aligned, gemm.k)) continue;
      if (fused && gemm.relu && !ReluKeepsNans(matmul.algorithm)) continue;
      return matmuls_[key] = std::move(matmul);
    }
    Fail(ErrorCode::kDevice, "cuBLASLt has no algorithm for [%d, %d] by [%d, %d]", gemm.m, gemm.k,
         gemm.k, gemm.n);
  }

  static Matmul Describe(const Gemm& gemm, bool fused) {
    cublasLtMatmulDesc_t created = nullptr;
    Check(cublasLtMatmulDescCreate(
              &created, Tf32Allowed() ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
              CUDA_R_32F),
          "cublasLtMatmulDescCreate");
    Matmul matmul{.operation = Operation(created), .fused = fused};
    matmul.a = MakeLayout(gemm.m, gemm.k, gemm.a.transposed, gemm.batches);
    matmul.b = MakeLayout(gemm.k, gemm.n, gemm.b.transposed, gemm.batches);
    matmul.c = MakeLayout(gemm.m, gemm.n, false, gemm.batches);
    Set(matmul.operation, CUBLASLT_MATMUL_DESC_TRANSA,
        gemm.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    Set(matmul.operation, CUBLASLT_MATMUL_DESC_TRANSB,
        gemm.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (fused && gemm.bias != nullptr) {
      Set(matmul.operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
          gemm.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
      Set(matmul.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias);
    } else if (fused) {
      Set(matmul.operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU);
    }
    return matmul;
  }

  bool Choose(Matmul& matmul, const Alignments& aligned, std::int64_t terms) const {
    cublasLtMatmulPreference_t created = nullptr;
    Check(cublasLtMatmulPreferenceCreate(&created), "cublasLtMatmulPreferenceCreate");
    const Preference preference(created);
    Set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{workspace_.bytes()});
    Set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, aligned.b);
    Set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, aligned.a);
    Set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, aligned.c);
    Set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, aligned.c);
    std::array<cublasLtMatmulHeuristicResult_t, 8> results{};
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle_.get(), matmul.operation.get(), matmul.b.get(), matmul.a.get(), matmul.c.get(),
        matmul.c.get(), preference.get(), results.size(), results.data(), &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED ||
        (status == CUBLAS_STATUS_INVALID_VALUE && matmul.fused)) {
      return false;
    }
    Check(status, "cublasLtMatmulAlgoGetHeuristic");
    if (found == 0) return false;
    const auto& best = *std::ranges::min_element(
        std::span(results).first(static_cast<std::size_t>(found)), {},
        [&](const auto& each) { return std::max(Parts(each.algo), terms / kLeastTermsInAPart); });
    matmul.algorithm = best.algo;
    return best.state == CUBLAS_STATUS_SUCCESS;
  }

  DeviceBuffer workspace_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  absl::flat_hash_map<std::array<std::int64_t, 12>, Matmul> matmuls_;
};

}  // namespace

bool MultiplyOnCuda(const Stream& stream, const Gemm& gemm) {
  const cuda::CurrentDevice current(stream);
  std::shared_ptr<void>& library = stream.impl().workspace;
  if (!library) {
    library.reset(new CublasLt(stream.device()), [](const CublasLt* unused) {
      if (!internal::CudaHasShutDown()) delete unused;
    });
  }
  bool fused = false;
  for (std::int64_t first = 0; first < gemm.batches; first += kBatchesPerCall) {
    Gemm part = gemm;
    part.batches = std::min(gemm.batches - first, kBatchesPerCall);
    part.a.data += first * gemm.m * gemm.k;
    part.b.data += first * gemm.k * gemm.n;
    part.c += first * gemm.m * gemm.n;
    fused = static_cast<CublasLt*>(library.get())->Multiply(stream, part);
  }
  return fused;
}

}  // namespace stepgraph
