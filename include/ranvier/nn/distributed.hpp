// Data-parallel training: each process, or rank, has the whole model and its own part of each batch.
#pragma once

#include <ranvier/export.h>

#include <cstddef>
#include <memory>
#include <ranvier/nn/module.hpp>
#include <vector>

namespace ranvier {

namespace detail {
class Collectives;
class Transport;
/// All that the library `ranvier::mpi` exports. Null stands for a lone rank.
extern "C" RANVIER_API Transport* ranvier_mpi_transport();
}  // namespace detail

namespace nn {

/// The ranks of a job. Copies refer to the same ones.
///
/// All ranks make the same calls, and those of `DataParallel`, in the same order and from one thread at a time. If they
/// make different ones, or one has exited, the others throw instead of waiting.
class RANVIER_API Communicator {
 public:
  /// This process alone.
  Communicator() noexcept = default;

  /// From 0 to `rank_count() - 1`.
  int rank() const noexcept;
  int rank_count() const noexcept;

  /// Overwrites the tensors with those of rank `root`. If their names, types or shapes differ between ranks, each rank
  /// throws and nothing is written. So it does if the values of a read-only one differ. It cannot be traced.
  void broadcast(const NamedTensors& tensors, int root = 0) const;
  /// The mean of a float tensor over the ranks, with the same bits on each. No gradient flows through it.
  Tensor average(const Tensor& tensor) const;
  /// Returns when every rank has called it. It cannot be traced.
  void barrier() const;

 private:
  friend struct detail::Access;
  friend Communicator mpi_world();
  explicit Communicator(detail::Transport* transport);
  std::shared_ptr<detail::Collectives> impl_;
};

/// The processes that `mpirun` started, or without it this one alone. It needs the library `ranvier::mpi`. Unless the
/// host has initialised MPI, the first call does, and MPI is finalised at exit. All ranks call it.
inline Communicator mpi_world() { return Communicator(detail::ranvier_mpi_transport()); }

struct DataParallelOptions {
  /// Gradients are sent in buckets of up to this size; a larger one goes alone. It never changes a result.
  std::size_t bucket_bytes = std::size_t{8} << 20;
};

/// Keeps the ranks' copies of a model alike.
class RANVIER_API DataParallel {
 public:
  /// Overwrites `state`, such as a module's, with rank 0's. If the ranks' tensors differ in more than their values,
  /// each rank throws and nothing is written.
  DataParallel(Communicator ranks, NamedTensors state, const DataParallelOptions& options = {});

  /// `loss.backward(grad_output, options)`, after which the `grad()` of each leaf in the state is its mean over the
  /// ranks, with the same bits on each. What plain backward passes added before is included. An absent gradient counts
  /// as zeros, and stays absent if it is so on all ranks. In a trace, it must be absent on all or on none.
  void backward(const Tensor& loss, const Tensor& grad_output = {}, const BackwardOptions& options = {}) const;

 private:
  Communicator ranks_;
  NamedTensors state_;
  DataParallelOptions options_;
};

}  // namespace nn
}  // namespace ranvier
