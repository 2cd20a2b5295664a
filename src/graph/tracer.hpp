// Builds a graph from the calls that this thread makes while a Tracer lives. Users' traces, importers and passes all
// go through it, and so are all written with the public op functions.
#pragma once

#include <memory>
#include <ranvier/graph.hpp>
#include <unordered_map>

#include "core/recorder.hpp"
#include "graph/ir.hpp"

namespace ranvier::detail {

enum class TraceMode {
  /// A user's function. Every op is recorded, and tensors may be written.
  user,
  /// Nothing is written, and real tensors are the graph's to keep. An op whose inputs are all real runs at once if its
  /// outputs are small, so that arithmetic on shapes and axes gives real tensors. `dequantize` never does.
  import,
  /// A pass. Every op is recorded, and real tensors are the graph's to keep.
  rewrite,
};

/// Real tensors become constants where they meet a recorded call, and views of them are real. Tracers may be nested,
/// as for the body of a loop, but share no traced tensor and no token. `RecorderScope(nullptr)` suspends one.
class Tracer final : public Recorder {
 public:
  explicit Tracer(TraceMode mode);

  /// All inputs come before any other call.
  Tensor input(const Port& port);
  /// Given to the nodes that are recorded from now on.
  void set_label(std::string label) { label_ = std::move(label); }
  /// Sizes, known or open, as an i64 tensor with one axis. It is real if all are known.
  Tensor size_list(std::vector<Index> sizes);
  /// Records a host node. Of each output, `outputs` gives what is certain: the type, or `none`, and a shape of numbers,
  /// tokens and `open_dim`, or `any_rank`. A run checks the types, the ranks and the numbers.
  std::vector<Tensor> defer(Host host, TensorList inputs, std::span<const Port> outputs);
  /// Ends the trace. `ports` is empty, or gives each output's name and `size_names`, and its type and shape if it is
  /// opaque; the rest is filled in.
  Graph finish(TensorList outputs, std::vector<Port> ports = {});

  /// Whether a traced tensor's type or rank is unknown, so that only `defer` and `finish` can take it.
  bool is_opaque(const Tensor& tensor) const;
  /// Whether a size is certainly 0 or more, as the length of an axis is.
  bool never_negative(Index size) const { return ir_->sizes.never_negative(size); }
  std::map<std::string, std::string>& metadata() { return ir_->metadata; }

  std::vector<Tensor> record(const Op& op, TensorList inputs) override;
  Tensor record(const View& view, const Tensor& input) override;
  Index element_count(const Dims& shape) override { return ir_->sizes.product(shape); }
  bool owns(const Tensor& tensor) const override { return state_of(tensor).trace == serial_; }
  bool has_met(const Tensor& tensor) const override;
  bool records_writes() const override { return mode_ == TraceMode::user; }

  // For `Graph::trace` and the passes.

  std::vector<Tensor> record_call(Call call, TensorList inputs);
  /// The traced tensor that stands for a real one which stays the caller's.
  Tensor variable(const Tensor& tensor);
  Ir& ir() { return *ir_; }

 private:
  ValueId value_of(const Tensor& tensor);
  std::vector<ValueId> values_of(TensorList tensors, bool may_be_opaque);
  /// Each `open_dim` of the outputs becomes a size of its own.
  std::vector<Tensor> append(Node node, std::span<const Value> outputs);
  Tensor tensor_for(ValueId value) const;
  bool runs_at_once(const Op& op, TensorList inputs) const;

  TraceMode mode_;
  std::shared_ptr<Ir> ir_ = std::make_shared<Ir>();
  std::uint64_t serial_;
  std::unordered_multimap<const void*, ValueId> constants_;
  std::map<std::string, Index> named_sizes_;
  std::string label_;
  RecorderScope scope_{this};
};

/// The innermost on this thread. Throws if there is none.
Tracer& current_tracer();

}  // namespace ranvier::detail
