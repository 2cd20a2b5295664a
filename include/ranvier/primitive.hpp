#pragma once

#include <ranvier/export.h>

#include <cstddef>
#include <memory>
#include <ranvier/engine.hpp>
#include <ranvier/op.hpp>
#include <ranvier/stream.hpp>
#include <ranvier/tensor.hpp>
#include <span>
#include <string>
#include <vector>

namespace ranvier {

namespace detail {
class PrimitiveState;
}

struct PrimitiveOptions {
  /// Values for the op's inputs from the second on, such as `{weight, bias}`; an absent tensor skips an input. They are
  /// copied now, packed at most once per algorithm, and left out of the inputs of each run. If the op has one list,
  /// such as an LSTM's parameters, its tensors may follow.
  std::vector<Tensor> constants{};
  /// Element-wise ops applied in turn to the op's first output. One that takes a second tensor, such as `Add`, takes it
  /// from the end of each run's inputs, broadcast to the output; that tensor may be the output itself.
  std::vector<Op> epilogue{};
  /// Whether the results are added to the caller's outputs, after any epilogue, instead of replacing them.
  bool accumulate = false;
};

/// What a call would do.
struct Explanation {
  struct Declined {
    std::string kernel;
    std::string reason;
  };
  std::vector<TensorSpec> outputs;
  std::size_t scratch_bytes = 0;
  /// The kernel chosen. Its name is for people, and may change between versions.
  std::string kernel;
  /// The kernels that would have been preferred, and why each declined.
  std::vector<Declined> declined;
};

RANVIER_API std::string to_string(const Explanation& explanation);

/// An op bound to an engine, for inputs of any size and layout. It is immutable, cheap to copy, and safe to run from
/// several threads at once.
class RANVIER_API Primitive {
 public:
  Primitive(const Engine& engine, Op op, PrimitiveOptions options = {});

  /// Runs on a stream of the primitive's engine, into the caller's outputs. Temporary memory comes from `scratch`, a
  /// contiguous tensor of any type with at least `explain(...).scratch_bytes`, or else from the engine. On shapes that
  /// it has just seen, this allocates nothing.
  void run(const Stream& stream, TensorList inputs, TensorList outputs, const Tensor& scratch = {}) const;
  /// Runs on the current stream, if it is of the primitive's engine, else on that engine's default. Outputs that are
  /// absent are allocated.
  std::vector<Tensor> operator()(TensorList inputs, TensorList outputs = {}) const;

  /// The outputs for these inputs. Sizes may be `open_dim`, and then the strides are left empty.
  std::vector<TensorSpec> output_specs(const std::vector<TensorSpec>& inputs) const;
  /// Plans a call without data. Give `outputs` if their strides differ from those of `output_specs`.
  Explanation explain(const std::vector<TensorSpec>& inputs, const std::vector<TensorSpec>& outputs = {}) const;
  /// Plans such a call and packs the constants for it now, so that its first run is as fast as any other.
  void prepare(const std::vector<TensorSpec>& inputs, const std::vector<TensorSpec>& outputs = {}) const;

  const Engine& engine() const noexcept;
  const Op& op() const noexcept;

 private:
  std::shared_ptr<detail::PrimitiveState> impl_;
};

}  // namespace ranvier
