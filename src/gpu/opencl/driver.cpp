// The driver for OpenCL 1.2.
#include <deque>
#include <mutex>

#include "base/format.hpp"
#include "gpu/opencl/clblast.hpp"
#include "gpu/opencl/devices.hpp"

namespace ranvier::detail::gpu {
namespace opencl {
namespace {

/// An upload up to this size is copied and queued. A larger one waits for the queue, and needs no second copy.
constexpr Index most_staged_bytes = 1 << 20;

template <class Object, class Release>
Handle owned(Object* object, Release* release) {
  return std::shared_ptr<Object>(object, [release](Object* finished) { release(finished); });
}

cl_command_queue as_queue(void* queue) { return static_cast<cl_command_queue>(queue); }
cl_mem as_buffer(Address address) { return static_cast<cl_mem>(address.buffer); }
std::size_t as_size(Index count) { return static_cast<std::size_t>(count); }

class OpenClDriver final : public Driver {
 public:
  explicit OpenClDriver(const GpuOptions& options)
      : device_(options.queue ? ask<cl_device_id>(cl_.clGetCommandQueueInfo, as_queue(options.queue), CL_QUEUE_DEVICE)
                              : device_numbered(options.device)),
        facts_(facts_of(device_)) {
    cl_int status = CL_SUCCESS;
    if (options.queue) {
      context_ = ask<cl_context>(cl_.clGetCommandQueueInfo, as_queue(options.queue), CL_QUEUE_CONTEXT);
      check(cl_.clRetainContext(context_), "clRetainContext");
    } else {
      context_ = cl_.clCreateContext(nullptr, 1, &device_, nullptr, nullptr, &status);
      check(status, "clCreateContext");
    }
    context_owner_ = owned(context_, cl_.clReleaseContext);
  }

  const DeviceFacts& facts() const override { return facts_; }
  std::span<const Planner> library_planners() const override { return clblast_planners(); }

  Handle allocate(Index bytes) override {
    cl_int status = CL_SUCCESS;
    cl_mem buffer = cl_.clCreateBuffer(context_, CL_MEM_READ_WRITE, as_size(bytes), nullptr, &status);
    if (status == CL_INVALID_BUFFER_SIZE || status == CL_MEM_OBJECT_ALLOCATION_FAILURE ||
        status == CL_OUT_OF_RESOURCES || status == CL_OUT_OF_HOST_MEMORY) {
      return nullptr;
    }
    check(status, "clCreateBuffer");
    return owned(buffer, cl_.clReleaseMemObject);
  }

  Foreign adopt_buffer(void* handle) override {
    auto* buffer = static_cast<cl_mem>(handle);
    require(ask<cl_context>(cl_.clGetMemObjectInfo, buffer, CL_MEM_CONTEXT) == context_,
            "borrow: the buffer belongs to another OpenCL context than the engine");
    const auto bytes = static_cast<Index>(ask<std::size_t>(cl_.clGetMemObjectInfo, buffer, CL_MEM_SIZE));
    check(cl_.clRetainMemObject(buffer), "clRetainMemObject");
    return {owned(buffer, cl_.clReleaseMemObject), bytes};
  }

  Handle make_queue(void* callers) override {
    cl_command_queue queue = as_queue(callers);
    cl_int status = CL_SUCCESS;
    if (queue) {
      require(ask<cl_context>(cl_.clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT) == context_ &&
                  ask<cl_device_id>(cl_.clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE) == device_,
              "stream: the queue has another OpenCL context or device than the engine");
      const auto properties = ask<cl_command_queue_properties>(cl_.clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES);
      require((properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) == 0, "stream: the queue must be in order");
      check(cl_.clRetainCommandQueue(queue), "clRetainCommandQueue");
    } else {
      queue = cl_.clCreateCommandQueue(context_, device_, 0, &status);
      check(status, "clCreateCommandQueue");
    }
    return owned(queue, cl_.clReleaseCommandQueue);
  }

  void upload(void* queue, Address to, const void* from, Index bytes) override {
    const auto write = [&](cl_bool blocking, const void* source, cl_event* event) {
      check(cl_.clEnqueueWriteBuffer(as_queue(queue), as_buffer(to), blocking, as_size(to.offset), as_size(bytes),
                                     source, 0, nullptr, event),
            "clEnqueueWriteBuffer");
    };
    if (bytes > most_staged_bytes) return write(CL_TRUE, from, nullptr);
    const std::lock_guard lock(mutex_);
    while (!staged_.empty() && (!staged_.front().event || is_done(staged_.front().event.get()))) staged_.pop_front();
    Staged& staged = staged_.emplace_back(Staged{{static_cast<const char*>(from), as_size(bytes)}});
    cl_event event = nullptr;
    write(CL_FALSE, staged.bytes.data(), &event);
    staged.event = owned(event, cl_.clReleaseEvent);
  }

  void download(void* queue, void* to, Address from, Index bytes) override {
    check(cl_.clEnqueueReadBuffer(as_queue(queue), as_buffer(from), CL_TRUE, as_size(from.offset), as_size(bytes), to,
                                  0, nullptr, nullptr),
          "clEnqueueReadBuffer");
  }

  void copy(void* queue, Address to, Address from, Index bytes) override {
    check(cl_.clEnqueueCopyBuffer(as_queue(queue), as_buffer(from), as_buffer(to), as_size(from.offset),
                                  as_size(to.offset), as_size(bytes), 0, nullptr, nullptr),
          "clEnqueueCopyBuffer");
  }

