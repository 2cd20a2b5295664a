// A model as its file has it, with the weights in tensors. Its texts may hold any bytes.
#pragma once

#include <map>
#include <memory>
#include <ranvier/graph.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "base/math.hpp"

namespace ranvier::detail::onnx {

// docs/onnx.md states these.
constexpr int oldest_opset = 7;
constexpr int newest_opset = 26;
/// Of bodies and calls of functions inside each other.
constexpr int max_nesting = 32;
/// With each call of a function counted as its nodes.
constexpr Index max_nodes = 1'000'000;

struct TensorProto {
  std::string name;
  /// Absent if Ranvier has nothing like it.
  Tensor value;
  /// What it is then, such as "the type STRING".
  std::string lacking;
  bool four_bits = false;
};

struct ValueInfo {
  Port port{.dtype = DType::none, .any_rank = true};
  /// As for TensorProto.
  std::string lacking;
};

struct GraphProto;

struct Attribute {
  /// ONNX's own numbers.
  enum class Type {
    none = 0,
    real = 1,
    integer = 2,
    text = 3,
    tensor = 4,
    graph = 5,
    reals = 6,
    integers = 7,
    texts = 8
  };

  std::string name;
  Type type = Type::none;
  /// A single value is a list of one.
  std::vector<Index> integers;
  std::vector<double> reals;
  std::vector<std::string> texts;
  TensorProto tensor;
  std::shared_ptr<GraphProto> graph;
  /// In a function, the caller's attribute that it stands for.
  std::string reference;
};

struct NodeProto {
  std::string name;
  /// Empty for ONNX's own.
  std::string domain;
  /// As in a Rule, and then any overload after a colon.
  std::string op;
  /// An empty name is one that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
};

struct GraphProto {
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<TensorProto> initializers;
  std::vector<NodeProto> nodes;
  /// The names that it takes from the graphs around it. `check_model` finds them.
  std::vector<std::string> captures;
};

/// The version of each domain.
using Opsets = std::map<std::string, int>;

struct FunctionProto {
  GraphProto body;
  Opsets opsets;
  std::vector<Attribute> defaults;
};

struct Model {
  GraphProto graph;
  Opsets opsets;
  /// By the `op` of the nodes that call them.
  std::map<std::string, FunctionProto> functions;
  std::map<std::string, std::string> metadata;
};

class Fields;
class Folder;
class Source;

Model parse_model(Source& source, Folder& folder);
TensorProto parse_tensor(const Fields& message, Folder& folder);
TensorProto parse_sparse_tensor(Fields message, Folder& folder);

/// Puts each graph's nodes in an order in which they can run. Throws if a name is undefined or defined twice, on a
/// cycle, beyond the limits, and with every op that has no rule.
void check_model(Model& model);

/// `none` if Ranvier lacks the type.
DType dtype_from(Index onnx_type);
/// Such as "the type STRING".
std::string describe_type(Index onnx_type);
/// Such as "node 'stem/conv' (Conv)".
std::string describe(const NodeProto& node);
/// Null if there is none.
const Attribute* find_attribute(const std::vector<Attribute>& attributes, std::string_view name);

}  // namespace ranvier::detail::onnx
