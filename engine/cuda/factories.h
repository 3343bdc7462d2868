#pragma once

#include <memory>

#include "owned.h"
#include "stepgraph/internal/backend.h"

// Makes the CUDA back end's objects, whose classes are private to their source files.
namespace stepgraph::cuda {

std::unique_ptr<internal::EventImpl> MakeEvent(int ordinal, bool timing);
std::unique_ptr<internal::StreamImpl> MakeStream(internal::DeviceImpl& device, bool blocking);
std::unique_ptr<internal::StreamImpl> WrapStream(internal::DeviceImpl& device, cudaStream_t stream);
std::unique_ptr<internal::GraphImpl> MakeGraph(OwnedGraph graph, int ordinal);
// As many addresses as the device has memory, from the driver's virtual memory API.
std::unique_ptr<internal::AddressRange> ReserveAddresses(const DeviceInfo& device);

}  // namespace stepgraph::cuda
