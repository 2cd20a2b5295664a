// NumPy's .npz format: a zip archive of .npy files.
#pragma once

#include <string>
#include <vector>

#include "io/file.hpp"

namespace ranvier::tools {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Compressed or not, in the archive's order.
std::vector<NamedTensor> read_npz(detail::InputFile& file);

/// Uncompressed, and up to 4 GiB. The names must be distinct results of `member_name`.
void write_npz(detail::ByteSink sink, const std::vector<NamedTensor>& members);

/// What whoever unpacks an archive can take only for a file's name: all but letters, digits, '-' and inner dots
/// become '_'.
std::string member_name(std::string_view name);

}  // namespace ranvier::tools
