#include "gpu/cuda/api.hpp"

#include "base/format.hpp"

namespace ranvier::detail::gpu::cuda {

SharedLibrary open_driver_library() {
  SharedLibrary library{"libcuda.so.1"};
  if (!library) fail(ErrorCode::unsupported, "engine: NVIDIA's driver is not installed ({})", library.failure());
  return library;
}

const Api& api() {
  static const Api* const functions = new Api;
  return *functions;
}

const char* name_of(CUresult status) {
  const char* name = nullptr;
  return api().cuGetErrorName(status, &name) == CUDA_SUCCESS ? name : "an unknown status";
}

void check(CUresult status, const char* call) {
  if (status == CUDA_SUCCESS) return;
  if (status == CUDA_ERROR_OUT_OF_MEMORY) fail(ErrorCode::out_of_memory, "CUDA's {} ran out of memory", call);
  fail(ErrorCode::internal, "CUDA's {} failed with {}", call, name_of(status));
}

SharedLibrary open_toolkit_library(const std::string& name, int driver_version) {
  const std::string newest = name + (driver_version >= 13000 ? ".13" : ".12");
  return {newest.c_str(), ("/usr/local/cuda/lib64/" + newest).c_str(), (name + ".12").c_str()};
}

}  // namespace ranvier::detail::gpu::cuda
