// The layers and the initialisers of ranvier.nn. The tree of modules is Python's own, so that its collector sees all of
// it, and each leaf holds one of the library's modules.
#include <ranvier/nn/attention.hpp>
#include <ranvier/nn/init.hpp>
#include <ranvier/nn/layers.hpp>
#include <ranvier/nn/norms.hpp>
#include <ranvier/nn/recurrent.hpp>

#include "bindings.hpp"
#include "keywords.hpp"

namespace ranvier::python {
namespace {

using namespace nb::literals;

struct Parameter : Tensor {};
struct Buffer : Tensor {};

struct Layer {
  std::unique_ptr<nn::Module> module;

  template <class Kind>
  Kind& as() const {
    return dynamic_cast<Kind&>(*module);
  }
};

template <class Kind, class... Values>
Layer layer_of(const Values&... values) {
  const WithoutGil released;
  return {std::make_unique<Kind>(values...)};
}

template <class Kind>
Layer conv_layer(const Keywords& given) {
  const nn::ConvOptions options{
      .stride = given.dims("stride"),
      .padding = given.dims("padding"),
      .dilation = given.dims("dilation"),
      .groups = given.integer("groups"),
      .bias = given.flag("bias"),
      .same_padding = given.flag("same_padding"),
      .border = static_cast<Border>(given.choice("border", {"zeros", "reflect", "replicate", "circular"})),
      .output_padding = given.has("output_padding") ? given.dims("output_padding") : Dims(0)};
  return layer_of<Kind>(given.integer("inputs"), given.integer("outputs"), given.dims("kernel"), options);
}

template <class Kind>
Layer recurrent_layer(const Keywords& given) {
  nn::RecurrentOptions options{.layers = given.integer("layers"),
                               .bias = given.flag("bias"),
                               .batch_first = given.flag("batch_first"),
                               .dropout = given.real("dropout"),
                               .bidirectional = given.flag("bidirectional"),
                               .projection = given.optional_integer("projection").value_or(0)};
  if (given.has("nonlinearity")) {
    options.nonlinearity = static_cast<RnnNonlinearity>(given.choice("nonlinearity", {"tanh", "relu", "sigmoid"}));
  }
  return layer_of<Kind>(given.integer("inputs"), given.integer("hidden"), options);
}

Layer op_layer(const Op& op) {
  Layer layer = layer_of<nn::Sequential>();
  layer.as<nn::Sequential>().append(op);
  return layer;
}

Layer make_layer(std::string_view kind, const nb::dict& keywords) {
  const Keywords given(kind, keywords);
  if (kind == "Op") return op_layer(given.op("op"));
  if (kind == "Conv") return conv_layer<nn::Conv>(given);
  if (kind == "ConvTranspose") return conv_layer<nn::ConvTranspose>(given);
  if (kind == "Rnn") return recurrent_layer<nn::Rnn>(given);
  if (kind == "Lstm") return recurrent_layer<nn::Lstm>(given);
  if (kind == "Gru") return recurrent_layer<nn::Gru>(given);
  if (kind == "Flatten") return layer_of<nn::Flatten>(given.small("first_axis"), given.small("last_axis"));
  if (kind == "Prelu") return layer_of<nn::Prelu>(given.integer("channels"), given.real("slope"));
  if (kind == "Dropout") return layer_of<nn::Dropout>(given.real("probability"));
  if (kind == "Linear") {
    const nn::LinearOptions options{given.flag("bias")};
    return layer_of<nn::Linear>(given.integer("inputs"), given.integer("outputs"), options);
  }
  if (kind == "Embedding") {
    const nn::EmbeddingOptions options{given.optional_integer("padding_index")};
    return layer_of<nn::Embedding>(given.integer("rows"), given.integer("features"), options);
  }
  if (kind == "BatchNorm") {
    const nn::BatchNormOptions options{given.real("epsilon"), given.real("momentum"), given.flag("affine"),
                                       given.flag("running_statistics")};
    return layer_of<nn::BatchNorm>(given.integer("channels"), options);
  }
  if (kind == "LayerNorm") {
    const nn::LayerNormOptions options{given.real("epsilon"), given.flag("affine"), given.flag("bias")};
    return layer_of<nn::LayerNorm>(given.dims("shape"), options);
  }
  if (kind == "RmsNorm") {
    nn::RmsNormOptions options{.affine = given.flag("affine")};
    if (given.has("epsilon")) options.epsilon = given.real("epsilon");
    return layer_of<nn::RmsNorm>(given.dims("shape"), options);
  }
  if (kind == "GroupNorm") {
    const nn::GroupNormOptions options{given.real("epsilon"), given.flag("affine")};
    return layer_of<nn::GroupNorm>(given.integer("groups"), given.integer("channels"), options);
  }
  if (kind == "InstanceNorm") {
    const nn::InstanceNormOptions options{given.real("epsilon"), given.flag("affine")};
    return layer_of<nn::InstanceNorm>(given.integer("channels"), options);
  }
  if (kind == "MultiheadAttention") {
    const nn::MultiheadAttentionOptions options{given.real("dropout"), given.flag("bias"),
                                                given.optional_integer("key_features"),
                                                given.optional_integer("value_features"), given.flag("batch_first")};
    return layer_of<nn::MultiheadAttention>(given.integer("features"), given.integer("heads"), options);
  }
  throw Error(ErrorCode::internal, "there is no layer " + std::string(kind));
}

nb::dict layer_state(const Layer& self) {
  nb::dict state;
  for (const auto& [name, tensor] : self.module->state()) {
    state[from_text(name)] = tensor.requires_grad() ? nb::cast(Parameter{tensor}) : nb::cast(Buffer{tensor});
  }
  return state;
}

Tensor forward_layer(const Layer& self, std::string_view kind, nb::handle input) {
  const Tensor x = to_present(input, kind, "input");
  return without_gil([&] { return self.module->forward(x); });
}

nb::tuple recur(const Layer& self, std::string_view kind, const nb::dict& keywords) {
  const Keywords given(kind, keywords);
  const Tensor input = given.tensor("input");
  const nn::RecurrentState state{given.optional_tensor("hidden"), given.optional_tensor("cell")};
  const Tensor lengths = given.optional_tensor("lengths");
  const nn::RecurrentOutput result = without_gil([&] { return self.as<nn::Recurrent>()(input, state, lengths); });
  return nb::make_tuple(tensor_or_none(result.output), tensor_or_none(result.state.hidden),
                        tensor_or_none(result.state.cell));
}

Tensor attend(const Layer& self, const nb::dict& keywords) {
  const Keywords given("MultiheadAttention", keywords);
  const Tensor query = given.tensor("query");
  const Tensor key = given.has("key") ? given.tensor("key") : query;
  const Tensor value = given.has("value") ? given.tensor("value") : key;
  const nn::MultiheadMasks masks{given.optional_tensor("mask"), given.optional_tensor("key_padding_mask"),
                                 given.flag("causal")};
  return without_gil([&] { return self.as<nn::MultiheadAttention>()(query, key, value, masks); });
}

void initialise(std::string_view kind, const nb::dict& keywords) {
  const Keywords given(kind, keywords);
  const Tensor tensor = given.tensor("tensor");
  const auto run = [&](auto* function, const auto&... values) { without_gil([&] { function(tensor, values...); }); };
  const auto kaiming = [&] {
    return nn::init::KaimingOptions{given.real("slope"),
                                    static_cast<nn::init::Fan>(given.choice("fan", {"in", "out"}))};
  };
  if (kind == "uniform") run(nn::init::uniform, given.real("low"), given.real("high"));
  if (kind == "normal") run(nn::init::normal, given.real("mean"), given.real("deviation"));
  if (kind == "xavier_uniform") run(nn::init::xavier_uniform, given.real("gain"));
  if (kind == "xavier_normal") run(nn::init::xavier_normal, given.real("gain"));
  if (kind == "kaiming_uniform") run(nn::init::kaiming_uniform, kaiming());
  if (kind == "kaiming_normal") run(nn::init::kaiming_normal, kaiming());
  if (kind == "orthogonal") run(nn::init::orthogonal, given.real("gain"));
}

nb::object copy_as_array(const Tensor& tensor) { return to_numpy(readable(tensor.detach())).attr("copy")("K"); }

/// A tensor that shares this memory, which traces then treat as a module's.
Tensor member_from(nb::handle data, std::string_view kind) {
  struct Owner : nn::Module {
    using Module::add_buffer;
  };
  const Tensor tensor = to_present(data, kind, "data").detach();
  return Owner().add_buffer("data", nb::isinstance<Tensor>(data) ? tensor : moved_to(tensor, Engine()));
}

void bind_members(nb::module_& module) {
  nb::class_<Parameter, Tensor>(module, "Parameter", "A leaf that a Module trains and saves, once it is an attribute.")
      .def(
          "__init__",
          [](Parameter* self, nb::handle data, bool requires_grad) {
            new (self) Parameter{member_from(data, "Parameter").set_requires_grad(requires_grad)};
          },
          "data"_a, "requires_grad"_a = true, "It shares the memory of data, but copies an array to the current GPU.")
      .def("__reduce__", [](nb::pointer_and_handle<Parameter> self) {
        return nb::make_tuple(self.h.type(), nb::make_tuple(copy_as_array(*self.p), self.p->requires_grad()));
      });
  nb::class_<Buffer, Tensor>(module, "Buffer", "A tensor that a Module saves but does not train.")
      .def(
          "__init__", [](Buffer* self, nb::handle data) { new (self) Buffer{member_from(data, "Buffer")}; }, "data"_a,
          "It shares the memory of data, but copies an array to the current GPU.")
      .def("__reduce__", [](nb::pointer_and_handle<Buffer> self) {
        return nb::make_tuple(self.h.type(), nb::make_tuple(copy_as_array(*self.p)));
      });
}

}  // namespace

void bind_layers(nb::module_& module) {
  bind_members(module);
  nb::class_<Layer>(module, "Layer")
      .def("__init__", [](Layer* self, std::string_view kind,
                          const nb::dict& keywords) { new (self) Layer(make_layer(kind, keywords)); })
      .def("state", layer_state)
      .def("set_training", [](const Layer& self, bool training) { self.module->set_training(training); })
      .def("set_precision", [](const Layer& self, nb::handle dtype) { self.module->set_precision(to_dtype(dtype)); })
      .def("set_weight",
           [](const Layer& self, const Tensor& weight) { self.as<nn::WeightedLayer>().set_weight(weight); })
      .def("forward", forward_layer, nb::arg(), nb::arg().none())
      .def("recur", recur)
      .def("attend", attend);
  module.def("initialise", initialise);
  module.def("generator", nn::generator, nb::call_guard<WithoutGil>(),
             "The random state that initialisers and dropout draw from on the current engine.");
  module.def("seed", nn::seed, "value"_a, nb::call_guard<WithoutGil>(), "Sets every engine's generator, in place.");
}

}  // namespace ranvier::python
