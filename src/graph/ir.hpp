// A graph's inside: nodes in the order in which they were recorded, and the values between them.
//
// A value has a type and a shape, in which open sizes are tokens. It has no strides: those are found for each set of
// input sizes, when a program is scheduled. A value names memory, as a Tensor does, so a view shares its input's, and
// an op that changes an input changes it for all who read it later.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <ranvier/graph.hpp>
#include <ranvier/op.hpp>
#include <string>
#include <variant>
#include <vector>

#include "core/view.hpp"
#include "graph/sizes.hpp"

namespace ranvier::detail {

using ValueId = int;
/// An optional input that is left out.
constexpr ValueId no_value = -1;

struct Value {
  TensorSpec spec;
  /// Whether nothing is known of its shape, not even the rank. Only host nodes can take such a value.
  bool opaque = false;
  int node = -1;
};

/// One of the graph's inputs. They are the first nodes, in order.
struct Input {};

/// A tensor that the graph keeps.
struct Constant {
  Tensor tensor;
  /// Whether others may write or read it between runs.
  bool variable = false;
};

/// An op. The node's inputs are all of the op's, then the operands of the epilogue.
struct Call {
  Op op;
  std::vector<Op> epilogue{};
  /// Of the first output, where it is not to follow the inputs.
  std::optional<Layout> layout{};
  /// The tokens in the op's options.
  std::vector<Index> open_options{};
};

/// Sizes as an i64 tensor with one axis.
struct SizeList {
  std::vector<Index> sizes;
};

struct HostContext {
  /// The node's bodies, compiled as the graph around them was.
  std::span<const Program> bodies;
  /// To be passed on to them.
  const RunOptions& options;
};
using HostFunction = std::function<std::vector<Tensor>(TensorList inputs, const HostContext& context)>;

/// Whatever needs the elements of a tensor to know a shape, or which ops to run. The function gets real tensors, and
/// calls ops as any user does, on the program's engine. It writes no input, and may return inputs or views of them.
/// Several threads may be in it at once.
struct Host {
  std::string name;
  HostFunction function;
  std::vector<Graph> bodies{};
};

struct Node {
  std::variant<Input, Constant, Call, View, SizeList, Host> what;
  std::vector<ValueId> inputs{};
  std::vector<ValueId> outputs{};
  /// The model's own name for it.
  std::string label{};

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&what);
  }
  /// How many of a call's inputs are the op's.
  std::size_t own_inputs() const;
  /// Whether it changes this input in place.
  bool writes(std::size_t input) const;
  /// Whether it needs this input's elements, and not only its shape.
  bool reads(std::size_t input) const;
  /// Visits the open sizes among its arguments.
  void for_each_token(FunctionRef<void(Index)> visit) const;
};

struct Ir {
  std::vector<Node> nodes;
  std::vector<Value> values;
  SizeTable sizes;
  std::vector<ValueId> outputs;
  std::vector<Port> input_ports;
  std::vector<Port> output_ports;
  /// Whether the inputs' open sizes of one name are one size. Imported models use names too loosely for that.
  bool names_bind_sizes = true;
  std::map<std::string, std::string> metadata;

  const Value& value(ValueId id) const { return values[static_cast<std::size_t>(id)]; }
  const TensorSpec& spec(ValueId id) const { return value(id).spec; }
  const Node& producer(ValueId id) const { return nodes[static_cast<std::size_t>(value(id).node)]; }
};

}  // namespace ranvier::detail
