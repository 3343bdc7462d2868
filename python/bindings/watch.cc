#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "bindings.h"
#include "dict_version.h"
#include "probe.h"

namespace stepgraph::python {
namespace {

// The probes of one dict, which need not be read while its version stays the same.
struct DictProbes {
  explicit DictProbes(nb::handle dict) : version(dict) {}

  DictVersion version;
  std::vector<Probe> probes;
};

// Kept apart from the probes, so that the usual check reads little memory.
struct HeldAt {
  const std::uint64_t* now;
  std::uint64_t then;  // The latest version at which all of the dict's probes held.
  DictProbes* dict;
};

struct ClassOf {
  nb::object instance;
  nb::object type;
  int label;
};

// Whether a module is training, as of a version of its attributes.
struct ModuleMode {
  explicit ModuleMode(nb::dict dict) : attributes(std::move(dict)), version(attributes) {}

  nb::dict attributes;
  DictVersion version;
  std::optional<std::uint64_t> read_at;
  bool training = false;
};

// Reads an attribute through its C getter, which spares looking that up for each of many objects.
class Getter {
 public:
  explicit Getter(const char* name) : name_(nb::steal(PyUnicode_InternFromString(name))) {}

  PyObject* operator()(PyObject* object) {
    if (Py_TYPE(object) != type_) Learn(Py_TYPE(object));
    return getter_ != nullptr ? getter_->get(object, getter_->closure)
                              : PyObject_GetAttr(object, name_.ptr());
  }

 private:
  void Learn(PyTypeObject* type) {
    const nb::object found = nb::getattr(reinterpret_cast<PyObject*>(type), name_);
    type_ = type;
    getter_ = Py_TYPE(found.ptr()) == &PyGetSetDescr_Type
                  ? reinterpret_cast<PyGetSetDescrObject*>(found.ptr())->d_getset
                  : nullptr;
  }

  nb::object name_;
  PyTypeObject* type_ = nullptr;  // The watch keeps an object of this type alive.
  const PyGetSetDef* getter_ = nullptr;
};

// Notices, in nanoseconds an entry, that Python objects are no longer as they were. Python itself
// would take longer over a large model than a replay does.
class Watch {
 public:
  Watch() = default;
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  void AddItem(const nb::dict& dict, const nb::object& key, int label) {
    Add({Probe::Kind::kItem, dict, key, label});
  }
  void AddField(const nb::object& owner, const nb::object& descriptor, int label) {
    if (Py_TYPE(descriptor.ptr())->tp_descr_get == nullptr) throw nb::type_error("no descriptor");
    Add({Probe::Kind::kField, owner, descriptor, label});
  }
  template <Probe::Kind kKind>
  void AddWhole(const nb::object& holder, int label) {
    Add({kKind, holder, {}, label});
  }

  void AddClass(const nb::object& instance, int label) {
    classes_.push_back({instance, nb::borrow(instance.type()), label});
  }
  void AddAddress(const nb::object& method, int label) { addresses_.emplace_back(method, label); }

  // The labels of all that has changed.
  nb::list Changes() {
    nb::list labels;
    const auto all_hold = [&](const std::vector<Probe>& probes) {
      const std::size_t before = labels.size();
      for (const Probe& probe : probes) {
        if (!probe.Holds()) labels.append(probe.label);
      }
      return labels.size() == before;
    };
    // In the order of their addresses, a model's thousands of dicts are quicker to go through.
    if (!std::exchange(sorted_, true)) std::ranges::sort(versions_, {}, &HeldAt::now);
    const auto moved_on = [](const HeldAt& held) { return *held.now != held.then; };
    for (HeldAt& held : versions_ | std::views::filter(moved_on)) {
      const std::uint64_t version = *held.now;
      if (all_hold(held.dict->probes)) held.then = version;
    }
    all_hold(others_);
    for (const auto& [instance, type, label] : classes_) {
      if (!instance.type().is(type)) labels.append(label);
    }
    for (const Address& address : addresses_) {
      if (address.Read() != address.value) labels.append(address.label);
    }
    return labels;
  }

  // Takes the present values as those to compare with from now on. Classes and addresses stay.
  void Accept() {
    for (const HeldAt& held : versions_) {
      if (*held.now == held.then) continue;
      for (Probe& probe : held.dict->probes) probe.value = probe.Read();
    }
    for (Probe& probe : others_) probe.value = probe.Read();
  }

  void AddModule(const nb::dict& attributes) { modules_.emplace_back(attributes); }
  // `buffer` is a list whose one element is where the parameter's gradient belongs.
  void AddParameter(const nb::object& parameter, const nb::list& buffer) {
    parameters_.emplace_back(parameter, buffer);
  }

