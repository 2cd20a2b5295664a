// A device's primary context, which is the one that CUDA's runtime, and so any framework in the process, uses too.
#pragma once

#include "base/platform.hpp"
#include "gpu/cuda/api.hpp"
#include "gpu/runtime/driver.hpp"

namespace ranvier::detail::gpu::cuda {

class PrimaryContext : public std::enable_shared_from_this<PrimaryContext> {
 public:
  /// Makes a context current on this thread, and at its end the one that was.
  class Current {
   public:
    explicit Current(CUcontext context);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    bool pushed_ = false;
  };

  /// Of the device that the options name. Throws `unsupported` if there is none.
  explicit PrimaryContext(const GpuOptions& options);
  PrimaryContext(const PrimaryContext&) = delete;
  PrimaryContext& operator=(const PrimaryContext&) = delete;
  ~PrimaryContext();

  CUcontext handle() const { return context_; }
  CUdevice device() const { return device_; }
  int driver_version() const { return driver_version_; }
  int attribute(CUdevice_attribute which) const;
  [[nodiscard]] Current enter() const { return Current(context_); }

  /// A handle that keeps the context, and at its end calls `release(object)` in it. A failure then has nobody to tell.
  template <class Object, class Release>
  Handle own(Object* object, Release release) const {
    return std::shared_ptr<Object>(object, [context = shared_from_this(), release](Object* finished) {
      if (!context->try_to_push()) return;
      release(finished);
      pop();
    });
  }

  /// Null if the memory is exhausted. Its end waits for the device.
  Handle allocate(Index bytes) const;
  /// Memory for the work that is put in `stream` while the handle lives. Neither end waits, if the device has pools.
  Handle allocate_in(CUstream stream, Index bytes) const;

 private:
  /// False in a forked child, and when the driver has shut down.
  bool try_to_push() const noexcept;
  static void pop() noexcept;

  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  int driver_version_ = 0;
  const unsigned generation_ = fork_generation();
};

inline CUdeviceptr device_pointer(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }
inline CUdeviceptr device_pointer(Address address) {
  return device_pointer(address.buffer) + static_cast<CUdeviceptr>(address.offset);
}
inline void* plain_pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace ranvier::detail::gpu::cuda
