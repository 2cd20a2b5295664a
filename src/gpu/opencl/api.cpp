#include "gpu/opencl/api.hpp"

#include "base/format.hpp"

namespace ranvier::detail::gpu::opencl {

const Api& api() {
  static const Api* const functions = new Api;
  return *functions;
}

void check(cl_int status, const char* call) {
  if (status == CL_SUCCESS) return;
  if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY) {
    fail(ErrorCode::out_of_memory, "OpenCL's {} ran out of memory", call);
  }
  fail(ErrorCode::internal, "OpenCL's {} failed with status {}", call, status);
}

}  // namespace ranvier::detail::gpu::opencl
