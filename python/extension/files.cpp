// What ranvier/safetensors.py calls. NumPy reads its own formats.
#include <ranvier/tensor_files.hpp>

#include "bindings.hpp"

namespace ranvier::python {
namespace {

nb::tuple load_safetensors(const nb::bytes& path, const Engine& engine) {
  const std::filesystem::path file = to_path(path);
  const safetensors::Contents contents = without_gil([&] { return safetensors::load(file, engine); });
  nb::dict tensors;
  for (const auto& [name, tensor] : contents.tensors) tensors[from_text(name)] = nb::cast(tensor, nb::rv_policy::copy);
  return nb::make_tuple(tensors, from_texts(contents.metadata));
}

void save_safetensors(const nb::bytes& path, const nb::dict& tensors, const nb::dict& metadata) {
  safetensors::Contents contents{.metadata = to_texts(metadata, "save", "the metadata")};
  for (const auto& [name, tensor] : to_named_tensors(tensors, "save")) contents.tensors[name] = tensor;
  const std::filesystem::path file = to_path(path);
  without_gil([&] { safetensors::save(file, contents); });
}

}  // namespace

void bind_files(nb::module_& module) {
  module.def("load_safetensors", load_safetensors);
  module.def("save_safetensors", save_safetensors);
}

}  // namespace ranvier::python
