#include "bindings.hpp"

namespace ranvier::python {
namespace {

using namespace nb::literals;

Op to_op(nb::handle value, std::string_view what) {
  if (nb::isinstance<Op>(value)) return nb::cast<const Op&>(value);
  if (!PyUnicode_Check(value.ptr())) wrong_type(what, "an Op or an op's name", value);
  return Op(nb::cast<std::string_view>(value));
}

/// The items of a sequence, with those of the sequences in it, which are an op's lists, in their place.
template <class Convert>
auto flatten(nb::handle values, std::string_view op, const Convert& convert) {
  if (!is_sequence(values)) wrong_type(std::string(op) + ": the operands", "a list or a tuple", values);
  std::vector<decltype(convert(values))> items;
  items.reserve(nb::len(values));
  std::optional<std::size_t> list_length;
  for (const nb::handle value : values) {
    if (!is_sequence(value)) {
      items.push_back(convert(value));
      continue;
    }
    if (list_length.value_or(nb::len(value)) != nb::len(value)) {
      throw Error(ErrorCode::invalid_argument, std::string(op) + ": its lists of tensors must be equally long");
    }
    list_length = nb::len(value);
    for (const nb::handle item : value) items.push_back(convert(item));
  }
  return items;
}

std::vector<Tensor> to_tensors(nb::handle values, std::string_view op, std::string_view what) {
  return flatten(values, op, [&](nb::handle value) { return to_operand(value, op, what); });
}

std::vector<TensorSpec> to_specs(nb::handle values, const Primitive& primitive) {
  const std::string_view op = primitive.op().name();
  return flatten(values, op, [&](nb::handle value) {
    if (nb::isinstance<TensorSpec>(value)) return nb::cast<TensorSpec>(value);
    return to_spec(to_operand(value, op, "an operand that is not a TensorSpec"));
  });
}

void construct(Primitive* self, nb::handle op, const std::optional<Engine>& engine, nb::handle constants,
               nb::handle epilogue, bool accumulate) {
  const Op own = to_op(op, "Primitive: op");
  PrimitiveOptions options{.constants = to_tensors(constants, own.name(), "a constant"), .accumulate = accumulate};
  if (!is_sequence(epilogue)) wrong_type("Primitive: epilogue", "a list or a tuple of ops", epilogue);
  for (const nb::handle step : epilogue) options.epilogue.push_back(to_op(step, "Primitive: a step of the epilogue"));
  new (self) Primitive(without_gil([&] { return Primitive(engine.value_or(Engine()), own, options); }));
}

nb::object call_primitive(const Primitive& self, const nb::args& operands, nb::handle out) {
  const std::vector<Tensor> inputs = to_tensors(operands, self.op().name(), "an input");
  const std::vector<Tensor> outputs = to_outputs(out, self.op().name());
  return to_result(self.op().schema(), without_gil([&] { return self(inputs, outputs); }), out);
}

void run(const Primitive& self, nb::handle stream, nb::handle inputs, nb::handle outputs, nb::handle scratch) {
  const std::string_view op = self.op().name();
  const Stream& queue = to_stream(stream, "run: stream");
  const std::vector<Tensor> from = to_tensors(inputs, op, "an input");
  const std::vector<Tensor> into = to_outputs(outputs, op);
  const Tensor memory = to_operand(scratch, op, "scratch");
  without_gil([&] { self.run(queue, from, into, memory); });
}

template <auto method>
auto plan(const Primitive& self, nb::handle inputs, nb::handle outputs) {
  const std::vector<TensorSpec> from = to_specs(inputs, self);
  const std::vector<TensorSpec> into = to_specs(outputs, self);
  return without_gil([&] { return (self.*method)(from, into); });
}

}  // namespace

void bind_primitive(nb::module_& module) {
  nb::class_<Explanation>(module, "Explanation", "What a call would do.")
      .def_prop_ro("outputs", [](const Explanation& self) { return from_specs(self.outputs); })
      .def_ro("scratch_bytes", &Explanation::scratch_bytes)
      .def_ro("kernel", &Explanation::kernel, "The kernel chosen. Its name may change between versions.")
      .def_prop_ro(
          "declined",
          [](const Explanation& self) {
            nb::list list;
            for (const auto& entry : self.declined) list.append(nb::make_tuple(entry.kernel, entry.reason));
            return list;
          },
          "(kernel, reason) for each kernel that would have been preferred.")
      .def("__repr__", [](const Explanation& self) { return to_string(self); });

  nb::class_<Primitive>(module, "Primitive", "An op bound to an engine, for inputs of any size. Threads may share it.")
      .def("__init__", construct, "op"_a, nb::kw_only(), "engine"_a = nb::none(), "constants"_a = nb::tuple(),
           "epilogue"_a = nb::tuple(), "accumulate"_a = false,
           "constants: the op's inputs from the second on, copied now and left out of each call; None skips one.\n"
           "epilogue: element-wise ops applied to the first output; their second tensors follow each call's inputs.\n"
           "accumulate: whether results are added to the caller's outputs.")
      .def("__call__", call_primitive, "inputs"_a, "out"_a = nb::none(),
           "Runs on the current stream if that is of the primitive's engine, else at once.")
      .def("run", run, "stream"_a, "inputs"_a, "outputs"_a, "scratch"_a = nb::none(),
           "Runs on a stream, into the caller's outputs and with the caller's scratch memory if there is any.")
      .def(
          "output_specs",
          [](const Primitive& self, nb::handle inputs) {
            return from_specs(self.output_specs(to_specs(inputs, self)));
          },
          "inputs"_a, "The outputs for these tensors or TensorSpecs.")
      .def("explain", plan<&Primitive::explain>, "inputs"_a, "outputs"_a = nb::tuple(), "Plans a call without data.")
      .def("prepare", plan<&Primitive::prepare>, "inputs"_a, "outputs"_a = nb::tuple(),
           "Plans a call and packs the constants now, so that its first run is as fast as any other.")
      .def_prop_ro("engine", [](const Primitive& self) { return self.engine(); })
      .def_prop_ro("op", [](const Primitive& self) { return self.op(); })
      .def("__repr__", [](const Primitive& self) { return "Primitive(" + to_string(self.op()) + ")"; });
}

}  // namespace ranvier::python
