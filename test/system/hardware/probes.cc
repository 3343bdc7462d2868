// Asks a GPU about behaviour that NVIDIA's manuals leave open, and that the engine or the simulator
// assumes. Each probe runs in a process of its own. The exit status is 1 if an assumption is wrong.

#include <absl/strings/str_format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <functional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "probe.h"
#include "stepgraph/cuda/cublas.h"
#include "stepgraph/internal/arena.h"
#include "stepgraph/internal/backend.h"
#include "stepgraph/ops.h"
#include "stepgraph/stepgraph.h"

namespace stepgraph {
namespace {

// Whether a step's own kind of capture survives the call: guarded, and on a blocking stream.
std::string DuringStep(const Bench& b, const std::function<void(cudaStream_t)>& call) {
  const Stream stream = b.device.stream();
  raw::Increment(cuda::Native(stream), b.value);
  stream.Synchronize();
  try {
    stream.Capture([&] {
      raw::Increment(cuda::Native(stream), b.value);
      call(cuda::Native(stream));
    });
  } catch (const Error& error) {
    return std::string("fails: ") + error.what();
  }
  return "survives";
}

// y = x · x, of a size that has no special case.
void Square(const cuda::CublasHandle& blas, const Bench& b) {
  constexpr int kSize = 200;
  const float one = 1;
  const float zero = 0;
  cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, kSize, kSize, kSize, &one, b.value, kSize, b.value,
              kSize, &zero, b.value + kSize * kSize, kSize);
}

std::vector<Probe> CallsDuringAStep() {
  return {
      {"a step's capture, on the first launch from a module", "survives",
       [](const Bench& b) {
         return DuringStep(b, [&](cudaStream_t) { b.device.stream().Zero(b.value, 4); });
       }},
      {"a step's capture, on growing the arena", "survives",
       [](const Bench& b) {
         internal::StableMemory memory(b.device);
         return DuringStep(b, [&](cudaStream_t) { memory.Ensure(4 << 20); });
       }},
      {"a step's capture, on cuBLAS after a warm-up", "survives",
       [](const Bench& b) {
         const cuda::CublasHandle blas(b.device.stream());
         Square(blas, b);
         return DuringStep(b, [&](cudaStream_t) { Square(blas, b); });
       }},
      {"a step's capture, on cudaFreeHost in another thread", "survives",
       [](const Bench& b) {
         void* pinned = nullptr;
         cudaMallocHost(&pinned, 64);
         return DuringStep(b, [&](cudaStream_t) { std::thread(cudaFreeHost, pinned).join(); });
       }},
      {"a step's capture, on asking whether the legacy stream is capturing", "survives",
       [](const Bench& b) {
         return DuringStep(b, [](cudaStream_t) {
           cudaStreamCaptureStatus status{};
           cudaStreamIsCapturing(cudaStreamLegacy, &status);
           cudaGetLastError();
         });
       }},
  };
}

// The simulator refuses all of these, which no manual lists.
std::vector<Probe> CallsDuringCapture() {
  return {
      {"a capture, on cudaFree", "fails",
       [](const Bench& b) { return b.DuringCapture([&] { cudaFree(b.value); }); }},
      {"a capture, on a launch of too many threads", "fails",
       [](const Bench& b) {
         return b.DuringCapture([&] { raw::LaunchTooManyThreads(b.native, b.value); });
       }},
      {"a capture, on cudaFreeHost", "fails",
       [](const Bench& b) {
         void* pinned = nullptr;
         cudaMallocHost(&pinned, 64);
         return b.DuringCapture([&] { cudaFreeHost(pinned); });
       }},
      {"a capture, on synchronizing another stream", "fails",
       [](const Bench& b) {
         const Stream other = b.device.NewStream();
         return b.DuringCapture([&] { cudaStreamSynchronize(cuda::Native(other)); });
       }},
      {"a capture, on instantiating another graph", "fails",
       [](const Bench& b) {
         const Graph graph = b.stream.Capture([&] { raw::Increment(b.native, b.value); });
         cudaGraphExec_t executable = nullptr;
         return b.DuringCapture([&] { cudaGraphInstantiate(&executable, cuda::Native(graph), 0); });
       }},
  };
}

std::string GuardCatchesLegacyLaunch(const Bench& b) {
  try {
    b.stream.Capture([&] {
      raw::Increment(b.native, b.value);
      raw::Increment(nullptr, b.value);
    });
  } catch (const Error& error) {
    return YesOrNo(error.code() == ErrorCode::kCapture);
  }
  return "no";
}

std::string UnjoinedStreamsRecover(const Bench& b) {
  const Stream side = b.device.NewStream();
  Event fork(b.device);
  const auto body = [&] {
    b.stream.Record(fork);
    side.Wait(fork);
    raw::Increment(cuda::Native(side), b.value);
  };
  try {
    b.stream.Capture(body);
    return "the capture did not fail";
  } catch (const Error&) {
    body();
    return YesOrNo(cudaGetLastError() == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess);
  }
}

// The audit compares two recordings node by node.
std::string BranchesKeepTheirOrder(const Bench& b) {
  const std::vector<Stream> sides = {b.device.NewStream(), b.device.NewStream(),
                                     b.device.NewStream()};
  Event event(b.device);
  const auto body = [&] {
    b.stream.Record(event);
    for (const Stream& side : sides) side.Wait(event);
    for (int i = 0; i < 12; ++i) raw::Increment(cuda::Native(sides[i % 3]), b.value + i);
    for (const Stream& side : sides) {
      side.Record(event);
      b.stream.Wait(event);
    }
  };
  std::set<std::string> orders;
  for (int i = 0; i < 20; ++i) {
    std::string order;
    const Graph graph = b.stream.Capture(body);
    for (const internal::Node& node : graph.impl().Nodes()) order += node.arguments.at(0).bytes;
    orders.insert(order);
  }
  return YesOrNo(orders.size() == 1);
}

std::string PoolsAreRecognized(const Bench& b) {
  void* pooled = nullptr;
  cuda::Check(cudaMallocAsync(&pooled, 64, b.native), "cudaMallocAsync");
  b.stream.Synchronize();
  return YesOrNo(b.device.impl().IsFromPool(pooled) && !b.device.impl().IsFromPool(b.value));
}

std::string AFreshThreadCanFree(const Bench& b) {
  const auto free_bytes = [] {
    std::size_t free = 0;
    std::size_t total = 0;
    cuda::Check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    return free;
  };
  auto range = b.device.impl().Reserve();
  range->Grow(256 << 20);
  const std::size_t before = free_bytes();
  std::thread([&] { range.reset(); }).join();
  return YesOrNo(free_bytes() >= before + (128 << 20));
}

// What the audit says of a user's own cuBLAS call: whether it can read it, and finds stray bytes.
std::string OwnCublasCall(const Bench& b) {
  const cuda::CublasHandle blas(b.stream);
  std::string warnings;
  GraphCache cache(b.stream, {.audit = Audit::kAlways,
                              .print = [&](std::string_view line) { warnings += line; }});
  for (int i = 0; i < 10; ++i) cache.Run(1, [&] { Square(blas, b); });
  return warnings.empty() ? "nothing" : warnings;
}

std::string GrowthKeepsGraphs(const Bench& b) {
  internal::StableMemory memory(b.device);
  auto* value = reinterpret_cast<float*>(memory.Ensure(4));
  b.stream.Zero(value, 4);
  const Executable graph = b.stream.Capture([&] { raw::Increment(b.native, value); }).Instantiate();
  graph.Launch(b.stream);
  memory.Ensure(64 << 20);
  graph.Launch(b.stream);
  float seen = 0;
  b.stream.Read(&seen, value, 4);
  return YesOrNo(seen == 2);
}

std::string BufferIdsAreFresh(const Bench& b) {
  const auto id_of_new_buffer = [&] {
    return b.device.impl().AllocationId(DeviceBuffer(b.device, 64).data());
  };
  const std::uint64_t first = id_of_new_buffer();
  return YesOrNo(first != 0 && id_of_new_buffer() != first);
}

std::string BufferIdCost(const Bench& b) {
  const double begin = b.Now();
  for (int i = 0; i < 1000; ++i) b.device.impl().AllocationId(b.value);
  return absl::StrFormat("%.0f ns", b.Now() - begin);
}

// How the audit sees a fused linear layer, recorded twice.
std::string LibraryNodes(const Bench& b) {
  Parameters parameters(b.device);
  const Linear layer(parameters, "layer", 784, 256);
  std::string answer;
  Step step(b.stream, [&](StepContext& c) { layer(c.Input("x"), Fused::kRelu); },
            {.print = [&](std::string_view line) { (answer += line) += "; "; }});
  const std::vector<float> x(128 * 784);
  for (int i = 0; i < 3; ++i) step.Run({{"x", HostArray(x.data(), {128, 784})}});
  for (const internal::Node& node : step.graph()->impl().Nodes()) {
    absl::StrAppendFormat(&answer, "%s (library: %s, readable: %s) ", node.name,
                          YesOrNo(node.library), YesOrNo(node.readable));
  }
  return answer;
}

std::string LaunchQueueDepth(const Bench& b) {
  Step blocker(b.stream, [&](StepContext& /*c*/) { Spin(b.device, 200'000); });
  raw::Increment(b.native, b.value);
  blocker.Run();
  for (int launches = 0; launches < 5000; ++launches) {
    const double begin = b.Now();
    raw::Increment(b.native, b.value);
    if (b.Now() - begin > 20'000) return std::to_string(launches);
  }
  return "5000 or more";
}

std::string ClockAlignment(const Bench& b) {
  Step step(b.stream, [&](StepContext& /*c*/) { Spin(b.device, 100); });
  for (int i = 0; i < 50; ++i) {
    step.Run();
    step.Drain();
  }
  const Ledger& ledger = step.ledger();
  const Timings& timings = ledger.keys().front().graph;
  return absl::StrFormat("execute %.1f µs, queue %.1f ± %.1f µs",
                         timings.us[Phase::kExecute].median(), timings.us[Phase::kQueue].median(),
                         ledger.totals().queue_uncertainty_us);
}

std::string EventsAcrossStreams(const Bench& b) {
  const Stream other = b.device.NewStream();
  Event first(b.device, Event::Kind::kTiming);
  Event second(b.device, Event::Kind::kTiming);
  b.stream.Record(first);
  other.Wait(first);
  other.Record(second);
  second.Synchronize();
  return YesOrNo(second.MicrosecondsSince(first) >= 0);
}

bool Holds(const Probe& probe) {
  std::string answer;
  try {
    const auto* bench = new Bench;  // A probe may leave CUDA in no state to clean up.
    answer = probe.ask(*bench);
  } catch (const Error& error) {
    absl::PrintF("ERROR     %s: %s\n", probe.question, error.what());
    return false;
  }
  const bool holds = probe.assumed.empty() || probe.assumed == answer;
  absl::PrintF("%-9s %s: %s\n",
               probe.assumed.empty() ? "recorded" : (holds ? "confirmed" : "WRONG"), probe.question,
               answer);
  return holds;
}

}  // namespace
}  // namespace stepgraph

// With an argument, only the probes whose questions contain it run.
int main(int argc, char** argv) {
  using namespace stepgraph;
  const std::string wanted = argc > 1 ? argv[1] : "";
  std::vector<Probe> probes = {
      {"the device", "", [](const Bench& b) { return b.device.info().name; }},
      {"the guard catches a legacy launch beside a non-blocking capture", "yes",
       GuardCatchesLegacyLaunch},
      {"growing the arena leaves graphs valid", "yes", GrowthKeepsGraphs},
      {"both streams work after a capture that left one unjoined", "yes", UnjoinedStreamsRecover},
      {"a branching graph's nodes come in the same order each time", "yes", BranchesKeepTheirOrder},
      {"a buffer's id is never reused", "yes", BufferIdsAreFresh},
      {"memory from cudaMallocAsync can be told from other", "yes", PoolsAreRecognized},
      {"a thread without a context can unmap memory", "yes", AFreshThreadCanFree},
      {"ordered events on two streams can be timed", "yes", EventsAcrossStreams},
      {"the audit says of an unchanged cuBLAS call", "nothing", OwnCublasCall},
      {"asking for a buffer's id takes", "", BufferIdCost},
      {"a fused linear layer's nodes", "", LibraryNodes},
      {"launches before the queue blocks", "", LaunchQueueDepth},
      {"a 100 µs spin on an idle device", "", ClockAlignment}};
  for (const auto& more : {CallsDuringAStep(), CallsDuringCapture(), ProbesOfReplays()}) {
    probes.insert(probes.end(), more.begin(), more.end());
  }
  bool all_hold = true;
  for (const Probe& probe : probes) {
    if (wanted == "--help") absl::PrintF("%s\n", probe.question);
    if (probe.question.find(wanted) == std::string::npos) continue;
    std::fflush(stdout);
    const pid_t child = fork();  // This process never uses CUDA, so its children can.
    if (child == 0) {
      alarm(10);
      const bool holds = Holds(probe);
      std::fflush(stdout);
      _exit(holds ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    if (WIFSIGNALED(status)) absl::PrintF("SIGNAL %-2d %s\n", WTERMSIG(status), probe.question);
    all_hold = all_hold && status == 0;
  }
  return all_hold ? 0 : 1;
}
