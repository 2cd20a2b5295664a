#include "bindings.hpp"

namespace ranvier::python {
namespace {

using namespace nb::literals;

std::function<void(LogLevel, std::string_view)> to_log(nb::handle log) {
  if (log.is_none()) return {};
  if (PyCallable_Check(log.ptr()) == 0) wrong_type("Engine: log", "callable", log);
  return [function = share(log)](LogLevel level, std::string_view line) {
    call_python([&] {
      try {
        nb::handle(function.get())(level == LogLevel::warning ? "warning" : "verbose", line);
      } catch (nb::python_error& error) {
        error.discard_as_unraisable(nb::handle(function.get()));  // The library also logs where it cannot throw.
      }
    });
  };
}

void bind_gpu_maker(nb::class_<Engine>& engine, const char* kind, Engine (*make)(GpuOptions)) {
  engine.def_static(
      kind,
      [make](int device, std::optional<std::uintptr_t> queue, bool tf32, bool libraries, nb::handle cache_folder,
             std::optional<bool> verbose, std::optional<std::size_t> memory_limit, nb::handle log) {
        GpuOptions options{.device = device,
                           .queue = to_pointer(queue.value_or(0)),
                           .tf32 = tf32,
                           .libraries = libraries,
                           .verbose = verbose,
                           .memory_limit = memory_limit.value_or(0),
                           .log = to_log(log)};
        if (!cache_folder.is_none()) {
          const nb::object encoded = nb::module_::import_("os").attr("fsencode")(cache_folder);
          options.cache_folder = to_path(nb::cast<nb::bytes>(encoded)).string();
        }
        return without_gil([&] { return make(options); });
      },
      "device"_a = 0, nb::kw_only(), "queue"_a = nb::none(), "tf32"_a = false, "libraries"_a = true,
      "cache_folder"_a = nb::none(), "verbose"_a = nb::none(), "memory_limit"_a = nb::none(), "log"_a = nb::none(),
      "A new GPU engine. UnsupportedError is raised if there is no driver or no such device.\n"
      "queue is the address of the caller's cl_command_queue or CUstream, to be the default stream.");
}

}  // namespace

void bind_engine(nb::module_& module) {
  nb::class_<MemoryUsage>(module, "MemoryUsage", "An engine's memory, in bytes.")
      .def_ro("in_use", &MemoryUsage::in_use)
      .def_ro("cached", &MemoryUsage::cached, "Freed, and kept for the next allocation.")
      .def_ro("peak", &MemoryUsage::peak, "The most that was ever in use.")
      .def("__repr__", [](const MemoryUsage& self) {
        return nb::str("MemoryUsage(in_use={}, cached={}, peak={})").format(self.in_use, self.cached, self.peak);
      });

  nb::class_<Engine> engine(module, "Engine", "A device, with its threads and its memory.");
  bind_gpu_maker(engine, "opencl", Engine::opencl);
  bind_gpu_maker(engine, "cuda", Engine::cuda);
  engine
      .def(
          "__init__",
          [](Engine* self, std::optional<int> threads, const std::optional<std::string>& max_isa,
             std::optional<bool> strict, std::optional<bool> verbose, std::optional<std::size_t> memory_limit,
             nb::handle log, nb::handle openmp) {
            const EngineOptions options{.threads = threads.value_or(0),
                                        .max_isa = max_isa.value_or(""),
                                        .strict = strict,
                                        .verbose = verbose,
                                        .memory_limit = memory_limit.value_or(0),
                                        .executor = openmp.is_none() ? Executor() : openmp_executor(openmp),
                                        .log = to_log(log)};
            new (self) Engine(without_gil([&] { return Engine::cpu(options); }));
          },
          nb::kw_only(), "threads"_a = nb::none(), "max_isa"_a = nb::none(), "strict"_a = nb::none(),
          "verbose"_a = nb::none(), "memory_limit"_a = nb::none(), "log"_a = nb::none(), "openmp"_a = nb::none(),
          "A new CPU engine. What is left out comes from the RANVIER_ environment variables, then from the machine.\n"
          "log(level, line) is called from whichever thread runs the work.\n"
          "openmp is the path of a library that is already loaded. The engine then starts no threads, and works on\n"
          "those of that library's OpenMP runtime.")
      .def_static("of_kind", &Engine::of_kind, "kind"_a, nb::call_guard<WithoutGil>(),
                  "A new engine with the default options: 'cpu', 'opencl' or 'cuda'.")
      .def_static(
          "current", [] { return Engine(); }, "The current stream's engine, else the process's default.")
      .def_prop_ro("kind", [](const Engine& self) { return self.kind(); })
      .def_prop_ro(
          "isa", [](const Engine& self) { return self.isa(); }, "The instruction set in use, or a GPU's name.")
      .def_prop_ro("threads", [](const Engine& self) { return self.threads(); })
      .def("memory_usage", &Engine::memory_usage, nb::call_guard<WithoutGil>())
      .def("release_cached_memory", &Engine::release_cached_memory, nb::call_guard<WithoutGil>())
      .def(
          "__eq__", [](const Engine& self, const Engine& other) { return self == other; }, nb::is_operator())
      .def("__hash__", [](const Engine& self) { return self.threads(); })
      .def("__repr__", [](const Engine& self) {
        if (self.kind() != "cpu") return nb::str("<Engine {} on {}>").format(self.kind(), self.isa());
        return nb::str("Engine(threads={}, max_isa={!r})").format(self.threads(), self.isa());
      });
}

}  // namespace ranvier::python
