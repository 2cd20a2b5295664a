// How an ONNX op is imported. A rule is a function that computes a node's outputs with ordinary op calls and views:
//
//   Results top_k(Context& node) {
//     const Tensor x = node.input(0);
//     node.promise(0, x.dtype(), x.rank());
//     node.promise(1, DType::i64, x.rank());
//     const auto [values, indices] = ranvier::top_k(x, {.k = node.size(1), .axis = node.integer("axis", -1)});
//     return {values, indices};
//   }
//
// It is first run under a Tracer, where open sizes are tokens. If it asks for something that only a run can tell, such
// as the elements of a traced tensor, it is abandoned, and the node becomes a host node that runs the same rule again
// on real tensors, where every question has an answer. So a rule is written once, and never tests which case it is in.
// It writes none of its inputs. Its errors get the node's name and op put before them.
#pragma once

#include <optional>
#include <ranvier/graph.hpp>
#include <ranvier/size.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/format.hpp"
#include "base/open_size.hpp"
#include "core/recorder.hpp"
#include "io/onnx/item.hpp"

namespace ranvier::detail::onnx {

struct Attribute;
struct NodeProto;
class Scope;

/// A node's outputs, in order. Those that it does not use may be given or not.
using Results = std::vector<Item>;

/// One node, as its rule sees it. What takes a name reads an attribute, and what takes a number reads an input.
class Context {
 public:
  /// `scope` is null when the graph runs.
  Context(const NodeProto& node, int opset, std::span<Item> inputs, Scope* scope)
      : node_(node), opset_(opset), inputs_(inputs), scope_(scope) {}

  /// The op's name, without its domain.
  std::string_view op() const;
  /// The version of its domain that the model uses.
  int opset() const { return opset_; }

  // Attributes. Without a default, one that is missing is an error; a list that is missing is empty.

  bool has(std::string_view name) const;
  Index integer(std::string_view name, std::optional<Index> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const { return integer(name, otherwise ? 1 : 0) != 0; }
  double real(std::string_view name, std::optional<double> otherwise = {}) const;
  std::string text(std::string_view name, std::optional<std::string_view> otherwise = {}) const;
  /// Which of `choices` a text is. The first is the default, and any other text is an error.
  int choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  std::vector<Index> integers(std::string_view name) const;
  std::vector<double> reals(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;
  Tensor tensor(std::string_view name) const;
  /// One of ONNX's numbers for a type.
  DType dtype(std::string_view name, std::optional<DType> otherwise = {}) const;

  // Inputs. One that is left out is an error, except where this says otherwise.

  int input_count() const { return static_cast<int>(inputs_.size()); }
  bool has(int index) const;
  /// Real or traced. Its type and rank are known; its sizes may be tokens.
  Tensor input(int index);
  /// Absent if it is left out.
  Tensor optional_input(int index) { return has(index) ? input(index) : Tensor(); }
  /// Gives an input, if it is there, the type and the rank that the op demands, for a run to check. A layer then has
  /// its weights packed and is fused even after a node whose rank depends on data.
  void expect(int index, DType dtype, int rank);
  /// All of them.
  std::vector<Tensor> inputs();
  /// Whether its elements are known now, for a rule that has a better way if they are.
  bool is_known(int index) const;

  // These defer the node if the answer is not known yet.

  /// A real tensor, whose elements can be read. Ops on it may still give traced ones, unless all inputs are real.
  Tensor known_input(int index);
  /// Its elements, or its only one, as numbers. A list that is left out is empty.
  std::vector<Index> integers(int index);
  Index integer(int index);
  std::vector<double> reals(int index);
  double real(int index);
  /// The same as numbers or tokens, for `Size`, views and options.
  std::vector<Index> sizes(int index);
  Index size(int index);
  /// The list that older opsets have as an attribute and newer ones as an input.
  std::vector<Index> integers(std::string_view name, int index) { return has(name) ? integers(name) : integers(index); }
  /// The number that a size stands for.
  Index known(Index size);
  Dims known(const Dims& shape);
  /// Defers the node unless the graph is running or all inputs are real. Ops then give real tensors until the rule
  /// returns.
  void need_real_tensors();
  /// The same, for a rule that goes on to compute on their elements itself. That is an error on a GPU.
  void need_data();
  /// Defers it in any case. It is an error when the graph runs.
  [[noreturn]] void defer() const;

  // Outputs.

  int output_count() const;
  /// Whether the node names this output.
  bool wants(int output) const;
  /// What is certain of an output if the node is deferred after this call. Without it, nothing is, and every node
  /// that uses the output is deferred too. A shape holds numbers, tokens and `open_dim`.
  void promise(int output, const Outline& outline);
  void promise(int output, DType dtype, const Dims& shape) { promise(output, Outline{dtype, shape}); }
  void promise(int output, DType dtype, int rank) { promise(output, dtype, Dims::filled(rank, open_dim)); }

  // For the rules of shapes, sequences and control flow.

  /// Absent if it is left out.
  Item& item(int index);
  /// Its elements as numbers and tokens, if it is a small tensor of whole numbers and they are known so far.
  std::optional<Symbols> symbols(int index);
  /// The elements of a sequence. It defers the node if their number is not known.
  std::vector<Item> sequence(int index);
  const Attribute& attribute(std::string_view name) const;
  const NodeProto& proto() const { return node_; }
  /// The names that the node can see. Null when the graph runs.
  Scope* scope() const { return scope_; }
  /// For each output.
  std::vector<Outline> promises() const;

 private:
  const NodeProto& node_;
  int opset_;
  std::span<Item> inputs_;
  Scope* scope_;
  std::vector<Outline> promises_;
  std::optional<RecorderScope> suspension_;
};

/// What `Context::defer` throws.
struct Deferral {};

struct Rule {
  /// With its domain before it, unless that is ONNX's own: "Conv", "com.microsoft.MatMulNBits".
  std::string_view op;
  Results (*import)(Context& node);
  /// Whether it gives other results each time, so that `need_data` defers it even if all its inputs are real.
  bool random = false;
  /// Whether it is right for inputs that are `Item::four_bits`. Other rules never get them.
  bool takes_four_bits = false;
};

/// Null if there is none. rules.cpp lists the families.
const Rule* find_rule(std::string_view op);

}  // namespace ranvier::detail::onnx
