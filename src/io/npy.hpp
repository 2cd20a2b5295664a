// The .npy format on any stream of bytes, for whoever reads or writes archives of it.
#pragma once

#include "io/file.hpp"

namespace ranvier::detail {

/// `bytes` is how many the source has.
Tensor read_npy(ByteSource source, std::uint64_t bytes, const Engine& engine);
void write_npy(ByteSink sink, const Tensor& tensor);

}  // namespace ranvier::detail
