// All that differs between OpenCL and CUDA. Queues, events and buffers are the driver's own handles.
//
// Every function throws an Error that names the failed call, `out_of_memory` where that is the cause. Several threads
// may call at once, except that `launch` and library calls are made by one at a time.
#pragma once

#include <memory>
#include <ranvier/engine.hpp>
#include <span>
#include <string>
#include <string_view>

#include "base/math.hpp"

namespace ranvier::detail::gpu {

struct Planner;

/// A place in the device's memory. With CUDA the buffer is an address. It is null for a tensor without elements.
struct Address {
  void* buffer = nullptr;
  Index offset = 0;
};

/// Every device has work-groups of this many threads, with this much memory to share.
constexpr int most_threads = 256;
constexpr Index most_shared_bytes = 32 << 10;

struct DeviceFacts {
  /// "opencl" or "cuda".
  std::string_view kind;
  std::string name{};
  /// All that a compiled kernel depends on besides its source: the device, the compiler and its options.
  std::string compiler{};
  /// Multiprocessors, or cores.
  int compute_units = 1;
  /// A CPU that runs OpenCL compiles slowly, so it gets one kernel for all mixtures of float types but pure f32.
  bool is_cpu = false;
  Index memory_bytes = 0;
  /// Whether a buffer's handle is its address.
  bool has_addresses = false;
  /// With CUDA, its number for the device, by which DLPack names it.
  int number = 0;
};

/// It releases the driver's object.
using Handle = std::shared_ptr<void>;

class Driver {
 public:
  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  virtual const DeviceFacts& facts() const = 0;
  /// Those of the vendor's libraries that are installed. They come before our own.
  virtual std::span<const Planner> library_planners() const = 0;

  /// Null if the memory is exhausted. It may be released while queued work still uses it.
  virtual Handle allocate(Index bytes) = 0;
  struct Foreign {
    Handle buffer;
    /// -1 if that is not known.
    Index bytes;
  };
  /// Checks a buffer of the caller's.
  virtual Foreign adopt_buffer(void* buffer) = 0;

  /// A new in-order queue, or the caller's, once it has been checked.
  virtual Handle make_queue(void* callers) = 0;
  /// Returns when `from` may change, which need not wait for the queue.
  virtual void upload(void* queue, Address to, const void* from, Index bytes) = 0;
  /// Returns when the bytes have arrived.
  virtual void download(void* queue, void* to, Address from, Index bytes) = 0;
  virtual void copy(void* queue, Address to, Address from, Index bytes) = 0;

  /// An event after all that is in the queue, which is then sure to be sent to the device.
  virtual Handle record(void* queue) = 0;
  virtual bool is_done(void* event) = 0;
  virtual void wait(void* event) = 0;
  virtual void hold_until(void* queue, void* event) = 0;
  /// Holds back `queue` behind one of the caller's, which may have ended, or behind all if that is null. Only CUDA
  /// lends memory to a queue that it does not hold.
  virtual void follow_visitor(void* /*queue*/, void* /*callers*/) {}

  struct Compiled {
    Handle kernel;
    std::string binary;
  };
  /// The kernel called `entry`. Its parameters are a pointer for each buffer, and then one struct of 64-bit numbers.
  virtual Compiled compile(const std::string& source, bool wants_binary) = 0;
  /// Null if the driver refuses the binary.
  virtual Handle load(std::string_view binary) = 0;
  virtual void launch(void* queue, void* kernel, Index groups, int threads, std::span<void* const> buffers,
                      std::span<const Index> numbers) = 0;
};

/// These throw `unsupported` if there is no driver or no such device.
std::unique_ptr<Driver> open_opencl(const GpuOptions& options);
std::unique_ptr<Driver> open_cuda(const GpuOptions& options);

Engine make_engine(std::unique_ptr<Driver> driver, const GpuOptions& options);

}  // namespace ranvier::detail::gpu
