#include <array>
#include <string>
#include <vector>

#include "bindings.h"

namespace stepgraph::python {
namespace {

// Numbers and texts are compared by value, since a loop may assign an equal one on every step.
bool Same(PyObject* was, PyObject* now) {
  if (was == now) return true;
  if (now == nullptr || was == nullptr || Py_TYPE(was) != Py_TYPE(now)) return false;
  if (PyTuple_CheckExact(was) && PyTuple_GET_SIZE(was) == PyTuple_GET_SIZE(now)) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(was); ++i) {
      if (!Same(PyTuple_GET_ITEM(was, i), PyTuple_GET_ITEM(now, i))) return false;
    }
    return true;
  }
  const bool plain = PyFloat_CheckExact(was) || PyLong_CheckExact(was) || PyUnicode_CheckExact(was);
  return plain && PyObject_RichCompareBool(was, now, Py_EQ) == 1;
}

// One entry of a dict. Going to where it was last seen is faster than looking it up.
class Item {
 public:
  Item(nb::dict dict, nb::object key) : dict_(std::move(dict)), key_(std::move(key)) { Find(); }

  // Borrowed; null if the entry is gone.
  PyObject* Get() {
    Py_ssize_t next = position_;
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    return PyDict_Next(dict_.ptr(), &next, &key, &value) != 0 && key == key_.ptr() ? value : Find();
  }

  std::array<nb::handle, 2> held() const { return {dict_, key_}; }

 private:
  PyObject* Find() {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t next = position_ = 0; PyDict_Next(dict_.ptr(), &next, &key, &value) != 0;
         position_ = next) {
      if (key == key_.ptr() || Same(key, key_.ptr())) {
        key_ = nb::borrow(key);
        return value;
      }
    }
    return nullptr;
  }

  nb::dict dict_;
  nb::object key_;
  Py_ssize_t position_ = 0;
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
  void AddItem(const nb::dict& dict, const nb::object& key, int label) {
    Item item(dict, key);
    nb::object value = nb::borrow(item.Get());
    items_.push_back({std::move(item), std::move(value), label});
  }
  void AddCell(const nb::object& cell, int label) {
    cells_.push_back({cell, nb::steal(PyCell_Get(cell.ptr())), label});
  }
  void AddSize(const nb::object& container, int label) {
    sizes_.push_back({container, nb::len(container), label});
  }
  void AddCall(const nb::object& function, int label) {
    calls_.push_back({function, function(), label});
  }

  // The labels of all that has changed.
  nb::list Changes() {
    nb::list labels;
    for (auto& [item, value, label] : items_) {
      if (!Same(value.ptr(), item.Get())) labels.append(label);
    }
    for (const auto& [cell, value, label] : cells_) {
      if (!Same(value.ptr(), PyCell_GET(cell.ptr()))) labels.append(label);
    }
    for (const auto& [container, size, label] : sizes_) {
      const Py_ssize_t now = PyDict_Check(container.ptr()) ? PyDict_GET_SIZE(container.ptr())
                                                           : PyObject_Size(container.ptr());
      if (now != static_cast<Py_ssize_t>(size)) labels.append(label);
    }
    for (const auto& [function, value, label] : calls_) {
      if (!Same(value.ptr(), Checked(PyObject_CallNoArgs(function.ptr())).ptr()))
        labels.append(label);
    }
    return labels;
  }

  void AddModule(const nb::dict& attributes) {
    modules_.emplace_back(attributes, nb::str("training"));
  }
  // `buffer` is a list whose one element is where the parameter's gradient belongs.
  void AddParameter(const nb::object& parameter, const nb::list& buffer) {
    parameters_.emplace_back(parameter, buffer);
  }

  // A byte for each parameter, with 1 if it requires a gradient, 2 if it has one, and 4 if that is
  // not in its buffer; then one for each module, with 1 if it is training.
  nb::bytes Flags() {
    flags_.clear();
    for (const auto& [parameter, buffer] : parameters_) {
      int flags = Checked(requires_grad_(parameter.ptr())).is(Py_True) ? 1 : 0;
      const nb::object gradient = Checked(grad_(parameter.ptr()));
      if (!gradient.is_none()) flags += gradient.is(PyList_GET_ITEM(buffer.ptr(), 0)) ? 2 : 6;
      flags_ += static_cast<char>(flags);
    }
    for (Item& training : modules_) flags_ += static_cast<char>(training.Get() == Py_True);
    return nb::bytes(flags_.data(), flags_.size());
  }

  // All that it refers to. The garbage collector must know, as a model may hold its own step.
  std::vector<nb::handle> Held() const {
    std::vector<nb::handle> held;
    for (const auto& [item, value, label] : items_)
      held.insert(held.end(), {item.held()[0], item.held()[1], value});
    for (const auto& [cell, value, label] : cells_) held.insert(held.end(), {cell, value});
    for (const auto& [container, size, label] : sizes_) held.push_back(container);
    for (const auto& [function, value, label] : calls_) held.insert(held.end(), {function, value});
    for (const Item& item : modules_) held.insert(held.end(), {item.held()[0], item.held()[1]});
    for (const auto& [parameter, buffer] : parameters_)
      held.insert(held.end(), {parameter, buffer});
    return held;
  }

 private:
  template <typename Source, typename Value>
  struct Watched {
    Source source;
    Value value;
    int label;
  };

  static nb::object Checked(PyObject* result) {
    if (result == nullptr) throw nb::python_error();
    return nb::steal(result);
  }

  std::vector<Watched<Item, nb::object>> items_;
  std::vector<Watched<nb::object, nb::object>> cells_;
  std::vector<Watched<nb::object, std::size_t>> sizes_;
  std::vector<Watched<nb::object, nb::object>> calls_;
  std::vector<Item> modules_;
  std::vector<std::pair<nb::object, nb::list>> parameters_;
  std::string flags_;
  Getter requires_grad_{"requires_grad"};
  Getter grad_{"grad"};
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
      .def("add_cell", &Watch::AddCell)
      .def("add_size", &Watch::AddSize)
      .def("add_call", &Watch::AddCall)
      .def("changes", &Watch::Changes)
      .def("add_module", &Watch::AddModule)
      .def("add_parameter", &Watch::AddParameter)
      .def("flags", &Watch::Flags);
}

}  // namespace stepgraph::python
