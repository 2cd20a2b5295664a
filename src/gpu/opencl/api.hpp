// The functions of OpenCL 1.2 that the engine uses, from the system's loader.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "gpu/runtime/shared_library.hpp"

namespace ranvier::detail::gpu::opencl {

struct Api {
  /// The one that the process already has comes first, since a simulator or a profiler is preloaded in the loader's
  /// place.
  SharedLibrary library =
      SharedLibrary::process_if_it_has("clGetPlatformIDs")
          .value_or(SharedLibrary{"libOpenCL.so.1", "/System/Library/Frameworks/OpenCL.framework/OpenCL"});
  RANVIER_IMPORT(clBuildProgram);
  RANVIER_IMPORT(clCreateBuffer);
  RANVIER_IMPORT(clCreateCommandQueue);
  RANVIER_IMPORT(clCreateContext);
  RANVIER_IMPORT(clCreateKernel);
  RANVIER_IMPORT(clCreateProgramWithBinary);
  RANVIER_IMPORT(clCreateProgramWithSource);
  RANVIER_IMPORT(clEnqueueBarrierWithWaitList);
  RANVIER_IMPORT(clEnqueueCopyBuffer);
  RANVIER_IMPORT(clEnqueueMarkerWithWaitList);
  RANVIER_IMPORT(clEnqueueNDRangeKernel);
  RANVIER_IMPORT(clEnqueueReadBuffer);
  RANVIER_IMPORT(clEnqueueWriteBuffer);
  RANVIER_IMPORT(clFlush);
  RANVIER_IMPORT(clGetCommandQueueInfo);
  RANVIER_IMPORT(clGetDeviceIDs);
  RANVIER_IMPORT(clGetDeviceInfo);
  RANVIER_IMPORT(clGetEventInfo);
  RANVIER_IMPORT(clGetMemObjectInfo);
  RANVIER_IMPORT(clGetPlatformIDs);
  RANVIER_IMPORT(clGetProgramBuildInfo);
  RANVIER_IMPORT(clGetProgramInfo);
  RANVIER_IMPORT(clReleaseCommandQueue);
  RANVIER_IMPORT(clReleaseContext);
  RANVIER_IMPORT(clReleaseEvent);
  RANVIER_IMPORT(clReleaseKernel);
  RANVIER_IMPORT(clReleaseMemObject);
  RANVIER_IMPORT(clReleaseProgram);
  RANVIER_IMPORT(clRetainCommandQueue);
  RANVIER_IMPORT(clRetainContext);
  RANVIER_IMPORT(clRetainMemObject);
  RANVIER_IMPORT(clSetKernelArg);
  RANVIER_IMPORT(clWaitForEvents);
};

/// Throws `unsupported` if there is no loader.
const Api& api();

/// Throws unless the status of this call is success.
void check(cl_int status, const char* call);

}  // namespace ranvier::detail::gpu::opencl
