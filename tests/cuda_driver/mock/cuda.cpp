#include <cstdlib>
#include <cstring>
#include <vector>

#include "cuda_driver/mock/mock.hpp"

struct CUctx_st {
  CUdevice device;
};
struct CUstream_st {
  CUcontext context;
};
struct CUevent_st {};
struct CUmod_st {};

namespace {

CUctx_st contexts[] = {{0}, {1}};
thread_local std::vector<CUcontext> stack;

// NOLINTNEXTLINE(performance-no-int-to-ptr)
void* on_host(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

CUresult in_context() { return stack.empty() ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS; }

template <class Value>
CUresult answer(Value* place, Value value) {
  *place = value;
  return CUDA_SUCCESS;
}

template <class Object>
CUresult make(Object** place, const Object& object = {}) {
  if (stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  ++mock::state().objects;
  return answer(place, new Object(object));
}

CUresult released() {
  --mock::state().objects;
  mock::state().stray_releases += stack.empty() ? 1 : 0;
  return in_context();
}

template <class Object>
CUresult destroy(Object* object) {
  delete object;
  return released();
}

bool is_on_device(CUdeviceptr address, std::size_t bytes) {
  const auto& all = mock::state().allocations;
  const auto after = all.upper_bound(address);
  return after != all.begin() && address + bytes <= std::prev(after)->first + std::prev(after)->second;
}

CUresult copy_if(bool valid, void* to, const void* from, std::size_t bytes) {
  if (!valid) return CUDA_ERROR_INVALID_VALUE;
  std::memcpy(to, from, bytes);
  return in_context();
}

}  // namespace

mock::State& mock::state() {
  static State state;
  return state;
}
CUcontext mock::context_of(CUdevice device) { return &contexts[device]; }
bool mock::has_current_context() { return !stack.empty(); }

// NOLINTBEGIN(readability-identifier-naming)

CUresult cuInit(unsigned /*flags*/) { return mock::state().start; }
CUresult cuDriverGetVersion(int* version) { return answer(version, 13000); }
CUresult cuGetErrorName(CUresult status, const char** name) {
  return answer<const char*>(name, status == CUDA_ERROR_LAUNCH_FAILED ? "CUDA_ERROR_LAUNCH_FAILED" : "CUDA_ERROR");
}

CUresult cuDeviceGetCount(int* count) { return answer(count, 2); }
CUresult cuDeviceGet(CUdevice* device, int number) { return answer(device, number); }
CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice /*device*/) { return answer(bytes, std::size_t{1} << 30); }
CUresult cuDeviceGetName(char* name, int room, CUdevice device) {
  std::strncpy(name, device == 0 ? "first" : "second", static_cast<std::size_t>(room));
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice /*device*/) {
  if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return answer(value, mock::state().capability / 10);
  if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) return answer(value, mock::state().capability % 10);
  return which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? answer(value, 132) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  ++mock::state().objects;
  return answer(context, mock::context_of(device));
}
CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) {
  --mock::state().objects;
  return CUDA_SUCCESS;
}
CUresult cuCtxGetCurrent(CUcontext* context) { return answer(context, stack.empty() ? nullptr : stack.back()); }
CUresult cuCtxGetDevice(CUdevice* device) {
  return stack.empty() ? in_context() : answer(device, stack.back()->device);
}
CUresult cuCtxSynchronize() {
  ++mock::state().context_waits;
  return in_context();
}
CUresult cuCtxPushCurrent(CUcontext context) {
  stack.push_back(context);
  return CUDA_SUCCESS;
}
CUresult cuCtxPopCurrent(CUcontext* context) {
  if (stack.empty()) return in_context();
  *context = stack.back();
  stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  constexpr std::size_t alignment = 256;
  mock::State& state = mock::state();
  if (stack.empty() || bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  if (bytes > state.free_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = reinterpret_cast<CUdeviceptr>(std::aligned_alloc(alignment, (bytes / alignment + 1) * alignment));
  state.allocations[*address] = bytes;
  ++state.objects;
  return CUDA_SUCCESS;
}
CUresult cuMemFree(CUdeviceptr address) {
  mock::state().allocations.erase(address);
  std::free(on_host(address));
  return released();
}
CUresult cuMemAllocAsync(CUdeviceptr* address, std::size_t bytes, CUstream /*stream*/) {
  return cuMemAlloc(address, bytes);
}
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream /*stream*/) { return cuMemFree(address); }

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t bytes, CUstream /*stream*/) {
  return copy_if(is_on_device(to, bytes), on_host(to), from, bytes);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes, CUstream /*stream*/) {
  return copy_if(is_on_device(from, bytes), to, on_host(from), bytes);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream /*stream*/) {
  return copy_if(is_on_device(to, bytes) && is_on_device(from, bytes), on_host(to), on_host(from), bytes);
}
/// All device memory is said to be on device 0.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* asked, void** answers, CUdeviceptr address) {
  const int host_type = on_host(address) == mock::state().locked ? CU_MEMORYTYPE_HOST : 0;
  const int type = is_on_device(address, 1) ? CU_MEMORYTYPE_DEVICE : host_type;
  for (unsigned i = 0; i < count; ++i) {
    *static_cast<int*>(answers[i]) = asked[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE ? type : 0;
  }
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return flags == CU_STREAM_NON_BLOCKING && !stack.empty() ? make(stream, {stack.back()}) : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuStreamDestroy(CUstream stream) { return destroy(stream); }
CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return stream == CU_STREAM_LEGACY ? cuCtxGetCurrent(context) : answer(context, stream->context);
}
CUresult cuStreamWaitEvent(CUstream /*stream*/, CUevent /*event*/, unsigned /*flags*/) {
  ++mock::state().holds;
  return in_context();
}
CUresult cuStreamSynchronize(CUstream /*stream*/) {
  ++mock::state().synchronisations;
  return in_context();
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) { return make(event); }
CUresult cuEventDestroy(CUevent event) { return destroy(event); }
CUresult cuEventRecord(CUevent /*event*/, CUstream /*stream*/) { return in_context(); }
CUresult cuEventQuery(CUevent /*event*/) { return in_context(); }
CUresult cuEventSynchronize(CUevent /*event*/) { return in_context(); }

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  const auto* text = static_cast<const char*>(image);
  mock::state().loaded_ptx = std::strstr(text, ".entry entry") != nullptr;
  return mock::state().loaded_ptx || std::strncmp(text, "\177ELF", 4) == 0 ? make(module) : CUDA_ERROR_INVALID_IMAGE;
}
CUresult cuModuleUnload(CUmodule module) { return destroy(module); }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* /*name*/) {
  return answer(function, reinterpret_cast<CUfunction>(module));
}
CUresult cuLaunchKernel(CUfunction /*function*/, unsigned groups, unsigned /*y*/, unsigned /*z*/, unsigned threads,
                        unsigned /*y*/, unsigned /*z*/, unsigned /*shared*/, CUstream stream, void** parameters,
                        void** /*extra*/) {
  if (stack.empty()) return in_context();
  return mock::state().launch ? mock::state().launch(groups, threads, stream, parameters) : CUDA_ERROR_LAUNCH_FAILED;
}

// NOLINTEND(readability-identifier-naming)
