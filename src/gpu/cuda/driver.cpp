// The driver for CUDA.
#include <mutex>

#include "base/format.hpp"
#include "base/small_vector.hpp"
#include "gpu/cuda/compiler.hpp"
#include "gpu/cuda/cublas.hpp"
#include "gpu/cuda/cudnn.hpp"
#include "gpu/cuda/planners.hpp"

namespace ranvier::detail::gpu {
namespace cuda {
namespace {

CUstream as_stream(void* queue) { return static_cast<CUstream>(queue); }
CUevent as_event(void* event) { return static_cast<CUevent>(event); }

/// A library is opened by the first plan that asks for it, since that takes time and the device's memory.
template <class Library>
class OpenedOnDemand {
 public:
  Library* get(const PrimaryContext& context) {
    const std::lock_guard lock(mutex_);
    if (!library_) library_ = Library::open(context);
    return library_->get();
  }

 private:
  std::mutex mutex_;
  std::optional<std::unique_ptr<Library>> library_;
};

class CudaDriver final : public Driver {
 public:
  explicit CudaDriver(const GpuOptions& options)
      : context_(std::make_shared<PrimaryContext>(options)),
        compiler_(10 * context_->attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                      context_->attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
                  context_->driver_version()) {
    char name[256] = {};
    check(cu_.cuDeviceGetName(name, sizeof name - 1, context_->device()), "cuDeviceGetName");
    std::size_t bytes = 0;
    check(cu_.cuDeviceTotalMem(&bytes, context_->device()), "cuDeviceTotalMem");
    facts_ = {.kind = "cuda",
              .name = name,
              .compiler = compiler_.description(),
              .compute_units = context_->attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
              .memory_bytes = static_cast<Index>(bytes),
              .has_addresses = true,
              .number = context_->device()};
  }

  const DeviceFacts& facts() const override { return facts_; }
  std::span<const Planner> library_planners() const override;
  /// Null if it is not installed, or does not start.
  Cudnn* cudnn() { return cudnn_.get(*context_); }
  Cublas* cublas() { return cublas_.get(*context_); }

  Handle allocate(Index bytes) override { return context_->allocate(bytes); }

  /// The address may lie anywhere in the caller's allocation, so it says nothing of how far a tensor may reach.
  Foreign adopt_buffer(void* buffer) override {
    if (buffer) {
      const auto current = context_->enter();
      const Whereabouts place = whereabouts_of(buffer);
      require(place.memory_type == CU_MEMORYTYPE_DEVICE, "borrow: the address is not in the memory of a CUDA device");
      require(place.device == context_->device(), "borrow: the address is on CUDA device {}, but the engine is on {}",
              place.device, context_->device());
    }
    return {unowned(buffer), -1};
  }

  Handle make_queue(void* callers) override {
    const auto current = context_->enter();
    CUstream stream = as_stream(callers);
    if (!stream) {
      check(cu_.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "cuStreamCreate");
      return context_->own(stream, cu_.cuStreamDestroy);
    }
    require(stream != CU_STREAM_PER_THREAD, "stream: CU_STREAM_PER_THREAD is another queue on each thread");
    CUcontext context = nullptr;
    check(cu_.cuStreamGetCtx(stream, &context), "cuStreamGetCtx");
    require(context == context_->handle(), "stream: the CUstream is not of the primary context of CUDA device {}",
            context_->device());
    return unowned(stream);
  }

  /// The driver has read pageable memory when the call returns, but reads page-locked memory in the stream's turn.
  void upload(void* queue, Address to, const void* from, Index bytes) override {
    const auto current = context_->enter();
    check(cu_.cuMemcpyHtoDAsync(device_pointer(to), from, static_cast<std::size_t>(bytes), as_stream(queue)),
          "cuMemcpyHtoDAsync");
    if (whereabouts_of(from).memory_type != 0) check(cu_.cuStreamSynchronize(as_stream(queue)), "cuStreamSynchronize");
  }

  void download(void* queue, void* to, Address from, Index bytes) override {
    const auto current = context_->enter();
    check(cu_.cuMemcpyDtoHAsync(to, device_pointer(from), static_cast<std::size_t>(bytes), as_stream(queue)),
          "cuMemcpyDtoHAsync");
    check(cu_.cuStreamSynchronize(as_stream(queue)), "cuStreamSynchronize");
  }

  void copy(void* queue, Address to, Address from, Index bytes) override {
    const auto current = context_->enter();
    check(cu_.cuMemcpyDtoDAsync(device_pointer(to), device_pointer(from), static_cast<std::size_t>(bytes),
                                as_stream(queue)),
          "cuMemcpyDtoDAsync");
  }

