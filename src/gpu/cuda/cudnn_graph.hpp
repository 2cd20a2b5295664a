// A graph of cuDNN's operations, as plain data. Writing one calls nothing, so it is also the key of a cache of plans.
#pragma once

#include <cudnn.h>

#include <string>
#include <vector>

#include "gpu/plans/launch.hpp"

namespace ranvier::detail::gpu::cuda {

/// One of cuDNN's descriptors.
struct Node {
  struct Attribute {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    Index count;
    /// The values as cuDNN takes them, except that another descriptor is its place among the graph's nodes.
    std::string bytes;
  };

  template <class Value>
  static Attribute one(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const Value& value) {
    return {name, type, 1, {reinterpret_cast<const char*>(&value), sizeof value}};
  }
  static Attribute sizes(cudnnBackendAttributeName_t name, const Dims& values);
  static Attribute link(cudnnBackendAttributeName_t name, std::size_t node) {
    return one(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, node);
  }

  cudnnBackendDescriptorType_t type;
  std::vector<Attribute> attributes;
};

/// Which of y = conv(x, w)'s tensors is computed from the other two.
enum class ConvResult { y, x, w };

/// With a value for each of two or three spatial axes.
struct ConvWindow {
  Dims stride{};
  Dims dilation{};
  Dims padding{};
  Dims padding_end{};
};

class CudnnGraph {
 public:
  /// A tensor, by its place among the nodes. Its unique number is one more.
  struct Value {
    std::size_t node = 0;
    TensorSpec spec{};
  };

  /// A tensor in memory, which cuDNN reads or writes by the operand's shape and strides.
  Value input(const Operand& operand) { return bound(in(operand)); }
  Value output(const Operand& operand) { return bound(out(operand)); }
  /// A number that is given with each run, [1,1,1,1].
  Value scalar(float value);
  /// A tensor that is never in memory.
  Value inner(const TensorSpec& spec);
  Value inner(const Dims& shape, DType dtype = DType::f32) { return inner(spec_in(Layout::contiguous, dtype, shape)); }

  // Each of these computes in f32, unless it is told otherwise. Those that return a value return their result.

  void convolution(ConvResult result, const ConvWindow& window, const Value& x, const Value& w, const Value& y);
  Value matmul(const Value& a, const Value& b, const Value& result);
  /// Over the axes in which the result has size 1.
  Value reduce(cudnnReduceTensorOp_t how, const Value& x, const Value& result);
  /// The same elements by other strides.
  Value reshape(const Value& x, const Value& result);
  /// Of one to three operands, which are broadcast to the first.
  Value pointwise(cudnnPointwiseMode_t mode, std::initializer_list<Value> operands, const Value& result,
                  DType computed_in = DType::f32, Index axis = -1);
  Value pointwise(cudnnPointwiseMode_t mode, std::initializer_list<Value> operands) {
    return pointwise(mode, operands, inner(operands.begin()->spec.shape));
  }

  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<std::size_t>& operations() const { return operations_; }
  /// Equal for graphs that one plan serves.
  std::string key() const;

  /// What a run is given, and the unique number of each.
  const std::vector<Argument>& tensors() const { return tensors_; }
  const std::vector<Index>& tensor_numbers() const { return tensor_numbers_; }
  const std::vector<float>& scalars() const { return scalars_; }
  const std::vector<Index>& scalar_numbers() const { return scalar_numbers_; }

 private:
  enum class Kind { in_memory, scalar, inner };

  std::size_t add(Node node);
  Value add_tensor(const TensorSpec& spec, Kind kind);
  Value bound(const Argument& tensor);

  std::vector<Node> nodes_;
  std::vector<std::size_t> operations_;
  std::vector<Argument> tensors_;
  std::vector<Index> tensor_numbers_;
  std::vector<float> scalars_;
  std::vector<Index> scalar_numbers_;
};

}  // namespace ranvier::detail::gpu::cuda
