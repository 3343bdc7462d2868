#include <sys/utsname.h>

#include <fstream>
#include <string>
#include <thread>

#include "document.h"
#include "stepgraph/engine/cpu.h"
#include "stepgraph/internal/text.h"

namespace stepgraph::internal {
namespace {

// The file lists the choices, with the current one in brackets.
std::string HugePages() {
  std::ifstream file("/sys/kernel/mm/transparent_hugepage/enabled");
  for (std::string word; file >> word;) {
    if (word.size() > 2 && word.front() == '[') return word.substr(1, word.size() - 2);
  }
  return "unknown";
}

}  // namespace

Json Environment(const DeviceInfo& device, int threads) {
  utsname system{};
  uname(&system);
  const bool cuda = device.backend == Backend::kCuda;
  const auto if_cuda = [&](const std::string& text) { return cuda ? Json(text) : nullptr; };
  return {{"backend", cuda ? "cuda" : "cpu"},
          {"device", device.name},
          {"stepgraph", STEPGRAPH_VERSION},
          {"compiler", __VERSION__},
          {"cuda_driver",
           device.driver_version > 0 ? if_cuda(CudaVersionText(device.driver_version)) : nullptr},
          {"cuda_runtime", if_cuda(CudaVersionText(device.runtime_version))},
          {"architecture", if_cuda("sm_" + std::to_string(device.compute_capability))},
          {"kernel", std::string(system.sysname) + " " + system.release},
          {"cpu", cpu::Open().info().name},
          {"cores", std::thread::hardware_concurrency()},
          {"threads", threads},
          {"huge_pages", HugePages()}};
}

}  // namespace stepgraph::internal
