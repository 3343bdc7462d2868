#include "cache.h"

#include <absl/strings/ascii.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <cmath>

#include "stepgraph/engine/cpu.h"
#include "stepgraph/internal/require.h"
#include "stepgraph/internal/resolve_options.h"
#include "stepgraph/internal/text.h"

namespace stepgraph::python {
namespace {

using internal::Key;

struct Replayable : internal::Policy::Payload {
  explicit Replayable(nb::object graph) : graph(std::move(graph)) {}
  nb::object graph;
};

void PrintInPython(std::string_view line) {
  const std::string text = "stepgraph: " + internal::Printable(line);
  nb::print(nb::str(text.data(), text.size()), nb::handle(), PySys_GetObject("stderr"));
}

using ArrayField = std::pair<std::string, std::vector<std::int64_t>>;  // A dtype and a shape.
using KeyField = std::pair<std::string, std::variant<std::string, ArrayField>>;

void AddArray(Key& key, const std::string& name, const ArrayField& array) {
  const auto& [dtype, dims] = array;
  if (key.batch == 0 && !dims.empty()) key.batch = dims.front();
  for (int i = 0; i <= static_cast<int>(DType::kBool) && dims.size() <= Shape::kMaxRank; ++i) {
    if (Name(static_cast<DType>(i)) != dtype) continue;
    key.Add({name, ArrayView{.shape = Shape(dims), .dtype = static_cast<DType>(i)}});
    return;
  }
  std::string text = dtype + '[';
  for (const std::int64_t& size : dims)
    text += (&size == dims.data() ? "" : ", ") + std::to_string(size);
  key.AddVerbatim(name, text + ']');
}

Key MakeKey(const std::vector<KeyField>& fields) {
  Key key;
  for (const auto& [name, value] : fields) {
    if (const auto* text = std::get_if<std::string>(&value)) {
      key.AddVerbatim(name, *text);
    } else {
      AddArray(key, name, std::get<ArrayField>(value));
    }
  }
  return key;
}

// A name, a compute capability and CUDA's version.
using Gpu = std::tuple<std::string, int, int>;

DeviceInfo Describe(const std::optional<Gpu>& gpu) {
  if (!gpu) return {.name = "the host's clock (" + cpu::Open().info().name + ")"};
  const auto& [name, capability, version] = *gpu;
  return {.backend = Backend::kCuda,
          .name = name,
          .compute_capability = capability,
          .runtime_version = version};
}

}  // namespace

Cache::Cache(const DeviceInfo& device, const Options& options)
    : options_(internal::ResolveOptions(options)),
      ledger_writer_(device, options_),
      policy_(options_, internal::AuditOrder::kBeforeCapture,
              [this](CacheEvent::Kind kind, const Key& key, std::string reason) {
                ledger_writer_.Note({steps_ + 1, kind, key.ToString(), std::move(reason)});
              }) {
  origin_us_ = Now();
}

double Cache::Now() const {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::micro>(now).count() - origin_us_;
}

void Cache::Begin() {
  mark_us_ = Now();
  current_.record = {.step = steps_ + 1, .begin_us = mark_us_};
  current_.record.us[Phase::kLoop] = mark_us_ - left_us_;
}

void Cache::Mark(int phase) {
  const double now = Now();
  current_.record.us[static_cast<Phase>(phase)] += now - std::exchange(mark_us_, now);
}

std::pair<int, nb::object> Cache::Decide(const Key& key) {
  const auto [mode, entry] = policy_.Decide(key);
  entry_ = &entry;
  Open(key);
  if (mode == StepMode::kEager) current_.account->eager_reason = entry.eager_reason();
  return {static_cast<int>(mode),
          entry.graph() ? static_cast<Replayable&>(*entry.graph()).graph : nb::none()};
}

bool Cache::Open(const Key& key) {
  current_.account = ledger_writer_.Open(key);
  current_.record.key_id = current_.account->id;
  current_.record.batch = key.batch;
  Mark(static_cast<int>(Phase::kDispatch));
  return current_.account->eager_steps == 0;
}

void Cache::Launch() {
  Mark(static_cast<int>(Phase::kOther));
  current_.record.launch_us = mark_us_;
}

void Cache::End(int mode, bool starved) {
  Mark(static_cast<int>(Phase::kOther));
  left_us_ = mark_us_;
  StepRecord& record = current_.record;
  record.mode = static_cast<StepMode>(mode);
  record.starved = starved;
  record.us[Phase::kCapture] = record.us[Phase::kRecord] + record.us[Phase::kInstantiate];
  if (record.mode == StepMode::kEager && entry_ != nullptr &&
      entry_->state() == internal::KeyState::kFailed)
    ledger_writer_.CountFallback();
  flights_.push_back(std::move(current_));
  ++steps_;
}

void Cache::Finish(double idle_us, double execute_us) {
  StepRecord& record = flights_.at(0).record;
  record.us[Phase::kIdle] = idle_us;
  record.us[Phase::kExecute] = execute_us;
  clocks_.Place(record.launch_us, record.us);
  ledger_writer_.NoteQueueUncertainty(clocks_.uncertainty_us());
  Post();
}

void Cache::EndOnHost(int mode) {
  ByPhase<double>& us = current_.record.us;
  us[Phase::kQueue] = 0;
  us[Phase::kIdle] = current_.record.launch_us - left_us_;
  us[Phase::kExecute] = mark_us_ - current_.record.launch_us;
  // A first call's wait belongs to the compilation, which some frameworks do in the background.
  if (static_cast<StepMode>(mode) == StepMode::kWarmup) {
    us[Phase::kWarmup] +=
        std::exchange(us[Phase::kDispatch], 0) + std::exchange(us[Phase::kSync], 0);
  }
  End(mode, /*starved=*/false);
  Post();
}

void Cache::Post() {
  ledger_writer_.Post(*flights_.front().account, flights_.front().record);
  flights_.pop_front();
}

void Cache::Captured(nb::object graph) {
  ledger_writer_.CountCapture(*current_.account, 0);  // PyTorch does not tell a graph's nodes.
  policy_.Captured(*entry_, std::make_unique<Replayable>(std::move(graph)), 0);
}

void Cache::Failed(const std::string& message) {
  policy_.Failed(*entry_, Error(ErrorCode::kCapture, message));
  StayEager(message);
}

void Cache::PutOff(const std::string& reason) {
  policy_.PutOff(*entry_, reason);
  StayEager(reason);
}

void Cache::Warn(const std::string& message) {
  ledger_writer_.Note({steps_ + 1, CacheEvent::Kind::kWarning,
                       current_.account ? current_.account->key : "", message});
}

void Cache::Align(double before_us, double width_us) {
  clocks_.Align(before_us, width_us);
  left_us_ = Now();
}

void BindCache(nb::module_& module) {
  for (const Phase phase : kPhases)
    module.attr(absl::AsciiStrToUpper(std::string(Name(phase))).c_str()) = static_cast<int>(phase);
  for (const StepMode mode : {StepMode::kWarmup, StepMode::kCapture, StepMode::kAudit,
                              StepMode::kReplay, StepMode::kEager}) {
    module.attr(("AS_" + absl::AsciiStrToUpper(std::string(Name(mode)))).c_str()) =
        static_cast<int>(mode);
  }
  module.attr("WINDOW_RANGE") = internal::kWindowRange;
  module.attr("ALIGNMENT_TRIES") = internal::ClockAlignment::kTries;

  nb::class_<Key>(module, "Key")
      .def("__init__",
           [](Key* key, const std::vector<KeyField>& fields) { new (key) Key(MakeKey(fields)); })
      .def("__str__", &Key::ToString);

  nb::class_<Cache>(module, "Cache")
      .def(
          "__init__",
          [](Cache* cache, const std::optional<Gpu>& gpu, int in_flight, std::size_t max_graphs,
             bool fall_back) {
            new (cache) Cache(Describe(gpu), {.in_flight = in_flight,
                                              .max_graphs = max_graphs,
                                              .fall_back = fall_back,
                                              .print = PrintInPython});
          },
          nb::arg("gpu") = nb::none(), nb::arg("in_flight") = 1, nb::arg("max_graphs") = 1,
          nb::arg("fall_back") = false)
      .def("begin", &Cache::Begin)
      .def("mark", &Cache::Mark)
      .def("decide", &Cache::Decide)
      .def("open", &Cache::Open)
      .def("launch", &Cache::Launch)
      .def("end", &Cache::End)
      .def("finish", &Cache::Finish)
      .def("end_on_host", &Cache::EndOnHost)
      .def_prop_ro("is_auditing", &Cache::IsAuditing)
      .def("warmed", &Cache::Warmed)
      .def("audited", &Cache::Audited)
      .def("audit_lapsed", &Cache::AuditLapsed)
      .def("too_large", &Cache::TooLarge)
      .def("captured", &Cache::Captured)
      .def("failed", &Cache::Failed)
      .def("put_off", &Cache::PutOff)
      .def("stay_eager", &Cache::StayEager)
      .def("warn", &Cache::Warn)
      .def("clear", &Cache::Clear)
      .def("drop_graphs", &Cache::DropGraphs)
      .def("align", &Cache::Align)
      .def("now", &Cache::Now)
      .def_prop_ro("steps", &Cache::steps)
      .def_prop_ro("graphs_off",
                   [](const Cache& cache) { return cache.options().mode == Mode::kEager; })
      .def_prop_ro("has_window", [](const Cache& cache) { return cache.window() != nullptr; })
      .def("claim_window",
           [](const Cache& cache) { return cache.window()->ClaimAt(cache.steps() + 1); })
      .def("open_window", [](const Cache& cache) { cache.window()->Open(); })
      .def("window_ends", [](const Cache& cache) { return cache.window()->EndsAt(cache.steps()); })
      .def("close_window", [](const Cache& cache) { cache.window()->Close(cache.ledger()); });
}

}  // namespace stepgraph::python
