// Compiled kernels, in memory and on disk.
//
// A file is named by a hash of the compiler and the source, and holds that hash and one of its binary. One that fails
// either, or that the driver refuses, is compiled and written again. A folder that cannot be written only costs time.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "gpu/runtime/driver.hpp"

namespace ranvier::detail::gpu {

class KernelCache {
 public:
  using Log = std::function<void(LogLevel, std::string_view)>;
  /// `folder` is as in GpuOptions.
  KernelCache(Driver& driver, const std::optional<std::string>& folder, Log log);

  /// The kernel of an entry's text, which lives as long as the cache does.
  void* find(const std::string& entry);

 private:
  Handle load_or_compile(const std::string& source);

  Driver& driver_;
  std::string folder_;
  Log log_;
  bool warned_ = false;
  std::mutex mutex_;
  std::unordered_map<std::string, Handle> kernels_;
};

}  // namespace ranvier::detail::gpu
