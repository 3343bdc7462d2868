#include "devices.h"

#include <algorithm>
#include <filesystem>

#include "stepgraph/engine/cpu.h"
#include "stepgraph/internal/cli/console.h"
#include "stepgraph/internal/cli/parse.h"

#if STEPGRAPH_WITH_CUDA
#include "stepgraph/cuda/interop.h"
#endif

namespace stepgraph::cli {
namespace {

#if STEPGRAPH_WITH_CUDA
Device OpenGpu(int ordinal) { return cuda::Open(ordinal); }
int CountGpus() { return cuda::DeviceCount(); }
#else
[[noreturn]] int CountGpus() {
  Fail(ErrorCode::kUnavailable,
       "CUDA is unavailable: this program was built without the CUDA toolkit");
}
[[noreturn]] Device OpenGpu(int /*ordinal*/) { CountGpus(); }
#endif

// The remainder is for launchers that show each rank only one GPU, which is then its GPU 0.
Device OpenOwnGpu(int local_rank) { return OpenGpu(local_rank % std::max(CountGpus(), 1)); }

Device OpenBest(int local_rank) {
  try {
    if (CountGpus() > 0) return OpenOwnGpu(local_rank);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kUnavailable) throw;
    // Warn only if the machine seems to have a GPU, as its user then expects it to be used.
    std::error_code ignored;
    if (std::filesystem::exists("/dev/nvidiactl", ignored) ||
        std::filesystem::exists("/dev/dxg", ignored)) {  // The second is WSL2's.
      Warn(std::string(error.what()) + "; using the CPU");
    }
  }
  return cpu::Open();
}

}  // namespace

int GpuCount() { return CountGpus(); }

Device OpenDevice(const std::string& name, int local_rank) {
  if (name == "auto") return OpenBest(local_rank);
  if (name == "cpu") return cpu::Open();
  if (name == "cuda") return OpenOwnGpu(local_rank);
  Require(name.starts_with("cuda:"), "--device is \"%s\", and must be auto, cpu, cuda or cuda:N",
          name);
  return OpenGpu(
      static_cast<int>(ParseInteger("the N of --device cuda:N", name.substr(5), 0, 1023)));
}

}  // namespace stepgraph::cli
