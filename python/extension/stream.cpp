#include <unordered_set>

#include "bindings.hpp"

namespace ranvier::python {
namespace {

using namespace nb::literals;

/// A stream that Python owns. Its end waits for its work, which may need the GIL.
class OwnedStream {
 public:
  explicit OwnedStream(Stream stream) : stream_(std::make_unique<Stream>(std::move(stream))) { all().insert(this); }
  ~OwnedStream() {
    all().erase(this);
    const WithoutGil released;
    stream_.reset();
  }
  OwnedStream(const OwnedStream&) = delete;
  OwnedStream& operator=(const OwnedStream&) = delete;

  const Stream& get() const { return *stream_; }

  /// Guarded by the GIL.
  static std::unordered_set<const OwnedStream*>& all() {
    static auto* const streams = new std::unordered_set<const OwnedStream*>;
    return *streams;
  }

 private:
  std::unique_ptr<Stream> stream_;
};

/// A `with` block that this thread is inside.
struct Entered {
  nb::object stream;
  StreamScope scope;
  Entered* outer;
};
thread_local Entered* innermost = nullptr;

nb::object enter(nb::handle self) {
  innermost = new Entered{nb::borrow(self), StreamScope(to_stream(self, "self")), innermost};
  return nb::borrow(self);
}

void leave(nb::handle self, const nb::args& /*exception*/) {
  if (innermost == nullptr || !innermost->stream.is(self)) {
    throw Error(ErrorCode::invalid_argument, "stream: it is not the one that this thread entered last");
  }
  delete std::exchange(innermost, innermost->outer);
}

void submit(const OwnedStream& self, nb::handle function) {
  if (PyCallable_Check(function.ptr()) == 0) wrong_type("stream: the function to submit", "callable", function);
  const std::function<void()> work = [shared = share(function)] {
    call_or_throw("stream", [&] { nb::handle(shared.get())(); });
  };
  const WithoutGil released;
  self.get().submit(work);
}

/// Queued work may call Python and use its memory, so it is finished while the interpreter is whole.
void finish_streams() {
  std::vector<Event> ends;
  for (const OwnedStream* stream : OwnedStream::all()) {
    try {
      ends.push_back(stream->get().record());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a forked child has a GPU's streams, but not their work.
    }
  }
  for (const Event& end : ends) {
    try {
      without_gil([&] { end.wait(); });
    } catch (const std::exception& error) {
      PySys_FormatStderr("ranvier: a stream ended with an error that nobody waited for: %s\n", error.what());
    }
  }
  close_interpreter();
}

}  // namespace

const Stream& to_stream(nb::handle value, std::string_view what) {
  if (!nb::isinstance<OwnedStream>(value)) wrong_type(what, "a Stream", value);
  return nb::cast<const OwnedStream&>(value).get();
}

void bind_stream(nb::module_& module) {
  nb::class_<Event>(module, "Event", "A point in a stream, from Stream.record.")
      .def(nb::init<>(), "An event that has already been reached.")
      .def("done", &Event::done, "Whether all the work before the event has run or been skipped.")
      .def("wait", &Event::wait, nb::call_guard<WithoutGil>(),
           "Blocks until then, and raises the error of that work if no wait has raised it yet.");

  nb::class_<OwnedStream>(module, "Stream",
                          "An in-order queue of work. Inside `with stream:`, this thread's calls go to it.")
      .def(
          "__init__",
          [](OwnedStream* self, const std::optional<Engine>& engine) {
            new (self) OwnedStream(Stream(engine.value_or(Engine())));
          },
          "engine"_a = nb::none(), "A new stream, which runs its work in the background.")
      .def_static(
          "default_for", [](const Engine& engine) { return new OwnedStream(Stream::default_for(engine)); }, "engine"_a,
          "The engine's default stream, which on the CPU runs work at once on the calling thread.")
      .def_static(
          "borrow",
          [](const Engine& engine, std::uintptr_t queue) {
            return new OwnedStream(Stream::borrow(engine, to_pointer(queue)));
          },
          "engine"_a, "queue"_a,
          "A stream on the caller's in-order cl_command_queue or CUstream, given by its address.")
      .def_static(
          "current", [] { return new OwnedStream(Stream::current()); }, "The stream that this thread's calls go to.")
      .def_prop_ro("engine", [](const OwnedStream& self) { return self.get().engine(); })
      .def_prop_ro(
          "native_handle",
          [](const OwnedStream& self) { return reinterpret_cast<std::uintptr_t>(self.get().native_handle()); },
          "The address of the cl_command_queue or CUstream; on the CPU, 0.")
      .def("submit", submit, "function"_a,
           "Calls function() in its turn. Ops that it calls run at once; what it raises, the next wait raises.")
      .def(
          "record", [](const OwnedStream& self) { return self.get().record(); },
          "The point after everything submitted so far.")
      .def(
          "wait_for", [](const OwnedStream& self, const Event& event) { self.get().wait_for(event); }, "event"_a,
          nb::call_guard<WithoutGil>(), "Holds back the work submitted from now on until the event is reached.")
      .def(
          "wait", [](const OwnedStream& self) { self.get().wait(); }, nb::call_guard<WithoutGil>(),
          "Blocks until everything submitted so far has run, and raises its error if it had one.")
      .def("__enter__", enter)
      .def("__exit__", leave)
      .def(
          "__eq__", [](const OwnedStream& self, const OwnedStream& other) { return self.get() == other.get(); },
          nb::is_operator())
      .def("__hash__", [](const OwnedStream& self) { return self.get().engine().threads(); });

  nb::module_::import_("atexit").attr("register")(nb::cpp_function(finish_streams));
}

}  // namespace ranvier::python
