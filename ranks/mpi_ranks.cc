#include "mpi_ranks.h"

#include <mpi.h>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <optional>
#include <thread>

#include "nccl_group.h"
#include "stepgraph/engine/cpu.h"
#include "stepgraph/internal/backend.h"
#include "stepgraph/internal/ranks_impl.h"
#include "stepgraph/internal/require.h"
#include "watchdog.h"

// MPI's default handler ends the job on any error, so no call's result is checked.
namespace stepgraph::internal {
namespace {

using namespace std::chrono_literals;

constexpr int kTimedOut = 3;

bool MpiFlag(int (*query)(int*)) {
  int answer = 0;
  query(&answer);
  return answer != 0;
}

void EndAllRanks() {
  // MPI_Abort can hang too. The launcher then ends the others, with this rank's status.
  std::thread([] {
    std::this_thread::sleep_for(5s);
    std::_Exit(kTimedOut);
  }).detach();
  if (MpiFlag(MPI_Initialized) && !MpiFlag(MPI_Finalized)) MPI_Abort(MPI_COMM_WORLD, kTimedOut);
  std::_Exit(kTimedOut);
}

// MPI's own wait would spin, on a core that the CPU back end needs.
void PollUntilDone(MPI_Request& request) {
  const auto begin = std::chrono::steady_clock::now();
  int done = 0;
  for (MPI_Test(&request, &done, MPI_STATUS_IGNORE); done == 0;
       MPI_Test(&request, &done, MPI_STATUS_IGNORE)) {
    const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - begin;
    if (waited < 200us) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::clamp<std::chrono::nanoseconds>(waited / 32, 100us, 5ms));
    }
  }
}

void SumOnCpu(float* values, std::int64_t count, const MPI_Comm* ranks) {
  MPI_Request all_here{};
  MPI_Ibarrier(*ranks, &all_here);
  PollUntilDone(all_here);
  constexpr std::int64_t kMostAtOnce = 1 << 28;
  for (std::int64_t done = 0; done < count; done += kMostAtOnce) {
    MPI_Allreduce(MPI_IN_PLACE, values + done,
                  static_cast<int>(std::min(kMostAtOnce, count - done)), MPI_FLOAT, MPI_SUM,
                  *ranks);
  }
}

class MpiRanks final : public RanksImpl {
 public:
  MpiRanks(int launched, std::chrono::seconds timeout) : watchdog_(timeout, EndAllRanks) {
    const Watchdog::HostWait wait(watchdog_);
    Require(!MpiFlag(MPI_Finalized), "JoinRanks was called after MPI had ended; call it once");
    int threads = 0;
    if (started_mpi_) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threads);
    MPI_Query_thread(&threads);
    if (threads < MPI_THREAD_MULTIPLE) {
      Fail(ErrorCode::kUnavailable, "MPI must run with MPI_THREAD_MULTIPLE, and has level %d",
           threads);
    }
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &count);
    if (launched != 0 && count != launched) {
      Fail(ErrorCode::kUnavailable,
           "%d processes were started, and MPI sees %d. Use the mpirun of the MPI that stepgraph "
           "was built with, or srun --mpi=pmix",
           launched, count);
    }
    watchdog_.set_rank(rank);
    // Two communicators: the host agrees on later steps while a CPU stream sums for earlier ones.
    for (MPI_Comm* own : {&host_comm_, &stream_comm_}) {
      MPI_Comm_dup(MPI_COMM_WORLD, own);
      MPI_Comm_set_errhandler(*own, MPI_ERRORS_ARE_FATAL);
    }
    MPI_Comm machine{};
    MPI_Comm_split_type(host_comm_, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &local_rank);
    MPI_Comm_size(machine, &local_count);
    MPI_Comm_free(&machine);
  }

  ~MpiRanks() override {
    // A rank that is failing must not wait for the others. The launcher ends them when it exits.
    if (std::uncaught_exceptions() > exceptions_ || MpiFlag(MPI_Finalized)) {
      if (nccl_) nccl_->Abandon();
      return;
    }
    const Watchdog::HostWait wait(watchdog_);
    if (device_) device_->impl().SynchronizeQuietly();
    nccl_.reset();
    MPI_Comm_free(&stream_comm_);
    MPI_Comm_free(&host_comm_);
    if (started_mpi_) MPI_Finalize();
  }

  void AllReduce(const Stream& stream, float* values, std::int64_t size) override {
    Require(device_.value_or(stream.device()) == stream.device(),
            "a rank has one device, and AllReduce was called on a second");
    device_ = stream.device();
    if (device_->backend() == Backend::kCpu) {
      cpu::Launch(stream, "AllReduce", SumOnCpu, values, size, &stream_comm_);
      return;
    }
    const Watchdog::HostWait wait(watchdog_);  // NCCL connects the ranks in its first calls.
    if (!nccl_) nccl_ = NcclGroup::Create(*this, *device_);
    nccl_->AllReduce(stream, values, size);
  }

  void Supervise(const Stream& stream) override { watchdog_.Supervise(stream); }

  void Combine(std::span<std::uint64_t> values, By by) override {
    const Watchdog::HostWait wait(watchdog_);
    MPI_Request request{};
    MPI_Iallreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_UINT64_T,
                   by == By::kSum ? MPI_SUM : MPI_MAX, host_comm_, &request);
    PollUntilDone(request);
  }

  std::string Broadcast(std::string text, int from) override {
    const Watchdog::HostWait wait(watchdog_);
    int size = static_cast<int>(text.size());
    MPI_Bcast(&size, 1, MPI_INT, from, host_comm_);
    text.resize(static_cast<std::size_t>(size));
    MPI_Bcast(text.data(), size, MPI_CHAR, from, host_comm_);
    return text;
  }

  std::vector<std::string> Gather(std::string_view text) override {
    const Watchdog::HostWait wait(watchdog_);
    if (rank > 0) {
      MPI_Send(text.data(), static_cast<int>(text.size()), MPI_CHAR, 0, 0, host_comm_);
      return {};
    }
    std::vector<std::string> texts = {std::string(text)};
    for (int from = 1; from < count; ++from) {
      MPI_Status status{};
      int size = 0;
      MPI_Probe(from, 0, host_comm_, &status);
      MPI_Get_count(&status, MPI_CHAR, &size);
      std::string& theirs = texts.emplace_back(static_cast<std::size_t>(size), '\0');
      MPI_Recv(theirs.data(), size, MPI_CHAR, from, 0, host_comm_, MPI_STATUS_IGNORE);
    }
    return texts;
  }

  void AwaitFirst() override {
    std::optional<Watchdog::HostWait> wait;
    if (rank == 0) wait.emplace(watchdog_);
    MPI_Request request{};
    MPI_Ibarrier(host_comm_, &request);
    PollUntilDone(request);
  }

 private:
  Watchdog watchdog_;
  const bool started_mpi_ = !MpiFlag(MPI_Initialized);
  const int exceptions_ = std::uncaught_exceptions();
  MPI_Comm host_comm_{};
  MPI_Comm stream_comm_{};
  std::optional<Device> device_;
  std::unique_ptr<NcclGroup> nccl_;
};

}  // namespace

Ranks JoinThroughMpi(int launched, std::chrono::seconds timeout) {
  // NCCL would register a captured buffer as one allocation, and weights may span several. This is
  // set before there are threads, and only if the user has not.
  setenv("NCCL_GRAPH_REGISTER", "0", /*replace=*/0);
  return Ranks({new MpiRanks(launched, timeout), Release()});
}

}  // namespace stepgraph::internal
