// Running a compiled graph.
#include <chrono>
#include <ranvier/graph.hpp>

#include "base/text.hpp"
#include "bindings.hpp"

namespace ranvier::python {
namespace {

using namespace nb::literals;

/// Tells a run whether to stop. Python can be asked only with the GIL, which another thread may keep for 5 ms, so
/// between questions this only reads the clock.
class Interruptions {
 public:
  explicit Interruptions(nb::handle cancelled)
      : cancelled_(cancelled), next_(cancelled.is_none() ? Clock::now() + interval : Clock::time_point::min()) {}

  bool should_stop() {
    if (Clock::now() < next_) return false;
    bool stop = false;
    bool worth_asking = false;
    call_python([&] {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      stop = !cancelled_.is_none() && static_cast<bool>(nb::bool_(cancelled_()));
      worth_asking = !cancelled_.is_none() || handles_signals();
    });
    next_ = worth_asking ? Clock::now() + interval : Clock::time_point::max();
    return stop;
  }

 private:
  using Clock = std::chrono::steady_clock;
  /// Too short for a person to notice, and ten times the longest wait for the GIL.
  static constexpr std::chrono::milliseconds interval{50};

  static bool handles_signals() {
    const nb::object main_thread = nb::module_::import_("threading").attr("main_thread")();
    return nb::cast<unsigned long>(main_thread.attr("ident")) == PyThread_get_thread_ident();
  }

  nb::handle cancelled_;
  Clock::time_point next_;
};

Tensor to_input(nb::handle value, const Program& program, std::size_t place) {
  if (nb::isinstance<Tensor>(value)) return nb::cast<Tensor>(value);
  const bool has_port = place < program.inputs().size();
  const std::string name = has_port ? "input '" + detail::plain_text(program.inputs()[place].name) + "'" : "an input";
  if (value.is_none()) wrong_type("program: " + name, "a tensor", value);
  return to_operand(value, "program", name);
}

nb::object call_program(const Program& self, const nb::args& operands, nb::handle out, nb::handle cancelled,
                        nb::handle profile) {
  for (const auto& [hook, name] :
       {std::pair(cancelled, "program: cancelled"), std::pair(profile, "program: profile")}) {
    if (!hook.is_none() && PyCallable_Check(hook.ptr()) == 0) wrong_type(name, "callable", hook);
  }
  std::vector<Tensor> inputs;
  for (const nb::handle operand : operands) inputs.push_back(to_input(operand, self, inputs.size()));
  const std::vector<Tensor> outputs = to_outputs(out, "program");

  Interruptions interruptions(cancelled);
  RunOptions options{.cancelled = [&] { return interruptions.should_stop(); }};
  if (!profile.is_none()) {
    options.profile = [&](const StepProfile& step) {
      call_python([&] { profile(nb::cast(step, nb::rv_policy::copy)); });
    };
  }
  static const OpSchema without_lists;
  return to_result(without_lists, without_gil([&] { return self(inputs, outputs, options); }), out);
}

}  // namespace

void bind_program(nb::module_& module) {
  nb::class_<StepProfile>(module, "StepProfile", "One op of one run.")
      .def_prop_ro(
          "label", [](const StepProfile& self) { return from_text(self.label); }, "The model's name for it, if any.")
      .def_prop_ro(
          "op", [](const StepProfile& self) { return from_text(self.op); }, "The op, and what was fused to it.")
      .def_ro("kernel", &StepProfile::kernel)
      .def_prop_ro("inputs", [](const StepProfile& self) { return from_specs(self.inputs); })
      .def_prop_ro("outputs", [](const StepProfile& self) { return from_specs(self.outputs); })
      .def_ro("flops", &StepProfile::flops, "The least arithmetic that it needs, by its plain definition.")
      .def_ro("bytes", &StepProfile::bytes, "The least that it reads and writes.")
      .def_ro("seconds", &StepProfile::seconds)
      .def("__repr__", [](const StepProfile& self) {
        return nb::str("StepProfile(label={!r}, op={!r}, kernel={!r}, seconds={:.3g})")
            .format(from_text(self.label), from_text(self.op), self.kernel, self.seconds);
      });

  nb::class_<ProgramMemory>(module, "ProgramMemory", "What a program holds between runs, in bytes.")
      .def_ro("constants", &ProgramMemory::constants, "Weights, packed or not.")
      .def_ro("arenas", &ProgramMemory::arenas, "Room for intermediates and scratch.")
      .def("__repr__", [](const ProgramMemory& self) {
        return nb::str("ProgramMemory(constants={}, arenas={})").format(self.constants, self.arenas);
      });

  nb::class_<Program>(module, "Program", "A compiled Graph, for inputs of any size. Threads may share it.")
      .def(
          "__call__", call_program, "inputs"_a, "out"_a = nb::none(), "cancelled"_a = nb::none(),
          "profile"_a = nb::none(),
          "Runs at once, and returns a Tensor, a tuple if there are several outputs, or None if there are none.\n"
          "cancelled() is asked before the first op, then between ops every 50 ms; if true, CancelledError is raised.\n"
          "profile(step) is told of each op when it has run.")
      .def_prop_ro("inputs", [](const Program& self) { return from_ports(self.inputs()); })
      .def_prop_ro("outputs", [](const Program& self) { return from_ports(self.outputs()); })
      .def_prop_ro("engine", [](const Program& self) { return self.engine(); })
      .def("memory_usage", &Program::memory_usage, nb::call_guard<WithoutGil>())
      .def("release_memory", &Program::release_memory, nb::call_guard<WithoutGil>(),
           "Gives back the arenas that no run is using. The next run makes one again.")
      .def(
          "to_graphviz", [](const Program& self) { return to_graphviz(self); }, "The fused ops in the DOT language.")
      .def("__str__", [](const Program& self) { return to_string(self); })
      .def("__repr__", [](const Program& self) {
        return nb::str("Program(inputs={}, outputs={})").format(from_ports(self.inputs()), from_ports(self.outputs()));
      });
}

}  // namespace ranvier::python