  Handle record(void* queue) override {
    cl_event event = nullptr;
    check(cl_.clEnqueueMarkerWithWaitList(as_queue(queue), 0, nullptr, &event), "clEnqueueMarkerWithWaitList");
    Handle handle = owned(event, cl_.clReleaseEvent);
    check(cl_.clFlush(as_queue(queue)), "clFlush");
    return handle;
  }

  /// Work that has failed is done too.
  bool is_done(void* event) override {
    return ask<cl_int>(cl_.clGetEventInfo, static_cast<cl_event>(event), CL_EVENT_COMMAND_EXECUTION_STATUS) <=
           CL_COMPLETE;
  }

  void wait(void* event) override {
    auto* awaited = static_cast<cl_event>(event);
    check(cl_.clWaitForEvents(1, &awaited), "clWaitForEvents");
  }

  void hold_until(void* queue, void* event) override {
    auto* awaited = static_cast<cl_event>(event);
    check(cl_.clEnqueueBarrierWithWaitList(as_queue(queue), 1, &awaited, nullptr), "clEnqueueBarrierWithWaitList");
  }

  Compiled compile(const std::string& source, bool wants_binary) override {
    const char* text = source.c_str();
    cl_int status = CL_SUCCESS;
    cl_program program = cl_.clCreateProgramWithSource(context_, 1, &text, nullptr, &status);
    check(status, "clCreateProgramWithSource");
    const Handle owner = owned(program, cl_.clReleaseProgram);
    status = build(program);
    if (status == CL_BUILD_PROGRAM_FAILURE)
      fail(ErrorCode::internal, "a kernel does not compile:\n{}", log_of(program));
    check(status, "clBuildProgram");
    cl_kernel kernel = cl_.clCreateKernel(program, "entry", &status);
    check(status, "clCreateKernel");
    Handle handle = owned(kernel, cl_.clReleaseKernel);
    return {std::move(handle), wants_binary ? binary_of(program) : ""};
  }

  Handle load(std::string_view binary) override {
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
    const std::size_t size = binary.size();
    cl_int status = CL_SUCCESS;
    cl_program program = cl_.clCreateProgramWithBinary(context_, 1, &device_, &size, &bytes, nullptr, &status);
    if (status != CL_SUCCESS) return nullptr;
    const Handle owner = owned(program, cl_.clReleaseProgram);
    if (build(program) != CL_SUCCESS) return nullptr;
    cl_kernel kernel = cl_.clCreateKernel(program, "entry", &status);
    return status == CL_SUCCESS ? owned(kernel, cl_.clReleaseKernel) : nullptr;
  }

  void launch(void* queue, void* handle, Index groups, int threads, std::span<void* const> buffers,
              std::span<const Index> numbers) override {
    auto* kernel = static_cast<cl_kernel>(handle);
    cl_uint place = 0;
    for (void* const& buffer : buffers)
      check(cl_.clSetKernelArg(kernel, place++, sizeof(void*), static_cast<const void*>(&buffer)), "clSetKernelArg");
    check(cl_.clSetKernelArg(kernel, place, numbers.size_bytes(), numbers.data()), "clSetKernelArg");
    const std::size_t local = as_size(threads);
    const std::size_t global = as_size(groups) * local;
    check(cl_.clEnqueueNDRangeKernel(as_queue(queue), kernel, 1, nullptr, &global, &local, 0, nullptr, nullptr),
          "clEnqueueNDRangeKernel");
  }

 private:
  struct Staged {
    std::string bytes;
    Handle event{};
  };

  cl_int build(cl_program program) const {
    return cl_.clBuildProgram(program, 1, &device_, build_options(device_), nullptr, nullptr);
  }

  std::string log_of(cl_program program) const {
    std::size_t bytes = 0;
    check(cl_.clGetProgramBuildInfo(program, device_, CL_PROGRAM_BUILD_LOG, 0, nullptr, &bytes),
          "clGetProgramBuildInfo");
    std::string log(bytes, '\0');
    check(cl_.clGetProgramBuildInfo(program, device_, CL_PROGRAM_BUILD_LOG, bytes, log.data(), nullptr),
          "clGetProgramBuildInfo");
    return log;
  }

  /// Empty if the caller's context has several devices, each with a binary of its own.
  std::string binary_of(cl_program program) const {
    if (ask<cl_uint>(cl_.clGetProgramInfo, program, CL_PROGRAM_NUM_DEVICES) != 1) return "";
    std::string binary(ask<std::size_t>(cl_.clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES), '\0');
    char* bytes = binary.data();
    check(cl_.clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof bytes, static_cast<void*>(&bytes), nullptr),
          "clGetProgramInfo");
    return binary;
  }

  const Api& cl_ = api();
  cl_device_id device_;
  DeviceFacts facts_;
  cl_context context_ = nullptr;
  Handle context_owner_;

  std::mutex mutex_;
  /// The sources of uploads that may not have run.
  std::deque<Staged> staged_;
};

}  // namespace
}  // namespace opencl

std::unique_ptr<Driver> open_opencl(const GpuOptions& options) {
  return std::make_unique<opencl::OpenClDriver>(options);
}

}  // namespace ranvier::detail::gpu
