#include "gpu/cuda/primary_context.hpp"

#include <algorithm>

#include "base/format.hpp"

namespace ranvier::detail::gpu::cuda {
namespace {

constexpr int oldest_driver = 12000;

CUdevice device_of_stream(CUstream stream) {
  CUcontext context = nullptr;
  check(api().cuStreamGetCtx(stream, &context), "cuStreamGetCtx");
  const PrimaryContext::Current current(context);
  CUdevice device = 0;
  check(api().cuCtxGetDevice(&device), "cuCtxGetDevice");
  return device;
}

CUdevice device_numbered(int number) {
  int count = 0;
  check(api().cuDeviceGetCount(&count), "cuDeviceGetCount");
  if (number < 0 || number >= count) {
    fail(ErrorCode::unsupported, "engine: there is no CUDA device {}; the driver has {}", number, count);
  }
  CUdevice device = 0;
  check(api().cuDeviceGet(&device, number), "cuDeviceGet");
  return device;
}

}  // namespace

PrimaryContext::Current::Current(CUcontext context) {
  CUcontext before = nullptr;
  check(api().cuCtxGetCurrent(&before), "cuCtxGetCurrent");
  pushed_ = before != context;
  if (pushed_) check(api().cuCtxPushCurrent(context), "cuCtxPushCurrent");
}

PrimaryContext::Current::~Current() {
  if (pushed_) pop();
}

PrimaryContext::PrimaryContext(const GpuOptions& options) {
  const CUresult started = api().cuInit(0);
  if (started == CUDA_ERROR_NO_DEVICE) fail(ErrorCode::unsupported, "engine: NVIDIA's driver finds no CUDA device");
  if (started != CUDA_SUCCESS) {
    fail(ErrorCode::unsupported, "engine: NVIDIA's driver does not start: cuInit failed with {}", name_of(started));
  }
  check(api().cuDriverGetVersion(&driver_version_), "cuDriverGetVersion");
  if (driver_version_ < oldest_driver) {
    fail(ErrorCode::unsupported, "engine: NVIDIA's driver is for CUDA {}, but {} or newer is needed",
         driver_version_ / 1000, oldest_driver / 1000);
  }
  // The two default streams belong to whichever context is current.
  auto* stream = static_cast<CUstream>(options.queue);
  const bool has_context = stream && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD;
  device_ = has_context ? device_of_stream(stream) : device_numbered(options.device);
  check(api().cuDevicePrimaryCtxRetain(&context_, device_), "cuDevicePrimaryCtxRetain");
}

PrimaryContext::~PrimaryContext() {
  if (generation_ == fork_generation()) api().cuDevicePrimaryCtxRelease(device_);
}

int PrimaryContext::attribute(CUdevice_attribute which) const {
  int value = 0;
  check(api().cuDeviceGetAttribute(&value, which, device_), "cuDeviceGetAttribute");
  return value;
}

Handle PrimaryContext::allocate(Index bytes) const {
  const Current current = enter();
  CUdeviceptr memory = 0;
  const CUresult status = api().cuMemAlloc(&memory, static_cast<std::size_t>(std::max<Index>(bytes, 1)));
  if (status == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  check(status, "cuMemAlloc");
  return own(plain_pointer(memory), [](void* address) {
    api().cuCtxSynchronize();  // cuMemFree may wait for queued work, but does not promise to.
    api().cuMemFree(device_pointer(address));
  });
}

Handle PrimaryContext::allocate_in(CUstream stream, Index bytes) const {
  const Current current = enter();
  CUdeviceptr memory = 0;
  const CUresult status = api().cuMemAllocAsync(&memory, static_cast<std::size_t>(bytes), stream);
  if (status == CUDA_ERROR_NOT_SUPPORTED) {
    Handle plain = allocate(bytes);
    check(plain ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY, "cuMemAlloc");
    return plain;
  }
  check(status, "cuMemAllocAsync");
  return own(plain_pointer(memory), [stream](void* address) { api().cuMemFreeAsync(device_pointer(address), stream); });
}

bool PrimaryContext::try_to_push() const noexcept {
  return generation_ == fork_generation() && api().cuCtxPushCurrent(context_) == CUDA_SUCCESS;
}

void PrimaryContext::pop() noexcept {
  CUcontext popped = nullptr;
  api().cuCtxPopCurrent(&popped);
}

}  // namespace ranvier::detail::gpu::cuda
