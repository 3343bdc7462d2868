#include <exception>
#include <string>

#include "bindings.h"
#include "stepgraph/engine/error.h"
#include "stepgraph/internal/profiling.h"

namespace {

constexpr const char* kErrorDoc =
    R"(What stepgraph raises. The message names the cause and the remedy.

>>> try:
...     stepgraph.timed("no function")
... except stepgraph.Error as error:
...     print(error)
timed needs a function, and another as `wait`
)";

void Translate(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const stepgraph::Error& error) {
    // A message may quote a file's name, which need not be UTF-8.
    const std::string text = error.what();
    const auto message =
        nanobind::steal(PyUnicode_DecodeUTF8(text.c_str(), std::ssize(text), "backslashreplace"));
    PyErr_SetObject(static_cast<PyObject*>(type), message.ptr());
  }
}

}  // namespace

NB_MODULE(_core, module) {
  namespace python = stepgraph::python;
  // A step that is still alive at exit is no leak.
  nanobind::set_leak_warnings(false);
  PyObject* const error =
      PyErr_NewExceptionWithDoc("stepgraph.Error", kErrorDoc, PyExc_RuntimeError, nullptr);
  module.attr("Error") = nanobind::handle(error);
  nanobind::register_exception_translator(Translate, error);
  module.attr("__version__") = STEPGRAPH_VERSION;
  module.def("under_profiler", &stepgraph::internal::UnderProfiler);
  // The cycle collector then never takes the object for garbage. Its reference count frees it.
  module.def("hide_from_collector", [](nanobind::handle value) {
    if (PyObject_GC_IsTracked(value.ptr()) != 0) PyObject_GC_UnTrack(value.ptr());
  });
  python::BindReports(module);
  python::BindCache(module);
  python::BindSweep(module);
  python::BindWatch(module);
}
