// The harnesses for models and tensors.
#include <ranvier/nn/checkpoint.hpp>
#include <ranvier/onnx.hpp>
#include <ranvier/tensor_files.hpp>

#include "fuzz/harness.hpp"
#include "run/npz.hpp"

namespace ranvier::fuzz {

/// With no folder, so that a model can name no file.
void read_onnx(std::string_view input) { onnx::load(std::as_bytes(std::span(input))).compile(); }

void read_safetensors(std::string_view input) {
  write_file("input", input);
  nn::NamedTensors model;
  for (const auto& [name, tensor] : safetensors::load("input").tensors) {
    const DType dtype = name.ends_with("bias") ? DType::bf16 : tensor.dtype();
    if (!name.starts_with("ranvier/")) model.emplace_back(name, Tensor::empty(tensor.shape(), dtype));
  }
  is_taken([&] { nn::load_weights("input", model); });
  nn::load_checkpoint("input", {.generator = Tensor::empty(2, DType::i64)});
}

void read_npy(std::string_view input) {
  write_file("input", input);
  if (input.starts_with("PK")) {
    detail::read_file("input", [](detail::InputFile& file) { tools::read_npz(file); });
  } else {
    to_string(npy::load("input"));
  }
}

}  // namespace ranvier::fuzz
