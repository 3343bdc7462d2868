#include <nanobind/stl/string.h>

#include "cache.h"
#include "stepgraph/engine/cpu.h"

namespace stepgraph::python {
namespace {

// A torch.cuda.Event. The methods that every step calls are looked up once.
struct TorchEvent final : internal::EventImpl {
  explicit TorchEvent(const nb::object& event) : event(event) {}

  bool Done() override { return nb::cast<bool>(query()); }
  void Synchronize() override { event.attr("synchronize")(); }
  double MicrosecondsSince(EventImpl& start) override {
    return 1e3 * nb::cast<double>(static_cast<TorchEvent&>(start).elapsed_time(event));
  }

  nb::object event;
  nb::object record = event.attr("record");
  nb::object query = event.attr("query");
  nb::object elapsed_time = event.attr("elapsed_time");
};

class PythonTimeline final : public internal::Timeline {
 public:
  explicit PythonTimeline(nb::object gpu) : Timeline(cpu::Open().impl()), gpu_(std::move(gpu)) {}

  std::unique_ptr<internal::EventImpl> NewEvent(bool /*timing*/) override {
    return gpu_.is_none() ? nullptr : std::make_unique<TorchEvent>(gpu_.attr("new_event")());
  }
  void Record(internal::EventImpl& event) override {
    static_cast<TorchEvent&>(event).record(gpu_.attr(stream_name_));
  }
  void SetProfiling(bool on) override {
    if (!gpu_.is_none()) gpu_.attr("set_profiling")(on);
  }

 private:
  nb::object gpu_;
  nb::object stream_name_ = nb::steal(PyUnicode_InternFromString("stream"));
};

}  // namespace

std::unique_ptr<internal::Timeline> MakeTimeline(const nb::object& gpu) {
  return std::make_unique<PythonTimeline>(gpu);
}

DeviceInfo DeviceOf(const nb::object& gpu) {
  if (gpu.is_none()) return {.name = "the host's clock (" + cpu::Open().info().name + ")"};
  return {.backend = Backend::kCuda,
          .name = nb::cast<std::string>(gpu.attr("name")),
          .compute_capability = nb::cast<int>(gpu.attr("compute_capability")),
          .runtime_version = nb::cast<int>(gpu.attr("cuda_version"))};
}

}  // namespace stepgraph::python
