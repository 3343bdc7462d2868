#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "driver.h"
#include "factories.h"
#include "owned.h"
#include "stepgraph/cuda/launch.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/internal/reservation.h"

namespace stepgraph::cuda {
namespace {

using internal::RoundUp;

// The driver puts a smaller one where it likes.
constexpr std::size_t kLeastReservation = 32 << 20;

class VirtualRange final : public internal::AddressRange {
 public:
  explicit VirtualRange(const DeviceInfo& device) {
    const CurrentDevice current(device.ordinal);
    int supported = 0;
    Check(driver_.get_attribute(&supported, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
                                device.ordinal),
          "cuDeviceGetAttribute");
    if (supported == 0) {
      Fail(ErrorCode::kUnavailable,
           "%s does not offer virtual memory management, which Step and Parameters need; "
           "GraphCache works without it",
           device.name);
    }
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties_.location.id = device.ordinal;
    Check(driver_.get_granularity(&granularity_, &properties_, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
          "cuMemGetAllocationGranularity");
    addresses_.emplace(internal::Reservation::System{
        std::max(granularity_, kLeastReservation), device.memory_bytes,
        [this](std::byte* wanted, std::size_t bytes) { return Reserve(wanted, bytes); },
        [this](std::byte* first, std::size_t bytes) { driver_.unreserve(Number(first), bytes); }});
    base_ = Number(base());
  }

  ~VirtualRange() override {
    CUdeviceptr chunk = base_;
    for (const std::size_t bytes : chunks_) {
      driver_.unmap(chunk, bytes);
      chunk += bytes;
    }
  }

  std::byte* base() const override { return addresses_->base(); }

  std::size_t Grow(std::size_t bytes) override {
    const CurrentDevice current(properties_.location.id);
    // Mapping memory queues no work, so lift the ban that a capture on this thread puts on it.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    Check(cudaThreadExchangeStreamCaptureMode(&mode), "cudaThreadExchangeStreamCaptureMode");
    const absl::Cleanup restore = [&] { Ignore(cudaThreadExchangeStreamCaptureMode(&mode)); };

    const std::size_t added = RoundUp(bytes, granularity_) - backed_;
    addresses_->Extend(backed_ + added);
    CUmemGenericAllocationHandle memory = 0;
    Check(driver_.create(&memory, added, &properties_, 0),
          absl::StrFormat("allocating %d more bytes on the GPU", added).c_str());
    const absl::Cleanup release = [&] { driver_.release(memory); };  // The mapping keeps it alive.
    Check(driver_.map(base_ + backed_, added, 0, memory, 0), "cuMemMap");
    absl::Cleanup unmap = [&] { driver_.unmap(base_ + backed_, added); };
    const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    Check(driver_.set_access(base_ + backed_, added, &access, 1), "cuMemSetAccess");
    chunks_.push_back(added);
    std::move(unmap).Cancel();
    return backed_ += added;
  }

 private:
  static CUdeviceptr Number(std::byte* address) { return reinterpret_cast<CUdeviceptr>(address); }

  std::byte* Reserve(std::byte* wanted, std::size_t bytes) const {
    CUdeviceptr first = 0;
    const CUresult result = driver_.reserve(&first, bytes, 0, Number(wanted), 0);
    // A driver with a smaller address space may refuse the wish outright.
    if (result == CUDA_ERROR_OUT_OF_MEMORY || (result != CUDA_SUCCESS && wanted != nullptr)) {
      return nullptr;
    }
    Check(result, "cuMemAddressReserve");
    return reinterpret_cast<std::byte*>(first);  // NOLINT(performance-no-int-to-ptr)
  }

  const Driver& driver_ = Driver::Get();
  CUmemAllocationProp properties_{};
  std::size_t granularity_ = 0;
  std::optional<internal::Reservation> addresses_;
  CUdeviceptr base_ = 0;
  std::size_t backed_ = 0;
  std::vector<std::size_t> chunks_;
};

}  // namespace

std::unique_ptr<internal::AddressRange> ReserveAddresses(const DeviceInfo& device) {
  return std::make_unique<VirtualRange>(device);
}

}  // namespace stepgraph::cuda
