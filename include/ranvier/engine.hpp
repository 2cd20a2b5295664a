#pragma once

#include <ranvier/export.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace ranvier {

namespace detail {
class Device;
struct Access;
}  // namespace detail

/// The host's threads, in place of the engine's own. It must call `work(0)` to `work(count - 1)` once each, on any
/// threads and in any order, and return when all have returned. The calls never wait for each other and never throw.
using Executor = std::function<void(int count, const std::function<void(int)>& work)>;

/// Where an engine's memory comes from. Give both functions or neither. `allocate` may throw or return null, and
/// several threads may be in either at once.
struct Allocator {
  std::function<void*(std::size_t bytes, std::size_t alignment)> allocate{};
  std::function<void(void* memory, std::size_t bytes)> deallocate{};
};

enum class LogLevel { warning, verbose };

/// Whatever is left unset here comes from the environment variable named beside it, and then from the machine.
struct EngineOptions {
  /// Threads that share one op, the caller included. RANVIER_NUM_THREADS; else the cores that affinity and quota allow.
  int threads = 0;
  /// The widest instruction set to use: "portable", "sse4", "avx2", "avx2_vnni", "avx512", "avx512_vnni",
  /// "avx512_bf16", "neon", "neon_dot" or "neon_bf16". RANVIER_MAX_ISA.
  std::string max_isa{};
  /// Whether a call that has no fast kernel is an error, instead of a warning. RANVIER_STRICT.
  std::optional<bool> strict{};
  /// Whether each call logs its op, shapes, kernel and time. RANVIER_VERBOSE.
  std::optional<bool> verbose{};
  /// The most bytes that the engine may hold in tensors, packed weights and scratch; 0 for no limit.
  std::size_t memory_limit = 0;
  Executor executor{};
  Allocator allocator{};
  /// Receives each line, without a newline, from whichever thread runs the work. By default, standard error does.
  std::function<void(LogLevel level, std::string_view line)> log{};
};

/// For `Engine::opencl` and `Engine::cuda`. Those that `EngineOptions` also has mean the same.
struct GpuOptions {
  /// Which device: CUDA's number for it, or its place among all of OpenCL's, of which GPUs come first.
  int device = 0;
  /// The caller's in-order `cl_command_queue` or `CUstream`, to be the default stream. Its device is then the one used.
  void* queue = nullptr;
  /// Whether f32 convolutions and matmuls may round their inputs to TF32's 11 bits, and bf16 and f16 attention its
  /// softmax's weights to their own type, as cuDNN's fused kernels do.
  bool tf32 = false;
  /// Whether CLBlast, cuDNN and cuBLASLt are used where they are installed. Ranvier's own kernels cover every op.
  bool libraries = true;
  /// Where compiled kernels are kept, or "" for nowhere. RANVIER_CACHE_DIR; else in the user's cache folder.
  std::optional<std::string> cache_folder{};
  std::optional<bool> verbose{};
  std::size_t memory_limit = 0;
  std::function<void(LogLevel level, std::string_view line)> log{};
};

/// An engine's memory, in bytes.
struct MemoryUsage {
  std::size_t in_use = 0;
  std::size_t cached = 0;  ///< Freed, and kept for the next allocation.
  std::size_t peak = 0;    ///< The most that was ever in use.
};

/// A device, with its threads and its memory. Copies refer to the same engine, which is safe to share between threads
/// and lives as long as anything made on it. All CPU engines can use each other's tensors; to any other engine,
/// only `Tensor::to` takes them.
class RANVIER_API Engine {
 public:
  /// The engine of this thread's current stream, which outside any StreamScope is the process's default CPU engine.
  Engine();
  /// A new CPU engine, with a thread pool and a memory budget of its own.
  static Engine cpu(EngineOptions options = {});
  /// A new GPU engine. These throw `unsupported` if there is no driver or device, or the library was built without.
  static Engine opencl(GpuOptions options = {});
  static Engine cuda(GpuOptions options = {});
  /// A new engine of this kind with the default options, as for a command line's flag.
  static Engine of_kind(std::string_view kind);

  /// "cpu", "opencl" or "cuda".
  std::string_view kind() const noexcept;
  /// The instruction set in use, spelt as in `EngineOptions::max_isa`. For a GPU engine, the device's name.
  std::string_view isa() const noexcept;
  int threads() const noexcept;
  MemoryUsage memory_usage() const;
  /// Gives the cached memory back to the allocator.
  void release_cached_memory() const;

  friend bool operator==(const Engine&, const Engine&) noexcept = default;

 private:
  friend struct detail::Access;
  explicit Engine(std::shared_ptr<detail::Device> impl) noexcept : impl_(std::move(impl)) {}
  std::shared_ptr<detail::Device> impl_;
};

/// The version of the library that is loaded, such as "0.1.0".
RANVIER_API std::string_view version() noexcept;

}  // namespace ranvier
