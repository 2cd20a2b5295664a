// Whole models. A Graph is a record of op calls, and a Program is a graph made ready for an engine.
#pragma once

#include <ranvier/export.h>

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <ranvier/ops/conv.hpp>
#include <ranvier/size.hpp>
#include <ranvier/tensor.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ranvier {

namespace detail {
struct Ir;
class ProgramState;
}  // namespace detail

/// An input or an output of a graph. A size may be `open_dim`.
struct Port {
  std::string name{};
  /// `none` if an output's type is not known until it is computed.
  DType dtype = DType::f32;
  Dims shape{};
  /// Nothing, or a name for each axis, which may be empty. In a traced graph, open sizes of one name must be equal.
  std::vector<std::string> size_names{};
  /// Whether even the number of axes is open, as it may be in an imported model. `shape` is then empty.
  bool any_rank = false;
};

/// Such as "image: f32[batch,3,?,?]".
RANVIER_API std::string to_string(const Port& port);

/// One op of one run.
struct StepProfile {
  /// The name that the model gives it, if any. It is the model's text, and may hold any bytes.
  std::string label;
  /// The op and what was fused to it, such as "conv(padding=[1]), add, relu".
  std::string op;
  std::string kernel;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  /// The least work that it needs, by its plain definition.
  double flops = 0;
  double bytes = 0;
  double seconds = 0;
};

struct RunOptions {
  /// Asked before each op. If it returns true, the run stops with `ErrorCode::cancelled`, and if it throws, with that
  /// exception. The program can then be run again; tensors that it writes may have been written in part.
  std::function<bool()> cancelled{};
  /// Told of each op when it has run.
  std::function<void(const StepProfile&)> profile{};
};

/// What a program holds between runs, in bytes.
struct ProgramMemory {
  std::size_t constants = 0;  ///< Weights, packed or not.
  std::size_t arenas = 0;     ///< Room for intermediates and scratch: an arena for each run that overlapped the others.
};

/// A graph, fused and bound to an engine, for inputs of any size that the graph allows. It is cheap to copy, and
/// several threads may run it at once.
class RANVIER_API Program {
 public:
  /// Waits for the current stream, runs on the calling thread and the engine's, and returns the outputs. Inputs may
  /// have any strides. Outputs that are given are written, whatever their strides; the others are new.
  /// On a GPU it queues its ops in the current stream, as a call does, and all tensors must be the engine's.
  std::vector<Tensor> operator()(TensorList inputs, TensorList outputs = {}, const RunOptions& options = {}) const;

  const std::vector<Port>& inputs() const noexcept;
  const std::vector<Port>& outputs() const noexcept;
  const Engine& engine() const noexcept;

  ProgramMemory memory_usage() const;
  /// Gives the arenas that no run is using back to the engine's allocator. The next run makes one again.
  void release_memory() const;

 private:
  friend struct detail::Access;
  explicit Program(std::shared_ptr<detail::ProgramState> impl) noexcept : impl_(std::move(impl)) {}
  std::shared_ptr<detail::ProgramState> impl_;
};

/// The optimisations of `Graph::compile`, in the order in which they are made.
RANVIER_API std::span<const std::string_view> pass_names();

struct CompileOptions {
  /// Any of `pass_names()`, or "all".
  std::vector<std::string> disabled_passes{};
  /// For the convolutions that leave it `automatic`. `direct` needs less memory for weights.
  ConvAlgorithm conv_algorithm = ConvAlgorithm::automatic;
  /// If false, a new output has its axes in the order in which it was computed, such as channels-last, and no gaps.
  bool contiguous_outputs = true;
};

struct TraceOptions {
  /// Nothing, or a name for each output. By default they are "output_0" and so on, and inputs "input_0".
  std::vector<std::string> output_names{};
  /// Tensors from outside the function that each run reads afresh, such as a temperature that you will change.
  std::vector<Tensor> variables{};
  /// Whether leaves, gradients and modules' buffers that the function only reads are constants too. That lets weights
  /// be packed and batch norms be folded, but the program no longer follows training or a checkpoint.
  bool freeze = false;
};

/// Op calls and the tensors between them. It is immutable and cheap to copy.
class RANVIER_API Graph {
 public:
  /// Calls `function` once, on tensors that have no elements, and records the ops, primitives and views that this
  /// thread applies. Reading such a tensor on the host is an error; `Size` computes with its open sizes.
  ///
  /// A tensor from outside the function is a constant, copied when the function returns, unless it is among the
  /// variables, the function writes to it, or training may: it is or was a leaf, or is a gradient or a module's buffer.
  /// Then the graph keeps the tensor itself, and each run reads or writes it.
  static Graph trace(const std::vector<Port>& inputs, const std::function<std::vector<Tensor>(TensorList)>& function,
                     const TraceOptions& options = {});

  const std::vector<Port>& inputs() const noexcept;
  const std::vector<Port>& outputs() const noexcept;
  /// What an imported model says about itself.
  const std::map<std::string, std::string>& metadata() const noexcept;

  /// Weights are packed by the first run that needs them. The last copy of a graph, if it is moved from or temporary,
  /// hands its weights over, so that they are never held twice. Constants are copied to the engine; variables must
  /// be where it can use them.
  Program compile(const Engine& engine = {}, const CompileOptions& options = {}) const&;
  Program compile(const Engine& engine = {}, const CompileOptions& options = {}) &&;

 private:
  friend struct detail::Access;
  explicit Graph(std::shared_ptr<detail::Ir> impl) noexcept : impl_(std::move(impl)) {}
  std::shared_ptr<detail::Ir> impl_;
};

/// A line for each op; for a program, after its passes. It is for people, and may change between versions.
RANVIER_API std::string to_string(const Graph& graph);
RANVIER_API std::string to_string(const Program& program);
/// The same in Graphviz's DOT language.
RANVIER_API std::string to_graphviz(const Graph& graph);
RANVIER_API std::string to_graphviz(const Program& program);

}  // namespace ranvier
