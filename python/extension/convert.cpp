#include "convert.hpp"

#include "base/text.hpp"
#include "core/placement.hpp"

namespace ranvier::python {
namespace {

std::string to_text(nb::handle value, std::string_view what) {
  if (!PyUnicode_Check(value.ptr())) wrong_type(what, "a string", value);
  const auto encoded = nb::borrow<nb::bytes>(checked(PyUnicode_AsUTF8String(value.ptr())));
  return {encoded.c_str(), encoded.size()};
}

}  // namespace

void wrong_type(std::string_view what, std::string_view expected, nb::handle found) {
  throw Error(ErrorCode::invalid_type,
              std::string(what) + " must be " + std::string(expected) + ", not " + nb::inst_name(found).c_str());
}

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

std::int64_t to_integer(nb::handle value, std::string_view what) {
  if (PyBool_Check(value.ptr()) || PyIndex_Check(value.ptr()) == 0) wrong_type(what, "an integer", value);
  int overflow = 0;
  const std::int64_t integer = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (overflow != 0) throw Error(ErrorCode::invalid_argument, std::string(what) + " does not fit in 64 bits");
  if (integer == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return integer;
}

Dims to_dims(nb::handle value, std::string_view what) {
  if (!is_sequence(value)) return to_integer(value, what);
  Dims dims;
  for (const nb::handle item : value) dims.push_back(to_integer(item, what));
  return dims;
}

nb::tuple to_tuple(std::span<const std::int64_t> values) {
  nb::list list;
  for (const std::int64_t value : values) list.append(value);
  return nb::tuple(list);
}

Dims to_shape(nb::handle value) {
  if (!is_sequence(value)) return to_size(value, "a size");
  Dims shape;
  for (const nb::handle item : value) shape.push_back(to_size(item, "a size"));
  return shape;
}

nb::tuple from_shape(const Dims& shape) {
  nb::list list;
  for (const std::int64_t size : shape) list.append(from_size(size));
  return nb::tuple(list);
}

nb::list from_specs(const std::vector<TensorSpec>& specs) {
  nb::list list;
  for (const TensorSpec& spec : specs) list.append(spec.defined() ? nb::cast(spec, nb::rv_policy::copy) : nb::none());
  return list;
}

Layout to_layout(std::string_view name) {
  if (name == "contiguous") return Layout::contiguous;
  if (name == "channels_last") return Layout::channels_last;
  throw Error(ErrorCode::invalid_argument,
              "layout is '" + std::string(name) + "', but must be one of contiguous, channels_last");
}

nb::object from_text(std::string_view text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

nb::dict from_texts(const std::map<std::string, std::string>& texts) {
  nb::dict dictionary;
  for (const auto& [key, value] : texts) dictionary[from_text(key)] = from_text(value);
  return dictionary;
}

std::map<std::string, std::string> to_texts(const nb::dict& texts, std::string_view function, std::string_view what) {
  std::map<std::string, std::string> table;
  for (const auto& [key, value] : texts) {
    const std::string name = to_text(key, std::string(function) + ": a key of " + std::string(what));
    table[name] = to_text(value, std::string(function) + ": a value of " + std::string(what));
  }
  return table;
}

std::filesystem::path to_path(const nb::bytes& encoded) {
  const std::string_view text(encoded.c_str(), encoded.size());
  if (text.find('\0') != std::string_view::npos) throw Error(ErrorCode::invalid_argument, "the path has a null byte");
  return text;
}

Tensor try_tensor(nb::handle value, const std::optional<Engine>& engine) {
  if (Tensor* tensor = nullptr; nb::try_cast(value, tensor, false) && tensor != nullptr) return *tensor;
  if (is_numpy_array(value)) return from_numpy(value, engine);
  if (nb::hasattr(value.type(), "__dlpack__")) return from_dlpack(value, engine);
  return {};
}

Tensor to_operand(nb::handle value, std::string_view op, std::string_view operand) {
  if (value.is_none()) return {};
  const auto what = [&] { return std::string(op) + ": " + std::string(operand); };
  try {
    if (Tensor tensor = try_tensor(value); tensor.defined()) return tensor;
  } catch (const Error& error) {
    throw Error(error.code(), what() + ": " + error.what());
  }
  wrong_type(what(), "a Tensor, a NumPy array or a DLPack tensor", value);
}

Tensor to_present(nb::handle value, std::string_view op, std::string_view operand) {
  if (value.is_none()) wrong_type(std::string(op) + ": " + std::string(operand), "a tensor", value);
  return to_operand(value, op, operand);
}

std::vector<Tensor> to_tensor_list(nb::handle values, std::string_view op, std::string_view operand) {
  if (!is_sequence(values)) return {to_present(values, op, operand)};
  std::vector<Tensor> tensors;
  for (const nb::handle value : values) tensors.push_back(to_present(value, op, operand));
  return tensors;
}

std::vector<std::pair<std::string, Tensor>> to_named_tensors(const nb::dict& tensors, std::string_view what) {
  std::vector<std::pair<std::string, Tensor>> named;
  for (const auto& [key, value] : tensors) {
    const std::string name = to_text(key, std::string(what) + ": a tensor's name");
    named.emplace_back(name, to_operand(value, what, "tensor '" + detail::plain_text(name) + "'"));
  }
  return named;
}

Tensor moved_to(const Tensor& tensor, const Engine& engine) {
  if (detail::is_traced(tensor) || detail::share_memory(tensor.engine(), engine)) return tensor;
  return without_gil([&] { return tensor.to(engine); });
}

Tensor readable(const Tensor& tensor) { return moved_to(tensor, detail::host_for(tensor.engine())); }

std::optional<Engine> host_among(const std::optional<Engine>& engine) {
  return engine && detail::is_gpu(*engine) ? std::nullopt : engine;
}

nb::object tensor_or_none(const Tensor& tensor) {
  return tensor.defined() ? nb::cast(tensor, nb::rv_policy::copy) : nb::none();
}

nb::tuple tensors_or_nones(TensorList tensors) {
  nb::list list;
  for (const Tensor& tensor : tensors) list.append(tensor_or_none(tensor));
  return nb::tuple(list);
}

}  // namespace ranvier::python
