// Losses.
#pragma once

#include <ranvier/op.hpp>

namespace ranvier {

/// Whether a loss is one value per sample, or their mean or sum as a tensor of rank 0.
enum class Reduction { mean, sum, none };

/// −log softmax(logits)[label], with logits [N,C,...] and i32 or i64 labels [N,...]. A sample whose label is
/// `ignore_label` adds nothing and is not counted in the mean; any other label outside 0 to C − 1 is an error.
struct CrossEntropy {
  static constexpr std::string_view op_name = "cross_entropy";
  Reduction reduction = Reduction::mean;
  std::int64_t ignore_label = -100;
};
inline Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const CrossEntropy& options = {}) {
  return call(options, {logits, labels})[0];
}

/// The gradient of `forward` with respect to the logits. `grad_output` has the loss's shape; if absent, it is 1.
struct CrossEntropyBackward {
  static constexpr std::string_view op_name = "cross_entropy_backward";
  CrossEntropy forward{};
};
inline Tensor cross_entropy_backward(const Tensor& grad_output, const Tensor& logits, const Tensor& labels,
                                     const CrossEntropy& forward = {}) {
  return call(CrossEntropyBackward{forward}, {grad_output, logits, labels})[0];
}

}  // namespace ranvier
