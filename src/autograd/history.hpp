// The tape: a node for each remembered call, and for each tensor the node that made it.
//
// A write in place gives a tensor a new history. A write through a view gives its base one, and the base's other views
// find theirs again from their strides when they are next used.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <ranvier/autograd.hpp>
#include <string>
#include <vector>

#include "base/mutex.hpp"
#include "core/tape.hpp"

namespace ranvier::detail {

struct TapeNode;

/// An output of a node. Without a node, nothing flows.
struct Edge {
  std::shared_ptr<TapeNode> node{};
  std::size_t output = 0;
  DType dtype = DType::none;
};

/// From the outputs' gradients, of which at least one is present, to those of the inputs that are wanted.
using Backward = std::function<std::vector<Tensor>(TensorList grad_outputs, const std::vector<bool>& wanted)>;

struct TapeNode {
  TapeNode(std::string op, std::vector<Edge> from, std::size_t output_count, Backward rule);
  TapeNode(const TapeNode&) = delete;
  TapeNode& operator=(const TapeNode&) = delete;
  ~TapeNode();

  std::string name;
  std::vector<Edge> inputs;
  std::size_t outputs;
  /// Empty once it has been used, if it held tensors; and for a leaf.
  Backward backward;
  bool holds_tensors = false;
  /// A node's inputs have lower numbers.
  std::uint64_t number;
  /// Of the forward call, if it had one of its own.
  std::optional<Stream> stream;

  bool is_leaf = false;
  std::weak_ptr<TensorState> leaf;

 private:
  /// For the destructor's list of nodes to take apart.
  std::shared_ptr<TapeNode> next_to_free_;
};

struct History {
  Edge edge;
  /// How often it has been replaced.
  std::uint64_t revision = 0;
  /// For a view, that of its base when this was found.
  std::uint64_t base_revision = 0;

  LongMutex mutex;  // For `grad`.
  Tensor grad;
};

/// Where the tensor's gradient goes.
Edge edge_of(const Tensor& tensor);
std::vector<Edge> edges_of(TensorList tensors);
void set_edge(TensorState& state, Edge edge);
/// Makes a node the origin of those of its outputs that are floats.
void set_origin(TensorList outputs, const std::shared_ptr<TapeNode>& node);

/// Writes `value` to `target`, which has its shape, and remembers it.
void assign_on_tape(const Tensor& target, const Tensor& value);
/// The edge of a view, from its strides and its base's edge.
Edge edge_through_base(const TensorState& view);

/// Adds to a leaf's `grad()`. If nothing else refers to the gradient's memory, the leaf may take it.
void accumulate(TensorState& leaf, const Tensor& gradient);

/// Whether the leaf has no `grad()` because the last backward pass to reach it was traced.
bool gradient_stayed_in_program(const Tensor& leaf);

/// A tensor as it was when an op used it.
class SavedTensor {
 public:
  explicit SavedTensor(const Tensor& tensor);
  const Tensor& tensor() const { return tensor_; }
  bool has_changed() const { return tensor_.defined() && state_of(tensor_).storage->version() != version_; }
  /// Keeps the type, the shape and the strides, and makes reading the elements an error.
  void drop_elements();

 private:
  Tensor tensor_;
  std::uint64_t version_;
};

/// Of each input and then each output, whether the op's gradient rule reads its elements.
std::vector<bool> find_gradient_reads(const Op& op, std::span<const SavedTensor> saved,
                                      const std::vector<bool>& wanted);

}  // namespace ranvier::detail
