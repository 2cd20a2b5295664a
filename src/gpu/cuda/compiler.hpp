// NVRTC, which needs neither a device nor a driver.
#pragma once

#include <memory>
#include <string>
#include <vector>

namespace ranvier::detail::gpu::cuda {

class Compiler {
 public:
  /// For a compute capability such as 90. Throws `unsupported` if NVRTC is not installed, or no longer serves it.
  Compiler(int capability, int driver_version);

  /// Its version and its options.
  const std::string& description() const { return description_; }

  /// A CUBIN, or PTX for the driver to finish if the device is newer than NVRTC. `report`, if given, gets the warnings
  /// and ptxas's account of registers and local memory.
  std::string compile(const std::string& source, std::string* report = nullptr) const;

 private:
  struct Nvrtc;

  std::shared_ptr<const Nvrtc> nvrtc_;
  bool knows_device_ = false;
  std::vector<std::string> options_;
  std::string description_;
};

}  // namespace ranvier::detail::gpu::cuda
