// The text of src/gpu/kernels.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace ranvier::detail::gpu {

struct KernelFile {
  std::string_view name;
  std::string_view text;
};

std::span<const KernelFile> kernel_files();

/// `text`, with each line `#include "NAME"` replaced by that file the first time, and by nothing after that.
std::string with_includes(std::string_view text);

}  // namespace ranvier::detail::gpu
