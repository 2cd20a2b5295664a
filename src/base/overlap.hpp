// Whether strided tensors share memory. Interleaved views, such as two channel slices of one buffer, do not.
#pragma once

#include <ranvier/tensor.hpp>

#include "base/math.hpp"

namespace ranvier::detail {

/// The addresses that a tensor's bytes lie between.
Range addresses_of(const void* data, const TensorSpec& spec);

/// Whether some byte belongs to both. It is exact, except that it gives up and says yes on strides so tangled that a
/// bounded search cannot tell.
bool may_overlap(const void* a, const TensorSpec& a_spec, const void* b, const TensorSpec& b_spec);

/// Whether two indices might lead to one element: whether some axis steps by less than those inside it span.
bool may_overlap_itself(const TensorSpec& spec);

/// Whether the two are one tensor, element for element.
bool same_elements(const void* a, const TensorSpec& a_spec, const void* b, const TensorSpec& b_spec);

}  // namespace ranvier::detail
