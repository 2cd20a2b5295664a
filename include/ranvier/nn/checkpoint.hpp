// Weights and whole runs in safetensors files, with a format version and a checksum for each tensor.
//
// A save replaces the file whole or not at all. A load writes into the tensors that it is given, so Programs that use
// them stay valid, and it writes nothing until all has been checked. A damaged or mismatched file is
// `ErrorCode::invalid_data`, and a newer format `ErrorCode::unsupported`. A read-only tensor stands for a setting: it
// is not written, and the file's must equal it.
//
//   const nn::Checkpoint run{net.state(), optimizer.state(), loader.state()};
//   if (std::filesystem::exists(file)) nn::load_checkpoint(file, run);
//   ...
//   nn::save_checkpoint(file, run);
#pragma once

#include <ranvier/export.h>

#include <filesystem>
#include <map>
#include <ranvier/nn/module.hpp>
#include <string>

namespace ranvier::nn {

/// The live tensors of a run. A part that is empty or absent is neither saved nor loaded.
struct Checkpoint {
  NamedTensors model{};
  NamedTensors optimizer{};
  NamedTensors loader{};
  /// Anything else, such as the best score so far or the state of a second optimiser.
  NamedTensors extra{};
  Tensor generator = nn::generator();
};

/// `metadata` is any UTF-8 of yours.
RANVIER_API void save_checkpoint(const std::filesystem::path& file, const Checkpoint& checkpoint,
                                 const std::map<std::string, std::string>& metadata = {});
/// Each part must have the names, the shapes and the types that it has in the file. Returns your metadata.
RANVIER_API std::map<std::string, std::string> load_checkpoint(const std::filesystem::path& file,
                                                               const Checkpoint& checkpoint);

struct WeightLoadOptions {
  /// Whether a tensor that the file lacks is left as it is.
  bool allow_missing = false;
  /// Whether the file may have other weights too.
  bool allow_unused = false;
};

/// What PyTorch's `load_state_dict` takes. A tied weight is written under each of its names.
RANVIER_API void save_weights(const std::filesystem::path& file, const NamedTensors& model);
/// From such a file, a checkpoint, or a state dict of PyTorch's. Floats of another type are converted. A tied weight
/// needs only one of its names.
RANVIER_API void load_weights(const std::filesystem::path& file, const NamedTensors& model,
                              const WeightLoadOptions& options = {});
/// The same from tensors in memory.
RANVIER_API void load_weights(const NamedTensors& source, const NamedTensors& model,
                              const WeightLoadOptions& options = {});

}  // namespace ranvier::nn
