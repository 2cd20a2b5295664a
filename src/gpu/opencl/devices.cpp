#include "gpu/opencl/devices.hpp"

#include <algorithm>
#include <vector>

#include "base/format.hpp"
#include "base/text.hpp"

namespace ranvier::detail::gpu::opencl {
namespace {

template <class Value>
Value about(cl_device_id device, cl_device_info question) {
  return ask<Value>(api().clGetDeviceInfo, device, question);
}

std::string text_about(cl_device_id device, cl_device_info question) {
  std::size_t bytes = 0;
  check(api().clGetDeviceInfo(device, question, 0, nullptr, &bytes), "clGetDeviceInfo");
  std::string text(bytes, '\0');
  check(api().clGetDeviceInfo(device, question, bytes, text.data(), nullptr), "clGetDeviceInfo");
  return plain_text(text.substr(0, text.find('\0')));
}

bool is_gpu(cl_device_id device) { return (about<cl_device_type>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0; }

/// The loader fails where it has no platform, and a platform where it has no device.
std::vector<cl_device_id> all_devices() {
  std::vector<cl_device_id> devices;
  cl_uint count = 0;
  if (api().clGetPlatformIDs(0, nullptr, &count) != CL_SUCCESS || count == 0) return devices;
  std::vector<cl_platform_id> platforms(count);
  check(api().clGetPlatformIDs(count, platforms.data(), nullptr), "clGetPlatformIDs");
  for (cl_platform_id platform : platforms) {
    if (api().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS || count == 0) continue;
    devices.resize(devices.size() + count);
    check(api().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, &devices[devices.size() - count], nullptr),
          "clGetDeviceIDs");
  }
  std::ranges::stable_partition(devices, is_gpu);
  return devices;
}

}  // namespace

cl_device_id device_numbered(int number) {
  const std::vector<cl_device_id> devices = all_devices();
  if (devices.empty())
    fail(ErrorCode::unsupported, "engine: OpenCL has no device; install its driver, or PoCL for the CPU");
  if (number < 0 || number >= std::ssize(devices)) {
    fail(ErrorCode::unsupported, "engine: there is no OpenCL device {}; there are {}", number, devices.size());
  }
  return devices[static_cast<std::size_t>(number)];
}

const char* build_options(cl_device_id device) {
  const bool exact =
      (about<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
  return exact ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt" : "-cl-std=CL1.2 -w";
}

DeviceFacts facts_of(cl_device_id device) {
  const std::string name = text_about(device, CL_DEVICE_NAME);
  const auto threads = about<std::size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE);
  const auto shared_bytes = static_cast<Index>(about<cl_ulong>(device, CL_DEVICE_LOCAL_MEM_SIZE));
  if (threads < most_threads || shared_bytes < most_shared_bytes) {
    fail(ErrorCode::unsupported, "engine: {} has work-groups of {} threads and {} bytes, but {} and {} are needed",
         name, threads, shared_bytes, most_threads, most_shared_bytes);
  }
  return {.kind = "opencl",
          .name = name,
          .compiler = formatted("{}|{}|{}|{}", name, text_about(device, CL_DEVICE_VERSION),
                                text_about(device, CL_DRIVER_VERSION), build_options(device)),
          .compute_units = static_cast<int>(about<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS)),
          .is_cpu = (about<cl_device_type>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0 && !is_gpu(device),
          .memory_bytes = static_cast<Index>(about<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_SIZE))};
}

}  // namespace ranvier::detail::gpu::opencl
