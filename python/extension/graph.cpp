// Graphs: their ports, tracing, importing and compiling.
#include <ranvier/graph.hpp>
#include <ranvier/onnx.hpp>

#include "bindings.hpp"

namespace ranvier::python {
namespace {

using namespace nb::literals;

Port make_port(nb::handle shape, nb::handle dtype, const std::string& name) {
  if (!is_sequence(shape)) wrong_type("Port: shape", "a list or a tuple", shape);
  Port port{.name = name, .dtype = to_dtype(dtype)};
  for (const nb::handle size : shape) {
    const bool named = PyUnicode_Check(size.ptr());
    port.shape.push_back(named || size.is_none() ? open_dim : to_integer(size, "a size that is not None or a name"));
    if (port.shape.back() < open_dim) {
      throw Error(ErrorCode::invalid_argument, "Port: a size cannot be " + std::to_string(port.shape.back()));
    }
    port.size_names.push_back(named ? nb::cast<std::string>(size) : "");
  }
  return port;
}

nb::object shape_of_port(const Port& port) {
  if (port.any_rank) return nb::none();
  nb::list sizes;
  for (int axis = 0; axis < port.shape.size(); ++axis) {
    const auto place = static_cast<std::size_t>(axis);
    if (port.shape[axis] != open_dim) {
      sizes.append(port.shape[axis]);
    } else if (place < port.size_names.size() && !port.size_names[place].empty()) {
      sizes.append(from_text(port.size_names[place]));
    } else {
      sizes.append(nb::none());
    }
  }
  return nb::tuple(sizes);
}

std::vector<Port> to_ports(nb::handle values) {
  if (!is_sequence(values)) wrong_type("trace: inputs", "a list or a tuple", values);
  std::vector<Port> ports;
  for (const nb::handle value : values) {
    if (nb::isinstance<Port>(value)) {
      ports.push_back(nb::cast<Port>(value));
      continue;
    }
    const TensorSpec spec =
        nb::isinstance<TensorSpec>(value) ? nb::cast<TensorSpec>(value) : to_spec(try_tensor(value));
    if (!spec.defined()) wrong_type("trace: an input", "a Port, a TensorSpec or a tensor", value);
    ports.push_back({.dtype = spec.dtype, .shape = spec.shape});
  }
  return ports;
}

std::vector<std::string> to_names(nb::handle values, std::string_view what) {
  if (!is_sequence(values)) wrong_type(what, "a list or a tuple of strings", values);
  std::vector<std::string> names;
  for (const nb::handle name : values) {
    if (!PyUnicode_Check(name.ptr())) wrong_type("each of " + std::string(what), "a string", name);
    names.push_back(nb::cast<std::string>(name));
  }
  return names;
}

/// Of None, one tensor, or a sequence of them, none of which may be None.
std::vector<Tensor> to_present_tensors(nb::handle values, std::string_view what) {
  return values.is_none() ? std::vector<Tensor>() : to_tensor_list(values, "trace", what);
}

Graph trace(nb::handle function, nb::handle inputs, nb::handle output_names, nb::handle variables, bool freeze) {
  if (PyCallable_Check(function.ptr()) == 0) wrong_type("trace: function", "callable", function);
  const std::vector<Port> ports = to_ports(inputs);
  const TraceOptions options{to_names(output_names, "output_names"), to_present_tensors(variables, "a variable"),
                             freeze};
  const auto body = [&](TensorList traced) {
    std::vector<Tensor> results;
    call_or_throw("trace", [&] {
      nb::list arguments;
      for (const Tensor& tensor : traced) arguments.append(nb::cast(tensor, nb::rv_policy::copy));
      results = to_present_tensors(function(*arguments), "a result of the function");
    });
    return results;
  };
  return without_gil([&] { return Graph::trace(ports, body, options); });
}

CompileOptions to_compile_options(nb::handle disabled_passes, std::string_view conv_algorithm) {
  if (conv_algorithm != "automatic" && conv_algorithm != "direct") {
    throw Error(ErrorCode::invalid_argument,
                "conv_algorithm is '" + std::string(conv_algorithm) + "', but must be one of automatic, direct");
  }
  return {to_names(disabled_passes, "disabled_passes"),
          conv_algorithm == "direct" ? ConvAlgorithm::direct : ConvAlgorithm::automatic};
}

/// `path` is the model's file, or if there are `contents`, the folder of its external data.
Graph load_onnx(const nb::bytes& path, nb::handle contents, const Engine& engine) {
  const std::filesystem::path place = to_path(path);
  std::optional<std::span<const std::byte>> model;
  if (!contents.is_none()) {
    const auto bytes = nb::cast<nb::bytes>(contents);
    model.emplace(static_cast<const std::byte*>(bytes.data()), bytes.size());
  }
  const WithoutGil released;
  const StreamScope scope(Stream::default_for(engine));
  return model ? onnx::load(*model, place) : onnx::load(place);
}

/// Python cannot move from a graph, so this gives a program its weights without a moment in which both have them.
nb::tuple compile_onnx(const nb::bytes& path, nb::handle contents, const Engine& engine, nb::handle disabled_passes,
                       std::string_view conv_algorithm) {
  const CompileOptions options = to_compile_options(disabled_passes, conv_algorithm);
  Graph graph = load_onnx(path, contents, engine);
  const nb::dict metadata = from_texts(graph.metadata());
  Program program = without_gil([&] {
    Program compiled = std::move(graph).compile(engine, options);
    engine.release_cached_memory();
    return compiled;
  });
  return nb::make_tuple(std::move(program), metadata);
}

nb::list from_names(std::span<const std::string_view> names) {
  nb::list list;
  for (const std::string_view name : names) list.append(name);
  return list;
}

void bind_port(nb::module_& module) {
  nb::class_<Port>(module, "Port", "An input or an output of a graph.")
      .def(
          "__init__",
          [](Port* self, nb::handle shape, nb::handle dtype, const std::string& name) {
            new (self) Port(make_port(shape, dtype, name));
          },
          "shape"_a, "dtype"_a = "f32", nb::kw_only(), "name"_a = "",
          "An open size is None, or a name. Open sizes of one name must be equal.")
      .def_prop_ro("name", [](const Port& self) { return from_text(self.name); })
      .def_prop_ro("shape", shape_of_port, "None if even the number of axes is open.")
      .def_prop_ro(
          "dtype", [](const Port& self) { return self.dtype == DType::none ? nb::none() : numpy_dtype(self.dtype); },
          "None if an output's type is not known until it is computed.")
      .def("__repr__", [](const Port& self) { return from_text("Port(" + to_string(self) + ")"); });
}

}  // namespace

nb::list from_ports(const std::vector<Port>& ports) {
  nb::list list;
  for (const Port& port : ports) list.append(nb::cast(port, nb::rv_policy::copy));
  return list;
}

void bind_graph(nb::module_& module) {
  bind_port(module);
  nb::class_<Graph>(module, "Graph", "Op calls and the tensors between them, from trace or onnx.load. str lists them.")
      .def_prop_ro("inputs", [](const Graph& self) { return from_ports(self.inputs()); })
      .def_prop_ro("outputs", [](const Graph& self) { return from_ports(self.outputs()); })
      .def_prop_ro(
          "metadata", [](const Graph& self) { return from_texts(self.metadata()); },
          "What an imported model says about itself.")
      .def(
          "compile",
          [](const Graph& self, const std::optional<Engine>& engine, nb::handle disabled_passes,
             std::string_view conv_algorithm, bool contiguous_outputs) {
            CompileOptions options = to_compile_options(disabled_passes, conv_algorithm);
            options.contiguous_outputs = contiguous_outputs;
            return without_gil([&] { return self.compile(engine.value_or(Engine()), options); });
          },
          "engine"_a = nb::none(), nb::kw_only(), "disabled_passes"_a = nb::tuple(), "conv_algorithm"_a = "automatic",
          "contiguous_outputs"_a = true,
          "disabled_passes: any of pass_names(), or 'all'.\n"
          "conv_algorithm: 'direct' needs less memory for weights than 'automatic'.\n"
          "contiguous_outputs: if False, new outputs keep the layout in which they were computed.")
      .def(
          "to_graphviz", [](const Graph& self) { return to_graphviz(self); }, "The graph in the DOT language.")
      .def("__str__", [](const Graph& self) { return to_string(self); })
      .def("__repr__", [](const Graph& self) {
        return nb::str("Graph(inputs={}, outputs={})").format(from_ports(self.inputs()), from_ports(self.outputs()));
      });

  module.def("trace", trace, "function"_a, "inputs"_a, nb::kw_only(), "output_names"_a = nb::tuple(),
             "variables"_a = nb::tuple(), "freeze"_a = false,
             "Calls function(*inputs) once, on tensors that have no elements, and returns the ops as a Graph.\n"
             "inputs: Ports, TensorSpecs, or tensors, of which only the type and the shape matter.\n"
             "variables: tensors from outside the function that each run reads afresh. Others are copied when the\n"
             "function returns, unless it writes to them or they are leaves, gradients or modules' buffers.\n"
             "freeze: copies those last too, if it only reads them, for the fastest inference.");
  module.def(
      "pass_names", [] { return from_names(pass_names()); }, "The optimisations of Graph.compile, in their order.");
  module.def("load_onnx", load_onnx, nb::arg(), nb::arg().none(), nb::arg());
  module.def("compile_onnx", compile_onnx, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg());
  module.def("onnx_ops", [] { return from_names(onnx::supported_ops()); });
}

}  // namespace ranvier::python
