// The rules by which the library's threads and Python's meet.
//
// Whatever may run work or wait does so without the GIL. A thread without the GIL never takes it merely to drop a
// reference: it leaves that to a Python thread. Only the user's own functions take it, and none starts once the
// interpreter is exiting.
#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <memory>
#include <string_view>

namespace ranvier::python {

namespace nb = nanobind;

/// Releases the GIL for as long as it lives.
class WithoutGil {
 public:
  WithoutGil() noexcept : state_(PyEval_SaveThread()) {}
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

template <class Work>
auto without_gil(const Work& work) {
  const WithoutGil released;
  return work();
}

/// A reference to `object` that any thread may copy and drop at any time.
std::shared_ptr<PyObject> share(nb::handle object);

/// Runs `body` with the GIL, from any thread. An exception that it raises is raised again wherever the library's
/// caller meets it. Returns false, without running it, if the interpreter is exiting.
bool call_python(const std::function<void()>& body);
/// The same, where that is an error of `caller`.
void call_or_throw(std::string_view caller, const std::function<void()>& body);

/// Waits for the calls of `call_python` that are under way, and refuses any more.
void close_interpreter();

/// Makes the library's errors ValueError, TypeError, MemoryError and those of ranvier/_errors.py.
void translate_errors();

}  // namespace ranvier::python
