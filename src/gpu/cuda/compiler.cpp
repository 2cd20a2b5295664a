#include "gpu/cuda/compiler.hpp"

#include <nvrtc.h>

#include <algorithm>

#include "base/format.hpp"
#include "gpu/cuda/api.hpp"

namespace ranvier::detail::gpu::cuda {

struct Compiler::Nvrtc {
  SharedLibrary library;
  RANVIER_IMPORT(nvrtcCompileProgram);
  RANVIER_IMPORT(nvrtcCreateProgram);
  RANVIER_IMPORT(nvrtcDestroyProgram);
  RANVIER_IMPORT(nvrtcGetCUBIN);
  RANVIER_IMPORT(nvrtcGetCUBINSize);
  RANVIER_IMPORT(nvrtcGetErrorString);
  RANVIER_IMPORT(nvrtcGetNumSupportedArchs);
  RANVIER_IMPORT(nvrtcGetPTX);
  RANVIER_IMPORT(nvrtcGetPTXSize);
  RANVIER_IMPORT(nvrtcGetProgramLog);
  RANVIER_IMPORT(nvrtcGetProgramLogSize);
  RANVIER_IMPORT(nvrtcGetSupportedArchs);
  RANVIER_IMPORT(nvrtcVersion);

  void check(nvrtcResult status, const char* call) const {
    if (status == NVRTC_SUCCESS) return;
    fail(status == NVRTC_ERROR_OUT_OF_MEMORY ? ErrorCode::out_of_memory : ErrorCode::internal, "{} failed with {}",
         call, nvrtcGetErrorString(status));
  }

  std::string read(nvrtcProgram program, decltype(::nvrtcGetPTXSize)* get_size, decltype(::nvrtcGetPTX)* get,
                   const char* call) const {
    std::size_t size = 0;
    check(get_size(program, &size), call);
    std::string bytes(size, '\0');
    check(get(program, bytes.data()), call);
    return bytes;
  }

  /// Ascending.
  std::vector<int> capabilities() const {
    int count = 0;
    check(nvrtcGetNumSupportedArchs(&count), "nvrtcGetNumSupportedArchs");
    std::vector<int> all(static_cast<std::size_t>(count));
    check(nvrtcGetSupportedArchs(all.data()), "nvrtcGetSupportedArchs");
    return all;
  }
};

Compiler::Compiler(int capability, int driver_version) {
  const SharedLibrary library = open_toolkit_library("libnvrtc.so", driver_version);
  if (!library) {
    fail(ErrorCode::unsupported, "engine: NVRTC, which is part of the CUDA toolkit, is not installed ({})",
         library.failure());
  }
  nvrtc_ = std::make_shared<const Nvrtc>(Nvrtc{library});
  int major = 0;
  int minor = 0;
  nvrtc_->check(nvrtc_->nvrtcVersion(&major, &minor), "nvrtcVersion");

  const std::vector<int> known = nvrtc_->capabilities();
  const auto newer = std::ranges::upper_bound(known, capability);
  if (newer == known.begin()) {
    fail(ErrorCode::unsupported, "engine: the device's compute capability, {}.{}, is too old for NVRTC {}.{}",
         capability / 10, capability % 10, major, minor);
  }
  const int nearest = *std::prev(newer);
  knows_device_ = nearest == capability;
  options_ = {formatted("--gpu-architecture={}_{}", knows_device_ ? "sm" : "compute", nearest), "--std=c++17",
              "--fmad=false"};
  // Its cache would double ours, and starts the driver.
  if (std::pair(major, minor) >= std::pair(12, 9)) options_.emplace_back("--no-cache");
  description_ = formatted("NVRTC {}.{}", major, minor);
  for (const std::string& option : options_) description_ += ' ' + option;
}

std::string Compiler::compile(const std::string& source, std::string* report) const {
  const Nvrtc& nvrtc = *nvrtc_;
  nvrtcProgram program = nullptr;
  nvrtc.check(nvrtc.nvrtcCreateProgram(&program, source.c_str(), "entry", 0, nullptr, nullptr), "nvrtcCreateProgram");
  const std::unique_ptr<nvrtcProgram, decltype(::nvrtcDestroyProgram)*> owner(&program, nvrtc.nvrtcDestroyProgram);

  std::vector<const char*> options;
  for (const std::string& option : options_) options.push_back(option.c_str());
  if (report) options.push_back("--ptxas-options=--verbose");
  const nvrtcResult status = nvrtc.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  std::string log = nvrtc.read(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, "nvrtcGetProgramLog");
  std::erase(log, '\0');
  if (status != NVRTC_SUCCESS && !log.empty()) fail(ErrorCode::internal, "a kernel does not compile:\n{}", log);
  nvrtc.check(status, "nvrtcCompileProgram");
  if (report) *report = std::move(log);
  return knows_device_ ? nvrtc.read(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, "nvrtcGetCUBIN")
                       : nvrtc.read(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX, "nvrtcGetPTX");
}

}  // namespace ranvier::detail::gpu::cuda