  Handle record(void* queue) override {
    const auto current = context_->enter();
    CUevent event = nullptr;
    check(cu_.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
    Handle handle = context_->own(event, cu_.cuEventDestroy);
    check(cu_.cuEventRecord(event, as_stream(queue)), "cuEventRecord");
    return handle;
  }

  /// Work that has failed is done too, and `wait` throws its error.
  bool is_done(void* event) override {
    const auto current = context_->enter();
    return cu_.cuEventQuery(as_event(event)) != CUDA_ERROR_NOT_READY;
  }

  void wait(void* event) override {
    const auto current = context_->enter();
    check(cu_.cuEventSynchronize(as_event(event)), "cuEventSynchronize");
  }

  void hold_until(void* queue, void* event) override {
    const auto current = context_->enter();
    check(cu_.cuStreamWaitEvent(as_stream(queue), as_event(event), CU_EVENT_WAIT_DEFAULT), "cuStreamWaitEvent");
  }

  /// Only the legacy stream is sure to be there still.
  void follow_visitor(void* queue, void* callers) override {
    if (as_stream(callers) == CU_STREAM_LEGACY) return hold_until(queue, record(callers).get());
    const auto current = context_->enter();
    check(cu_.cuCtxSynchronize(), "cuCtxSynchronize");
  }

  Compiled compile(const std::string& source, bool /*wants_binary*/) override {
    Compiled compiled{nullptr, compiler_.compile(source)};
    check(load_module(compiled.binary, compiled.kernel), "cuModuleLoadData");
    return compiled;
  }

  Handle load(std::string_view binary) override {
    Handle kernel;
    return load_module(std::string(binary), kernel) == CUDA_SUCCESS ? kernel : nullptr;
  }

  void launch(void* queue, void* kernel, Index groups, int threads, std::span<void* const> buffers,
              std::span<const Index> numbers) override {
    SmallVector<void*, 32> parameters;
    for (void* const& buffer : buffers) parameters.push_back(const_cast<void*>(static_cast<const void*>(&buffer)));
    parameters.push_back(const_cast<Index*>(numbers.data()));
    const auto current = context_->enter();
    check(cu_.cuLaunchKernel(static_cast<CUfunction>(kernel), static_cast<unsigned>(groups), 1, 1,
                             static_cast<unsigned>(threads), 1, 1, 0, as_stream(queue), parameters.data(), nullptr),
          "cuLaunchKernel");
  }

 private:
  struct Whereabouts {
    /// A CUmemorytype, or 0 for memory that the driver knows nothing of.
    unsigned memory_type = 0;
    int device = 0;
  };

  static Handle unowned(void* object) {
    return {object, [](void* /*callers*/) {}};
  }

  Whereabouts whereabouts_of(const void* address) const {
    Whereabouts place;
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void* answers[] = {&place.memory_type, &place.device};
    check(cu_.cuPointerGetAttributes(2, asked, answers, device_pointer(address)), "cuPointerGetAttributes");
    return place;
  }

  /// The kernel's handle keeps its module.
  CUresult load_module(const std::string& binary, Handle& kernel) const {
    const auto current = context_->enter();
    CUmodule module = nullptr;
    if (const CUresult status = cu_.cuModuleLoadData(&module, binary.c_str()); status != CUDA_SUCCESS) return status;
    const Handle owner = context_->own(module, cu_.cuModuleUnload);
    CUfunction function = nullptr;
    const CUresult status = cu_.cuModuleGetFunction(&function, module, "entry");
    kernel = Handle(owner, function);
    return status;
  }

  const Api& cu_ = api();
  std::shared_ptr<const PrimaryContext> context_;
  Compiler compiler_;
  DeviceFacts facts_;
  OpenedOnDemand<Cudnn> cudnn_;
  OpenedOnDemand<Cublas> cublas_;
};

CudaDriver& driver_of(const Recipe& recipe) { return static_cast<CudaDriver&>(*recipe.target().driver); }

template <Declined (*plan)(Recipe&, const Call&, Cudnn&)>
Declined with_cudnn(Recipe& recipe, const Call& call) {
  Cudnn* cudnn = driver_of(recipe).cudnn();
  return cudnn ? plan(recipe, call, *cudnn) : "cuDNN 9 is not installed, or does not start on this device";
}

Declined with_cublas(Recipe& recipe, const Call& call) {
  Cublas* cublas = driver_of(recipe).cublas();
  return cublas ? plan_matmul(recipe, call, *cublas) : "cuBLASLt is not installed, or does not start on this device";
}

std::span<const Planner> CudaDriver::library_planners() const {
  static constexpr Planner planners[] = {
      {"attention", "cudnn_attention", with_cudnn<plan_attention>},
      {"attention_backward", "cudnn_attention", with_cudnn<plan_attention_backward>},
      {"conv", "cudnn_winograd", with_cudnn<plan_winograd_convolution>},
      {"conv", "cudnn", with_cudnn<plan_convolution>},
      {"conv_backward_data", "cudnn_winograd", with_cudnn<plan_winograd_convolution>},
      {"conv_backward_data", "cudnn", with_cudnn<plan_convolution>},
      {"conv_backward_weight", "cudnn", with_cudnn<plan_convolution>},
      {"conv_transpose", "cudnn", with_cudnn<plan_convolution>},
      {"linear", "cublaslt", with_cublas},
      {"matmul", "cublaslt", with_cublas},
  };
  return planners;
}

}  // namespace
}  // namespace cuda

std::unique_ptr<Driver> open_cuda(const GpuOptions& options) { return std::make_unique<cuda::CudaDriver>(options); }

}  // namespace ranvier::detail::gpu