  // A byte for each parameter, with 1 if it requires a gradient, 2 if it has one, and 4 if that is
  // not in its buffer; then one for each module, with 1 if it is training. While they stay the same
  // it returns the same object, which is quick to hash and to compare.
  nb::bytes Flags() { return Read(/*with_gradients=*/true, flags_); }
  // The same without the bits of gradients.
  nb::bytes Modes() { return Read(/*with_gradients=*/false, modes_); }

  // All that it refers to. The garbage collector must know, as a model may hold its own step.
  std::vector<nb::handle> Held() const {
    std::vector<nb::handle> held;
    const auto hold = [&](const std::vector<Probe>& probes) {
      for (const Probe& probe : probes)
        held.insert(held.end(), {probe.holder, probe.key, probe.value});
    };
    for (const DictProbes& dict : dicts_) hold(dict.probes);
    hold(others_);
    for (const auto& [instance, type, label] : classes_) held.insert(held.end(), {instance, type});
    for (const Address& address : addresses_) held.push_back(address.method);
    for (const ModuleMode& mode : modules_) held.push_back(mode.attributes);
    for (const auto& [parameter, buffer] : parameters_)
      held.insert(held.end(), {parameter, buffer});
    return held;
  }

 private:
  nb::bytes Read(bool with_gradients, nb::bytes& latest) {
    scratch_.resize(parameters_.size() + modules_.size());
    char* next = scratch_.data();
    for (const auto& [parameter, buffer] : parameters_) {
      int flags = Checked(requires_grad_(parameter.ptr())).is(Py_True) ? 1 : 0;
      const nb::object gradient = with_gradients ? Checked(grad_(parameter.ptr())) : nb::none();
      if (!gradient.is_none()) flags += gradient.is(PyList_GET_ITEM(buffer.ptr(), 0)) ? 2 : 6;
      *next++ = static_cast<char>(flags);
    }
    for (ModuleMode& mode : modules_) {
      if (std::exchange(mode.read_at, mode.version.now()) != mode.version.now())
        mode.training = Find(mode.attributes, nb::str("training")).is(Py_True);
      *next++ = static_cast<char>(mode.training);
    }
    if (scratch_ != std::string_view(latest.c_str(), latest.size())) {
      latest = nb::bytes(scratch_.data(), scratch_.size());
    }
    return latest;
  }

  void Add(Probe probe) {
    if (!probe.ChangesWithDict()) {
      others_.push_back(std::move(probe));
      return;
    }
    DictProbes*& dict = by_dict_[probe.holder.ptr()];
    if (dict == nullptr) {
      dict = &dicts_.emplace_back(probe.holder);
      versions_.push_back({&dict->version.now(), dict->version.now(), dict});
      sorted_ = false;
    }
    dict->probes.push_back(std::move(probe));
  }

  std::deque<DictProbes> dicts_;
  std::vector<HeldAt> versions_;  // One for each of dicts_.
  bool sorted_ = true;
  std::unordered_map<PyObject*, DictProbes*> by_dict_;
  std::vector<Probe> others_;
  std::vector<ClassOf> classes_;
  std::vector<Address> addresses_;
  std::deque<ModuleMode> modules_;
  std::vector<std::pair<nb::object, nb::list>> parameters_;
  Getter requires_grad_{"requires_grad"};
  Getter grad_{"grad"};
  std::string scratch_;
  nb::bytes flags_{""};
  nb::bytes modes_{""};
};

int Traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  for (const nb::handle held : nb::inst_ptr<Watch>(self)->Held()) Py_VISIT(held.ptr());
  return 0;
}

}  // namespace

void BindWatch(nb::module_& module) {
  // It needs no tp_clear, since any cycle also runs through a dict, which the collector can clear.
  static const std::array<PyType_Slot, 2> kSlots = {
      {{Py_tp_traverse, reinterpret_cast<void*>(Traverse)}, {0, nullptr}}};
  nb::class_<Watch>(module, "Watch", nb::type_slots(kSlots.data()))
      .def(nb::init<>())
      .def("add_item", &Watch::AddItem)
      .def("add_field", &Watch::AddField)
      .def("add_class", &Watch::AddClass)
      .def("add_cell", &Watch::AddWhole<Probe::Kind::kCell>)
      .def("add_size", &Watch::AddWhole<Probe::Kind::kSize>)
      .def("add_contents", &Watch::AddWhole<Probe::Kind::kContents>)
      .def("add_call", &Watch::AddWhole<Probe::Kind::kCall>)
      .def("add_address", &Watch::AddAddress)
      .def("changes", &Watch::Changes)
      .def("accept", &Watch::Accept)
      .def("add_module", &Watch::AddModule)
      .def("add_parameter", &Watch::AddParameter)
      .def("flags", &Watch::Flags)
      .def("modes", &Watch::Modes);
}

}  // namespace stepgraph::python
