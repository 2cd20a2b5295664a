// The functions of CUDA's driver API that the engine uses. The runtime API is never called.
#pragma once

#include <cuda.h>

#include "gpu/runtime/shared_library.hpp"

namespace ranvier::detail::gpu::cuda {

SharedLibrary open_driver_library();

struct Api {
  SharedLibrary library = open_driver_library();
  RANVIER_IMPORT(cuCtxGetCurrent);
  RANVIER_IMPORT(cuCtxGetDevice);
  RANVIER_IMPORT(cuCtxPopCurrent);
  RANVIER_IMPORT(cuCtxPushCurrent);
  RANVIER_IMPORT(cuCtxSynchronize);
  RANVIER_IMPORT(cuDeviceGet);
  RANVIER_IMPORT(cuDeviceGetAttribute);
  RANVIER_IMPORT(cuDeviceGetCount);
  RANVIER_IMPORT(cuDeviceGetName);
  RANVIER_IMPORT(cuDevicePrimaryCtxRelease);
  RANVIER_IMPORT(cuDevicePrimaryCtxRetain);
  RANVIER_IMPORT(cuDeviceTotalMem);
  RANVIER_IMPORT(cuDriverGetVersion);
  RANVIER_IMPORT(cuEventCreate);
  RANVIER_IMPORT(cuEventDestroy);
  RANVIER_IMPORT(cuEventQuery);
  RANVIER_IMPORT(cuEventRecord);
  RANVIER_IMPORT(cuEventSynchronize);
  RANVIER_IMPORT(cuGetErrorName);
  RANVIER_IMPORT(cuInit);
  RANVIER_IMPORT(cuLaunchKernel);
  RANVIER_IMPORT(cuMemAlloc);
  RANVIER_IMPORT(cuMemAllocAsync);
  RANVIER_IMPORT(cuMemFree);
  RANVIER_IMPORT(cuMemFreeAsync);
  RANVIER_IMPORT(cuMemcpyDtoDAsync);
  RANVIER_IMPORT(cuMemcpyDtoHAsync);
  RANVIER_IMPORT(cuMemcpyHtoDAsync);
  RANVIER_IMPORT(cuModuleGetFunction);
  RANVIER_IMPORT(cuModuleLoadData);
  RANVIER_IMPORT(cuModuleUnload);
  RANVIER_IMPORT(cuPointerGetAttributes);
  RANVIER_IMPORT(cuStreamCreate);
  RANVIER_IMPORT(cuStreamDestroy);
  RANVIER_IMPORT(cuStreamGetCtx);
  RANVIER_IMPORT(cuStreamSynchronize);
  RANVIER_IMPORT(cuStreamWaitEvent);
};

/// Throws `unsupported` if there is no driver.
const Api& api();

const char* name_of(CUresult status);
void check(CUresult status, const char* call);

/// The toolkit's library with this name, such as "libnvrtc.so", in the newest major version that the driver can run.
/// Versions are as CUDA writes them: 13000.
SharedLibrary open_toolkit_library(const std::string& name, int driver_version);

}  // namespace ranvier::detail::gpu::cuda
