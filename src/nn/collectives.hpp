// What ranks do together. It runs in order on a stream of its own, and starts with a meeting at which each rank says
// what it is about to do, so that ranks that are out of step throw rather than hang or mix up their data.
#pragma once

#include <functional>
#include <ranvier/graph.hpp>
#include <ranvier/stream.hpp>
#include <string>
#include <vector>

#include "nn/transport.hpp"

namespace ranvier::detail {

class Collectives {
 public:
  explicit Collectives(Transport& transport);

  int rank() const noexcept { return transport_.rank(); }
  int size() const noexcept { return transport_.size(); }

  /// Begins to replace a contiguous float tensor that has one axis by its mean over the ranks, once the current stream
  /// has written it. `purpose` must be the same on all, and reads like "averages a tensor".
  void start_average(const Tensor& flat, const std::string& purpose) const;
  /// For all that has been started, whose first error it throws.
  void wait() const { stream_.wait(); }

  void barrier() const;
  /// Throws on all ranks, with the first line that differs, unless all have the same. No line holds a newline.
  void require_same(std::string_view subject, const std::vector<std::string>& lines) const;
  /// The ranks are known to have the same types and shapes.
  void broadcast(TensorList tensors, int root) const;

 private:
  void run(std::function<void()> work) const;

  Transport& transport_;
  Stream stream_;
};

/// Calls `function` now, or in a trace records it as a host node that gives `outputs`.
std::vector<Tensor> call_on_host(std::string name, TensorList inputs, std::span<const Port> outputs,
                                 const std::function<std::vector<Tensor>(TensorList)>& function);

}  // namespace ranvier::detail
