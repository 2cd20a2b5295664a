#include "gpu/cuda/cudnn_graph.hpp"

#include "gpu/cuda/library_call.hpp"

namespace ranvier::detail::gpu::cuda {
namespace {

Node::Attribute type_attribute(cudnnBackendAttributeName_t name, DType dtype) {
  const cudnnDataType_t type = dtype == DType::bf16      ? CUDNN_DATA_BFLOAT16
                               : dtype == DType::f16     ? CUDNN_DATA_HALF
                               : dtype == DType::i32     ? CUDNN_DATA_INT32
                               : dtype == DType::boolean ? CUDNN_DATA_BOOLEAN
                                                         : CUDNN_DATA_FLOAT;
  return Node::one(name, CUDNN_TYPE_DATA_TYPE, type);
}

struct ConvNames {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t window, x, w, y, alpha, beta;
};

/// By ConvResult.
constexpr ConvNames conv_names[] = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
};

}  // namespace

Node::Attribute Node::sizes(cudnnBackendAttributeName_t name, const Dims& values) {
  return {name,
          CUDNN_TYPE_INT64,
          values.size(),
          {reinterpret_cast<const char*>(values.begin()), reinterpret_cast<const char*>(values.end())}};
}

std::size_t CudnnGraph::add(Node node) {
  nodes_.push_back(std::move(node));
  return nodes_.size() - 1;
}

CudnnGraph::Value CudnnGraph::add_tensor(const TensorSpec& spec, Kind kind) {
  return {
      add({CUDNN_BACKEND_TENSOR_DESCRIPTOR,
           {type_attribute(CUDNN_ATTR_TENSOR_DATA_TYPE, spec.dtype),
            Node::sizes(CUDNN_ATTR_TENSOR_DIMENSIONS, spec.shape), Node::sizes(CUDNN_ATTR_TENSOR_STRIDES, spec.strides),
            Node::sizes(CUDNN_ATTR_TENSOR_UNIQUE_ID, nodes_.size() + 1),
            Node::sizes(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, library_alignment),
            Node::one(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, kind == Kind::inner),
            Node::one(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, kind == Kind::scalar)}}),
      spec};
}

CudnnGraph::Value CudnnGraph::bound(const Argument& tensor) {
  const Value value = add_tensor(tensor.operand.spec, Kind::in_memory);
  tensors_.push_back(tensor);
  tensor_numbers_.push_back(static_cast<Index>(value.node) + 1);
  return value;
}

CudnnGraph::Value CudnnGraph::scalar(float number) {
  const Value value = add_tensor(spec_in(Layout::contiguous, DType::f32, {1, 1, 1, 1}), Kind::scalar);
  scalars_.push_back(number);
  scalar_numbers_.push_back(static_cast<Index>(value.node) + 1);
  return value;
}

CudnnGraph::Value CudnnGraph::inner(const TensorSpec& spec) { return add_tensor(spec, Kind::inner); }

void CudnnGraph::convolution(ConvResult result, const ConvWindow& window, const Value& x, const Value& w,
                             const Value& y) {
  const std::size_t settings =
      add({CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
           {type_attribute(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, DType::f32),
            Node::one(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION),
            Node::sizes(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, window.stride.size()),
            Node::sizes(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, window.padding),
            Node::sizes(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, window.padding_end),
            Node::sizes(CUDNN_ATTR_CONVOLUTION_DILATIONS, window.dilation),
            Node::sizes(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, window.stride)}});
  const ConvNames& names = conv_names[static_cast<std::size_t>(result)];
  operations_.push_back(add({names.operation,
                             {Node::link(names.x, x.node), Node::link(names.w, w.node), Node::link(names.y, y.node),
                              Node::link(names.window, settings), Node::one(names.alpha, CUDNN_TYPE_FLOAT, 1.0F),
                              Node::one(names.beta, CUDNN_TYPE_FLOAT, 0.0F)}}));
}

CudnnGraph::Value CudnnGraph::matmul(const Value& a, const Value& b, const Value& result) {
  const std::size_t settings =
      add({CUDNN_BACKEND_MATMUL_DESCRIPTOR, {type_attribute(CUDNN_ATTR_MATMUL_COMP_TYPE, DType::f32)}});
  operations_.push_back(add(
      {CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
       {Node::link(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.node), Node::link(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.node),
        Node::link(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result.node),
        Node::link(CUDNN_ATTR_OPERATION_MATMUL_DESC, settings)}}));
  return result;
}

CudnnGraph::Value CudnnGraph::reduce(cudnnReduceTensorOp_t how, const Value& x, const Value& result) {
  const std::size_t settings =
      add({CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
           {type_attribute(CUDNN_ATTR_REDUCTION_COMP_TYPE, DType::f32),
            Node::one(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, how)}});
  operations_.push_back(add({CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
                             {Node::link(CUDNN_ATTR_OPERATION_REDUCTION_DESC, settings),
                              Node::link(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.node),
                              Node::link(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result.node)}}));
  return result;
}

CudnnGraph::Value CudnnGraph::reshape(const Value& x, const Value& result) {
  operations_.push_back(add({CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
                             {Node::link(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.node),
                              Node::link(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result.node)}}));
  return result;
}

CudnnGraph::Value CudnnGraph::pointwise(cudnnPointwiseMode_t mode, std::initializer_list<Value> operands,
                                        const Value& result, DType computed_in, Index axis) {
  Node settings{CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
                {Node::one(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode),
                 type_attribute(CUDNN_ATTR_POINTWISE_MATH_PREC, computed_in)}};
  if (axis >= 0) settings.attributes.push_back(Node::sizes(CUDNN_ATTR_POINTWISE_AXIS, axis));
  Node operation{CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
                 {Node::link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, add(std::move(settings))),
                  Node::link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result.node)}};
  constexpr cudnnBackendAttributeName_t names[] = {
      CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  std::size_t place = 0;
  for (const Value& operand : operands) operation.attributes.push_back(Node::link(names[place++], operand.node));
  operations_.push_back(add(std::move(operation)));
  return result;
}

std::string CudnnGraph::key() const {
  std::string key;
  for (const Node& node : nodes_) {
    for (const Node::Attribute& attribute : node.attributes) {
      const int heading[] = {attribute.name, static_cast<int>(attribute.count)};
      key.append(reinterpret_cast<const char*>(heading), sizeof heading) += attribute.bytes;
    }
  }
  return key;
}

}  // namespace ranvier::detail::gpu::cuda
