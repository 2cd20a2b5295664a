// The GPU engines that this build has.
#include <ranvier/engine.hpp>

#include "base/format.hpp"
#include "gpu/runtime/driver.hpp"

namespace ranvier {

Engine Engine::opencl([[maybe_unused]] GpuOptions options) {  // NOLINT(performance-unnecessary-value-param)
#ifdef RANVIER_WITH_OPENCL
  return detail::gpu::make_engine(detail::gpu::open_opencl(options), options);
#else
  detail::fail(ErrorCode::unsupported, "engine: this library was built without OpenCL's and CLBlast's headers");
#endif
}

Engine Engine::cuda([[maybe_unused]] GpuOptions options) {  // NOLINT(performance-unnecessary-value-param)
#ifdef RANVIER_WITH_CUDA
  return detail::gpu::make_engine(detail::gpu::open_cuda(options), options);
#else
  detail::fail(ErrorCode::unsupported, "engine: this library was built without the headers of CUDA and cuDNN");
#endif
}

}  // namespace ranvier
