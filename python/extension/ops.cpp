// Ops by name. Nothing here knows any one op: ranvier/_signatures.py makes a function from each schema.
#include <algorithm>

#include "bindings.hpp"
#include "core/record.hpp"

namespace ranvier::python {
namespace {

using namespace nb::literals;

std::vector<double> to_reals(nb::handle sequence, std::string_view name) {
  std::vector<double> values;
  for (const nb::handle item : sequence) {
    if (!is_number(item)) wrong_type(std::string(name), "a sequence of numbers", sequence);
    values.push_back(nb::cast<double>(item));
  }
  return values;
}

/// Any other option would take what stands for an open size as a number.
OptionValue to_open_option(nb::handle value, const OpSchema& schema, std::string_view name) {
  const std::string what = std::string(schema.name) + ": " + std::string(name);
  const auto found = std::ranges::find(schema.options, name, &OptionSchema::name);
  if (found != schema.options.end() && found->type != OptionType::integer && found->type != OptionType::integers) {
    throw Error(ErrorCode::invalid_type, what + " cannot be an open size, as only an option of integers can");
  }
  if (name == "axis" || name == "axes") throw Error(ErrorCode::invalid_type, what + " cannot be an open size");
  if (!is_sequence(value)) return to_size(value, what);
  std::vector<std::int64_t> values;
  for (const nb::handle item : value) values.push_back(to_size(item, what));
  return values;
}

/// The library checks the value against the option, so this only finds the alternative that it is.
OptionValue to_option(nb::handle value, const OpSchema& schema, std::string_view name) {
  if (!PyLong_CheckExact(value.ptr()) && has_open_size(value)) return to_open_option(value, schema, name);
  if (PyLong_CheckExact(value.ptr()) || is_sequence(value)) {
    try {
      if (!is_sequence(value)) return to_integer(value, name);
      const auto found = std::ranges::find(schema.options, name, &OptionSchema::name);
      if (found != schema.options.end() && found->type == OptionType::reals) return to_reals(value, name);
      std::vector<std::int64_t> values;
      for (const nb::handle item : value) values.push_back(to_integer(item, name));
      return values;
    } catch (const Error& error) {
      throw Error(error.code(), std::string(schema.name) + ": " + error.what());
    }
  }
  if (value.is_none()) return {};
  if (PyBool_Check(value.ptr())) return value.is(Py_True);
  if (PyFloat_Check(value.ptr())) return PyFloat_AsDouble(value.ptr());
  if (PyUnicode_Check(value.ptr())) return nb::cast<std::string>(value);
  if (PyLong_Check(value.ptr())) return to_integer(value, name);
  if (is_number(value) || is_numpy_array(value)) return to_option(value.attr("tolist")(), schema, name);
  if (name.ends_with("dtype")) return std::string(to_string(to_dtype(value)));
  wrong_type(std::string(schema.name) + ": " + std::string(name), "a number, a string or a sequence of numbers", value);
}

nb::object from_option(const OptionValue& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return nb::cast(*flag);
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return nb::cast(*integer);
  if (const auto* real = std::get_if<double>(&value)) return nb::cast(*real);
  if (const auto* name = std::get_if<std::string>(&value)) return nb::cast(*name);
  if (const auto* list = std::get_if<std::vector<std::int64_t>>(&value)) return to_tuple(*list);
  if (const auto* list = std::get_if<std::vector<double>>(&value)) {
    nb::list items;
    for (const double item : *list) items.append(item);
    return nb::tuple(items);
  }
  return nb::none();
}

Op make_op(std::string_view name, const nb::kwargs& options) {
  Op op(name);
  for (const auto& [key, value] : options) {
    const auto option = nb::cast<std::string_view>(key);
    op.set(option, to_option(value, op.schema(), option));
  }
  return op;
}

/// Appends a list operand. An optional list that is left out is as many absent tensors as the first list has.
void append_list(std::vector<Tensor>& inputs, nb::handle list, const OpSchema& schema, const OperandSchema& operand,
                 std::optional<std::size_t>& length) {
  const auto what = [&] { return std::string(schema.name) + ": " + std::string(operand.name); };
  const std::size_t before = inputs.size();
  if (is_sequence(list)) {
    for (const nb::handle item : list) inputs.push_back(to_operand(item, schema.name, operand.name));
  } else if (!operand.optional || !list.is_none()) {
    wrong_type(what(), "a list or a tuple of tensors", list);
  }
  const std::size_t count = inputs.size() - before;
  if (!length) length = count;
  if (count != *length && !(operand.optional && count == 0)) {
    throw Error(ErrorCode::invalid_argument, what() + " has " + std::to_string(count) +
                                                 " tensors, but the list before it has " + std::to_string(*length));
  }
  inputs.resize(before + *length);
}

/// What an op's function calls. Options that are the very objects in `defaults` are not looked at.
nb::object apply(const Op& plain, const nb::tuple& defaults, const nb::tuple& operands, const nb::tuple& options,
                 nb::handle out) {
  const OpSchema& schema = plain.schema();
  if (operands.size() != schema.inputs.size() || options.size() != schema.options.size() ||
      defaults.size() != options.size()) {
    throw nb::type_error("apply: the arguments do not match the op's schema");
  }
  Op op = plain;
  for (std::size_t i = 0; i < schema.options.size(); ++i) {
    const nb::handle value = options[i];
    if (!value.is(defaults[i])) op.set(schema.options[i].name, to_option(value, schema, schema.options[i].name));
  }
  std::vector<Tensor> inputs;
  inputs.reserve(schema.inputs.size());
  std::optional<std::size_t> list_length;
  for (std::size_t i = 0; i < schema.inputs.size(); ++i) {
    if (schema.inputs[i].list) {
      append_list(inputs, operands[i], schema, schema.inputs[i], list_length);
    } else {
      inputs.push_back(to_operand(operands[i], schema.name, schema.inputs[i].name));
    }
  }
  const std::vector<Tensor> outputs = to_outputs(out, schema.name);
  return to_result(schema, without_gil([&] { return call(op, inputs, outputs); }), out);
}

nb::object describe(std::string_view name) {
  const OpSchema& schema = Op(name).schema();
  const nb::object record = nb::module_::import_("types").attr("SimpleNamespace");
  const auto operands = [&](const std::vector<OperandSchema>& all) {
    nb::list list;
    for (const OperandSchema& operand : all) {
      list.append(record("name"_a = operand.name, "doc"_a = operand.doc, "optional"_a = operand.optional,
                         "is_list"_a = operand.list, "mutated"_a = operand.mutated,
                         "shape_only"_a = operand.shape_only));
    }
    return list;
  };
  constexpr std::array type_names{"boolean", "integer", "real", "choice", "integers", "reals"};
  nb::list options;
  for (const OptionSchema& option : schema.options) {
    nb::list choices;
    for (const std::string_view choice : option.choices) choices.append(choice);
    options.append(record("name"_a = option.name, "doc"_a = option.doc, "optional"_a = option.optional,
                          "type"_a = type_names.at(static_cast<std::size_t>(option.type)), "choices"_a = choices,
                          "default"_a = from_option(option.default_value)));
  }
  return record("name"_a = schema.name, "doc"_a = schema.doc, "inputs"_a = operands(schema.inputs),
                "outputs"_a = operands(schema.outputs), "options"_a = options);
}

/// The op's sample problems, each as an Op and, per input, None or its spec and the range of its values
/// and whether they ascend.
nb::list samples(std::string_view name) {
  nb::list problems;
  for (const detail::Sample& sample : detail::record_of(Op(name)).samples()) {
    nb::list inputs;
    for (const detail::SampleInput& input : sample.inputs) {
      const TensorSpec spec{input.dtype, input.shape};
      inputs.append(spec.defined() ? nb::object(nb::make_tuple(spec, input.low, input.high, input.sorted))
                                   : nb::none());
    }
    problems.append(nb::make_tuple(sample.op, inputs));
  }
  return problems;
}

}  // namespace

std::vector<Tensor> to_outputs(nb::handle out, std::string_view op) {
  std::vector<Tensor> outputs;
  if (is_sequence(out)) {
    for (const nb::handle item : out) outputs.push_back(to_operand(item, op, "out"));
  } else if (!out.is_none()) {
    outputs.push_back(to_operand(out, op, "out"));
  }
  return outputs;
}

nb::object to_result(const OpSchema& schema, std::vector<Tensor> results, nb::handle out) {
  const auto result = [&](std::size_t i) {
    if (out.is_none()) return nb::cast(std::move(results[i]));
    nb::object given = i == 0 ? nb::borrow(out) : nb::none();
    if (is_sequence(out) && i < nb::len(out)) given = out[i];
    return nb::isinstance<Tensor>(given) ? given : nb::cast(std::move(results[i]));
  };
  const bool has_list = !schema.outputs.empty() && schema.outputs.back().list;
  if (results.empty() && (!has_list || schema.outputs.back().optional)) return nb::none();
  if (!has_list && results.size() == 1) return result(0);
  nb::list all;
  nb::list rest;
  for (std::size_t i = 0; i < results.size(); ++i)
    (has_list && i + 1 >= schema.outputs.size() ? rest : all).append(result(i));
  if (has_list && schema.outputs.size() == 1) return rest;
  if (has_list) all.append(rest);
  return nb::tuple(all);
}

void bind_ops(nb::module_& module) {
  nb::class_<Op>(module, "Op", "An op with its options, as a value: Op('conv', stride=2).")
      .def(
          "__init__",
          [](Op* self, std::string_view name, const nb::kwargs& options) { new (self) Op(make_op(name, options)); },
          "name"_a, "options"_a)
      .def_prop_ro("name", [](const Op& self) { return self.name(); })
      .def_prop_ro(
          "options",
          [](const Op& self) {
            nb::dict options;
            for (const OptionSchema& option : self.schema().options) {
              options[nb::cast(option.name)] = from_option(self.get(option.name));
            }
            return options;
          },
          "Every option's value, by name.")
      .def(
          "__eq__", [](const Op& self, const Op& other) { return to_string(self) == to_string(other); },
          nb::is_operator())
      .def("__hash__", [](const Op& self) { return nb::hash(nb::cast(to_string(self))); })
      .def("__repr__", [](const Op& self) { return "Op(" + to_string(self) + ")"; });

  module.def(
      "op_names",
      [] {
        nb::list names;
        for (const std::string_view name : op_names()) names.append(name);
        return names;
      },
      "The names of all ops, in alphabetical order. Each is a function of this package.");
  module.def("schema", describe);
  module.def("samples", samples);
  module.def("apply", apply, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace ranvier::python
