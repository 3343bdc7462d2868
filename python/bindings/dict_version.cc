#include "dict_version.h"

#include <unordered_map>

namespace stepgraph::python {

#if PY_VERSION_HEX < 0x030C0000

DictVersion::DictVersion(nb::handle dict)
    : dict_(dict), number_(&reinterpret_cast<PyDictObject*>(dict_.ptr())->ma_version_tag) {}

DictVersion::~DictVersion() = default;

#else

namespace {

struct Counter {
  std::uint64_t changes = 0;
  int users = 0;
};

// Never destroyed, since dicts change until the interpreter has gone. Its nodes do not move.
std::unordered_map<PyObject*, Counter>& Counters() {
  static auto* const counters = new std::unordered_map<PyObject*, Counter>();
  return *counters;
}

int CountChange(PyDict_WatchEvent /*event*/, PyObject* dict, PyObject* /*key*/,
                PyObject* /*value*/) {
  if (const auto found = Counters().find(dict); found != Counters().end()) ++found->second.changes;
  return 0;
}

// An interpreter has room for only a few watchers, so all dicts share one.
int Watcher() {
  static int id = -1;
  if (id < 0) id = PyDict_AddWatcher(CountChange);
  if (id < 0) throw nb::python_error();
  return id;
}

const std::uint64_t* StartCounting(PyObject* dict) {
  if (PyDict_Watch(Watcher(), dict) < 0) throw nb::python_error();
  Counter& counter = Counters()[dict];
  ++counter.users;
  return &counter.changes;
}

}  // namespace

DictVersion::DictVersion(nb::handle dict) : dict_(dict), number_(StartCounting(dict.ptr())) {}

// The dict stays marked as watched, since the watcher may be gone by the time that this runs.
DictVersion::~DictVersion() {
  if (--Counters()[dict_.ptr()].users == 0) Counters().erase(dict_.ptr());
}

#endif

}  // namespace stepgraph::python
