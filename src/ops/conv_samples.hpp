// Sample convolutions, which the forward op and both gradients share.
#pragma once

#include <ranvier/ops/conv.hpp>
#include <vector>

#include "core/record.hpp"

namespace ranvier::detail {

struct ConvSample {
  Dims input;
  Dims weight;
  Conv options{};

  Dims output() const;
};

std::vector<ConvSample> conv_samples();
ConvSample random_conv_sample(Random& random);

}  // namespace ranvier::detail
