#include "interpreter.hpp"

#include <atomic>
#include <chrono>
#include <ranvier/error.hpp>
#include <string>
#include <thread>
#include <utility>

namespace ranvier::python {
namespace {

std::atomic<bool> closed{false};
std::atomic<int> visitors{0};

/// While one is admitted, the interpreter does not go on to exit.
class Visit {
 public:
  Visit() noexcept {
    ++visitors;
    admitted_ = !closed;
  }
  ~Visit() { --visitors; }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  bool admitted() const noexcept { return admitted_; }

 private:
  bool admitted_;
};

/// A reference that was dropped without the GIL. The list has no lock, which a fork could leave held.
struct Orphan {
  PyObject* object;
  Orphan* next;
};
std::atomic<Orphan*> orphans{nullptr};

/// An orphan may hold the last reference to a stream, whose end waits for work that may in turn wait for this thread.
thread_local bool called_by_library = false;

int release_orphans(void* /*unused*/) {
  for (Orphan* next = orphans.exchange(nullptr); next != nullptr;) {
    const std::unique_ptr<Orphan> orphan(std::exchange(next, next->next));
    Py_DECREF(orphan->object);
  }
  return 0;
}

void drop(PyObject* object) noexcept {
  if (closed) return;
  if (PyGILState_Check() != 0) {
    Py_DECREF(object);
    return;
  }
  const Visit visit;
  auto* orphan = visit.admitted() ? new (std::nothrow) Orphan{object, nullptr} : nullptr;
  if (orphan == nullptr) return;
  Orphan* first = orphans.load();
  do {
    orphan->next = first;
  } while (!orphans.compare_exchange_weak(first, orphan));
  if (first == nullptr) Py_AddPendingCall(release_orphans, nullptr);
}

/// A Python exception on its way through the library. Unlike nanobind's, it never needs the GIL.
class Raised : public std::runtime_error {
 public:
  explicit Raised(const nb::python_error& error) : std::runtime_error(error.what()), value_(share(error.value())) {}
  void raise() const { PyErr_SetObject(nb::handle(value_.get()).type().ptr(), value_.get()); }

 private:
  std::shared_ptr<PyObject> value_;
};

PyObject* unsupported_error = nullptr;
PyObject* cancelled_error = nullptr;

PyObject* exception_for(ErrorCode code) {
  if (code == ErrorCode::invalid_type) return PyExc_TypeError;
  if (code == ErrorCode::out_of_memory) return PyExc_MemoryError;
  if (code == ErrorCode::unsupported) return unsupported_error;
  if (code == ErrorCode::cancelled) return cancelled_error;
  return code == ErrorCode::internal ? PyExc_RuntimeError : PyExc_ValueError;
}

}  // namespace

WithoutGil::~WithoutGil() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // An exiting interpreter ends a daemon thread by unwinding it, which would abort the process from here.
    while (true) std::this_thread::sleep_for(std::chrono::hours(1));
  }
  if (orphans.load(std::memory_order_relaxed) != nullptr && !called_by_library) release_orphans(nullptr);
}

std::shared_ptr<PyObject> share(nb::handle object) { return {object.inc_ref().ptr(), drop}; }

bool call_python(const std::function<void()>& body) {
  const Visit visit;
  if (!visit.admitted()) return false;
  struct Entry {
    PyGILState_STATE state = PyGILState_Ensure();
    bool nested = std::exchange(called_by_library, true);
    ~Entry() {
      called_by_library = nested;
      PyGILState_Release(state);
    }
  } const entry;
  try {
    body();
  } catch (const nb::python_error& error) {
    throw Raised(error);
  }
  return true;
}

void call_or_throw(std::string_view caller, const std::function<void()>& body) {
  if (call_python(body)) return;
  throw Error(ErrorCode::internal, std::string(caller) + ": a Python function cannot run while the interpreter exits");
}

void close_interpreter() {
  closed = true;
  const WithoutGil released;
  while (visitors > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void translate_errors() {
  const nb::object errors = nb::module_::import_("ranvier._errors");
  unsupported_error = nb::getattr(errors, "UnsupportedError").release().ptr();
  cancelled_error = nb::getattr(errors, "CancelledError").release().ptr();
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*unused*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Raised& raised) {
      raised.raise();
    } catch (const Error& error) {
      // Unlike PyErr_SetString, this bears a path that is not UTF-8.
      PyErr_Format(exception_for(error.code()), "%s", error.what());
    }
  });
}

}  // namespace ranvier::python
