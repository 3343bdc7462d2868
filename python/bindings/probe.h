#pragma once

#include <cstdint>
#include <utility>

#include "bindings.h"

// What a Watch compares: one fact about a Python object, and the value that it once had.
namespace stepgraph::python {

// Numbers and texts are compared by value, since a loop may assign an equal one on every step.
inline bool Same(PyObject* was, PyObject* now) {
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

inline nb::object Checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// Null if the dict has no such entry.
inline nb::object Find(nb::handle dict, nb::handle key) {
  PyObject* const value = PyDict_GetItemWithError(dict.ptr(), key.ptr());
  if (value == nullptr && PyErr_Occurred() != nullptr) throw nb::python_error();
  return nb::borrow(value);
}

// A tuple of a list's items, or of a dict's keys and values in turn.
inline nb::object ContentsOf(nb::handle container) {
  if (!PyDict_Check(container.ptr())) return Checked(PyList_AsTuple(container.ptr()));
  nb::list contents;
  for (const auto [key, value] : nb::borrow<nb::dict>(container)) {
    contents.append(key);
    contents.append(value);
  }
  return Checked(PyList_AsTuple(contents.ptr()));
}

// What a descriptor in C gives, such as that of a slot. Null if that is empty.
inline nb::object FieldOf(nb::handle owner, nb::handle descriptor) {
  PyObject* const value =
      Py_TYPE(descriptor.ptr())->tp_descr_get(descriptor.ptr(), owner.ptr(), owner.type().ptr());
  if (value != nullptr || PyErr_ExceptionMatches(PyExc_AttributeError) == 0) return Checked(value);
  PyErr_Clear();
  return {};
}

// One thing about a holder, with the value that it had when it was added.
struct Probe {
  enum class Kind : std::uint8_t { kItem, kSize, kContents, kCell, kField, kCall };

  Probe(Kind kind, nb::object holder, nb::object key, int label)
      : kind(kind), label(label), holder(std::move(holder)), key(std::move(key)), value(Read()) {}

  nb::object Read() const {
    switch (kind) {
      case Kind::kItem:
        return Find(holder, key);
      case Kind::kCell:
        return nb::borrow(PyCell_GET(holder.ptr()));
      case Kind::kSize:
        return nb::int_(PyDict_Check(holder.ptr()) ? PyDict_GET_SIZE(holder.ptr())
                                                   : static_cast<Py_ssize_t>(nb::len(holder)));
      case Kind::kContents:
        return ContentsOf(holder);
      case Kind::kField:
        return FieldOf(holder, key);
      case Kind::kCall:
        break;
    }
    return Checked(PyObject_CallNoArgs(holder.ptr()));
  }

  bool ChangesWithDict() const { return kind <= Kind::kContents && PyDict_Check(holder.ptr()); }

  bool Holds() const {
    if (kind != Kind::kContents || !PyList_Check(holder.ptr()))
      return Same(value.ptr(), Read().ptr());
    const Py_ssize_t size = PyTuple_GET_SIZE(value.ptr());
    bool same = PyList_GET_SIZE(holder.ptr()) == size;
    for (Py_ssize_t i = 0; same && i < size; ++i)
      same = Same(PyTuple_GET_ITEM(value.ptr(), i), PyList_GET_ITEM(holder.ptr(), i));
    return same;
  }

  Kind kind;
  int label;
  nb::object holder;
  nb::object key;
  nb::object value;
};

// A method in C that takes no arguments and returns an address. There is one for each parameter,
// so it is called directly, and its result is compared as a number.
struct Address {
  Address(nb::object bound, int label) : method(std::move(bound)), label(label), value(Read()) {}

  void* Read() const {
    PyObject* const function = method.ptr();
    const bool direct =
        PyCFunction_Check(function) && PyCFunction_GET_FLAGS(function) == METH_NOARGS;
    const nb::object address =
        Checked(direct ? PyCFunction_GET_FUNCTION(function)(PyCFunction_GET_SELF(function), nullptr)
                       : PyObject_CallNoArgs(function));
    return PyLong_AsVoidPtr(address.ptr());
  }

  nb::object method;
  int label;
  void* value;
};

}  // namespace stepgraph::python
