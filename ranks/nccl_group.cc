#include "nccl_group.h"

#include <dlfcn.h>
#include <nccl.h>

#include <cstring>

#include "stepgraph/cuda/launch.h"
#include "stepgraph/internal/backend.h"
#include "stepgraph/internal/capture_gate.h"
#include "stepgraph/internal/require.h"

namespace stepgraph::internal {
namespace {

// Finds NCCL in the program, or else loads it. It is not linked, so one process needs no NCCL.
template <typename Function>
Function* Find(const char* name) {
  void* address = dlsym(RTLD_DEFAULT, name);
  if (address == nullptr) {
    void* library = dlopen("libnccl.so.2", RTLD_NOW);
    if (library != nullptr) address = dlsym(library, name);
  }
  if (address == nullptr) Fail(ErrorCode::kUnavailable, "several GPUs need NCCL: %s", dlerror());
  return reinterpret_cast<Function*>(address);
}

#define STEPGRAPH_NCCL(function) Find<decltype(function)>(#function)

void Check(ncclResult_t result, const char* what) {
  if (result == ncclSuccess) return;
  Fail(ThisThreadIsCapturing() ? ErrorCode::kCapture : ErrorCode::kDevice,
       "%s failed: %s (%s). Each rank needs a GPU of its own; NCCL_DEBUG=WARN says more", what,
       STEPGRAPH_NCCL(ncclGetErrorString)(result), STEPGRAPH_NCCL(ncclGetLastError)(nullptr));
}

class Group final : public NcclGroup {
 public:
  Group(RanksImpl& ranks, Device device) : ordinal_(device.info().ordinal) {
    if (ThisThreadIsCapturing()) {
      Fail(ErrorCode::kCapture,
           "the first AllReduce connects the GPUs, which cannot be recorded. Make one before the "
           "step");
    }
    const cuda::CurrentDevice current(ordinal_);
    ncclUniqueId id{};
    if (ranks.rank == 0) Check(STEPGRAPH_NCCL(ncclGetUniqueId)(&id), "ncclGetUniqueId");
    const std::string bytes = ranks.Broadcast({id.internal, sizeof id.internal}, 0);
    std::memcpy(id.internal, bytes.data(), sizeof id.internal);
    Check(STEPGRAPH_NCCL(ncclCommInitRank)(&communicator_, ranks.count, id, ranks.rank),
          "ncclCommInitRank");
  }

  ~Group() override {
    if (communicator_ != nullptr) destroy_(communicator_);  // It selects its own device.
  }

  void AllReduce(const Stream& stream, float* values, std::int64_t count) override {
    const cuda::CurrentDevice current(ordinal_);
    Check(all_reduce_(values, values, static_cast<std::size_t>(count), ncclFloat32, ncclSum,
                      communicator_, cuda::Native(stream)),
          "ncclAllReduce");
    if (!ThisThreadIsCapturing()) return;
    NoteLibraryCall(
        {.name = "AllReduce", .arguments = {NodeArgument::Of(values), NodeArgument::Of(count)}});
  }

  void Abandon() override { communicator_ = nullptr; }

 private:
  decltype(&ncclAllReduce) all_reduce_ = STEPGRAPH_NCCL(ncclAllReduce);
  decltype(&ncclCommDestroy) destroy_ = STEPGRAPH_NCCL(ncclCommDestroy);
  int ordinal_;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

std::unique_ptr<NcclGroup> NcclGroup::Create(RanksImpl& ranks, Device device) {
  return std::make_unique<Group>(ranks, device);
}

}  // namespace stepgraph::internal
