// Tensors in files. A damaged file is `ErrorCode::invalid_data`, and a type that Ranvier lacks
// `ErrorCode::unsupported`. What is loaded is a copy in the engine's memory. A save replaces the file whole, or if it
// fails, leaves it as it was.
#pragma once

#include <ranvier/export.h>

#include <filesystem>
#include <map>
#include <ranvier/tensor.hpp>
#include <string>

/// NumPy's format for one array. It has no bf16.
namespace ranvier::npy {

/// Takes either byte order. An array in Fortran's order keeps its strides.
RANVIER_API Tensor load(const std::filesystem::path& file, const Engine& engine = {});
RANVIER_API void save(const std::filesystem::path& file, const Tensor& tensor);

}  // namespace ranvier::npy

/// Tensors by name, with a table of text. Names and text are UTF-8.
namespace ranvier::safetensors {

struct Contents {
  std::map<std::string, Tensor> tensors{};
  std::map<std::string, std::string> metadata{};
};

RANVIER_API Contents load(const std::filesystem::path& file, const Engine& engine = {});
RANVIER_API void save(const std::filesystem::path& file, const Contents& contents);

}  // namespace ranvier::safetensors
