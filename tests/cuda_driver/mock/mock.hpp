// Stand-ins for NVIDIA's driver and cuBLASLt. Their device memory is the host's and work is done at once, but they hold
// callers to the rules: a current context, aligned tensors, attributes of the right size. Kernels are not run.
#pragma once

#include <cuda.h>

#include <functional>
#include <map>
#include <string>

namespace mock {

struct State {
  CUresult start = CUDA_SUCCESS;
  int capability = 90;
  std::size_t free_bytes = std::size_t{1} << 30;
  /// The one address that is page-locked.
  const void* locked = nullptr;
  std::function<CUresult(unsigned groups, unsigned threads, CUstream stream, void** parameters)> launch{};

  /// Retained contexts, streams, events, modules and allocations.
  int objects = 0;
  /// Releases outside the context, which can only be counted.
  int stray_releases = 0;
  /// Of a stream and of the context by the host, and of a stream for an event.
  int synchronisations = 0;
  int context_waits = 0;
  int holds = 0;
  bool loaded_ptx = false;
  std::map<CUdeviceptr, std::size_t> allocations{};
};

State& state();
/// The devices are 0 and 1.
CUcontext context_of(CUdevice device);
bool has_current_context();
/// How often cublasLtMatmul has run, and whether it was last allowed TF32.
int products();
bool used_tf32();

}  // namespace mock
