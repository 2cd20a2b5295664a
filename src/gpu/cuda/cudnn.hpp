// cuDNN 9, through its graph API: choosing one of its engines for a graph, and running it.
//
// The choice is the first of its heuristics' that keeps our promises: it repeats its bits, sums in f32, and rounds its
// operands only as far as it is allowed to. Nothing is timed, so a problem always gets the same engine.
#pragma once

#include <list>
#include <mutex>
#include <unordered_map>

#include "gpu/cuda/cudnn_graph.hpp"
#include "gpu/cuda/library_call.hpp"

namespace ranvier::detail::gpu::cuda {

/// What an engine may do.
struct Latitude {
  /// With f32 operands, that means TF32.
  bool tensor_cores = false;
  /// With tiles up to the F(4,3) that the CPU uses.
  bool winograd = false;
  /// Compiling a kernel for the graph, which takes about a second.
  bool compiling = false;
};

class Cudnn {
 public:
  struct Choice {
    /// Null if there is none, and then the reason is set.
    Handle plan{};
    Declined declined = accepted;
    Index workspace_bytes = 0;
    bool is_winograd = false;
    bool uses_tensor_cores = false;
  };
  /// The reason when a descriptor is not valid, such as one with the wrong shape for a result.
  static constexpr Declined invalid_graph = "cuDNN takes our description of it for a mistake";
  /// The reason when an engine suits, but its kernel cannot be compiled or loaded.
  static constexpr Declined unbuilt_plan = "cuDNN has an engine for it, but could not build its plan";

  /// Null if it is not installed, or does not start. The context must outlive it.
  static std::unique_ptr<Cudnn> open(const PrimaryContext& context);
  /// One that plans for a device that need not be there, given in cuDNN's JSON. Its recipes cannot be run.
  static std::unique_ptr<Cudnn> open_for_description(std::string_view device);

  /// As cuDNN writes it: 91002 for 9.10.2.
  std::size_t version() const;

  /// Heuristics take milliseconds, so the latest choices are kept.
  Choice choose(const CudnnGraph& graph, Latitude latitude);
  /// The choice is that for this graph, or for one with the same key.
  void add_call(Recipe& recipe, const CudnnGraph& graph, const Choice& choice);

 private:
  struct Functions;
  class Search;
  using Recent = std::list<std::pair<std::string, Choice>>;

  explicit Cudnn(std::shared_ptr<const Functions> functions) : functions_(std::move(functions)) {}
  static std::unique_ptr<Cudnn> open_library();
  void run(const Handle& plan, CUstream stream, std::span<const Index> numbers, std::span<void* const> addresses,
           void* workspace);

  std::shared_ptr<const Functions> functions_;
  /// Either these,
  const PrimaryContext* context_ = nullptr;
  Handle handle_;
  /// or this.
  Handle described_device_;

  /// For the choices, and for the handle, which serves one thread at a time.
  std::mutex mutex_;
  /// The latest first.
  Recent recent_;
  std::unordered_map<std::string_view, Recent::iterator> by_key_;
};

}  // namespace ranvier::detail::gpu::cuda
