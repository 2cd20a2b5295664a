// Finding an OpenCL device, and what it says of itself.
#pragma once

#include "gpu/opencl/api.hpp"
#include "gpu/runtime/driver.hpp"

namespace ranvier::detail::gpu::opencl {

/// The answer of a `clGet...Info` function.
template <class Value, class Function, class Object>
Value ask(Function* function, Object object, cl_uint question) {
  Value value{};
  // NOLINTNEXTLINE(bugprone-sizeof-expression)
  check(function(object, question, sizeof value, static_cast<void*>(&value), nullptr), "query");
  return value;
}

/// GPUs come first.
cl_device_id device_numbered(int number);
/// Throws `unsupported` if the device is too small for our kernels.
DeviceFacts facts_of(cl_device_id device);
const char* build_options(cl_device_id device);

}  // namespace ranvier::detail::gpu::opencl
