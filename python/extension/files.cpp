// What ranvier/safetensors.py calls. NumPy reads its own formats.
#include <ranvier/tensor_files.hpp>

#include "base/text.hpp"
#include "bindings.hpp"

namespace ranvier::python {
namespace {

std::string to_text(nb::handle value, std::string_view what) {
  if (!PyUnicode_Check(value.ptr())) wrong_type(what, "a string", value);
  const auto encoded = nb::borrow<nb::bytes>(checked(PyUnicode_AsUTF8String(value.ptr())));
  return {encoded.c_str(), encoded.size()};
}

nb::tuple load_safetensors(const nb::bytes& path, const Engine& engine) {
  const std::filesystem::path file = to_path(path);
  const safetensors::Contents contents = without_gil([&] { return safetensors::load(file, engine); });
  nb::dict tensors;
  for (const auto& [name, tensor] : contents.tensors) tensors[from_text(name)] = nb::cast(tensor, nb::rv_policy::copy);
  return nb::make_tuple(tensors, from_texts(contents.metadata));
}

void save_safetensors(const nb::bytes& path, const nb::dict& tensors, const nb::dict& metadata) {
  safetensors::Contents contents;
  for (const auto& [key, value] : tensors) {
    const std::string name = to_text(key, "save: a tensor's name");
    contents.tensors[name] = to_operand(value, "save", "tensor '" + detail::plain_text(name) + "'");
  }
  for (const auto& [key, value] : metadata) {
    contents.metadata[to_text(key, "save: a key of the metadata")] = to_text(value, "save: a value of the metadata");
  }
  const std::filesystem::path file = to_path(path);
  without_gil([&] { safetensors::save(file, contents); });
}

}  // namespace

void bind_files(nb::module_& module) {
  module.def("load_safetensors", load_safetensors);
  module.def("save_safetensors", save_safetensors);
}

}  // namespace ranvier::python
