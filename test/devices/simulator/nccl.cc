// NCCL's all-reduce between simulated devices, over MPI. Where real NCCL would hang or mix up its
// messages, this ends the process and says why.

#include <mpi.h>
#include <nccl.h>

#include <array>
#include <cstring>
#include <memory>

#include "cuda_sim/rules/launch.h"
#include "cuda_sim/rules/machine.h"
#include "cuda_sim/rules/memory.h"

// NOLINTNEXTLINE(readability-identifier-naming): NCCL's name for it.
struct ncclComm {
  MPI_Comm ranks{};
  long executed = 0;
  std::shared_ptr<int> held_by_graphs = std::make_shared<int>();
};

using namespace cuda_sim;

namespace {

constexpr std::string_view kId = "the id of rank 0";

ncclResult_t NcclCall(std::string_view function, const auto& body) {
  return DriverCall(function, body) == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

// `origin` is how many collectives had run when this one was captured; -1 if it was not.
void Sum(ncclComm& comm, float* values, std::size_t count, long origin) {
  const auto size = static_cast<long>(count);
  // The maximum of x and of -x over the ranks shows whether all have the same x.
  std::array most = {origin, -origin, size, -size};
  MPI_Allreduce(MPI_IN_PLACE, most.data(), most.size(), MPI_LONG, MPI_MAX, comm.ranks);
  if (most[0] != -most[1]) Die("ranks ran a collective that they had not captured together");
  if (most[2] != -most[3]) Die("ranks ran collectives of different sizes");
  if (!TheMemory().Covers(values, count * sizeof(float))) Die("a collective overran its buffer");
  std::vector<float> copy(values, values + count);
  MPI_Allreduce(copy.data(), values, static_cast<int>(count), MPI_FLOAT, MPI_SUM, comm.ranks);
  ++comm.executed;
}

}  // namespace

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return NcclCall(__func__, [&] { kId.copy(id->internal, kId.size()); });
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int count, ncclUniqueId id, int rank) {
  return NcclCall(__func__, [&] {
    UnsafeCall();
    int real_rank = 0;
    int real_count = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &real_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &real_count);
    Expect(id.internal == kId && rank == real_rank && count == real_count);
    *comm = NewHandle<ncclComm>();
    MPI_Comm_dup(MPI_COMM_WORLD, &(*comm)->ranks);
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return NcclCall(__func__, [&] {
    UnsafeCall();
    if (Use(comm).held_by_graphs.use_count() > 1)
      Die("a communicator was destroyed before its graphs");
    MPI_Comm_free(&comm->ranks);
    DeleteHandle(comm);
  });
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t handle) {
  return NcclCall(__func__, [&] {
    Expect(from == to && type == ncclFloat32 && op == ncclSum);
    CUstream_st& stream = Resolve(handle);
    const long origin = stream.capture ? Use(comm).executed : -1;
    if (stream.capture) {
      // Real NCCL records a callback for its proxy thread, whose data differs in each capture.
      static std::uintptr_t plans = 0;
      Submit(stream, {[] { return 0.0; },
                      cudaHostNodeParams{[](void*) {}, reinterpret_cast<void*>(++plans)}});
      stream.capture->graph->urgent = true;
    }
    SubmitLibraryKernel(stream, "ncclDevKernel_AllReduce", {to}, [=, held = comm->held_by_graphs] {
      Sum(*comm, static_cast<float*>(to), count, origin);
    });
    if (!stream.capture) Execute({stream.queue.back()});
  });
}

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "unhandled cuda error"; }
const char* ncclGetLastError(ncclComm_t /*comm*/) { return "from the simulator"; }
