#pragma once

#include <ranvier/ops/loss.hpp>

#include "base/math.hpp"

namespace ranvier::detail {

/// Returns how many labels are not ignored. Throws `invalid_data` at the first that is neither ignored nor a class.
/// `labels` are i32 or i64, in memory that the host can read.
Index count_labels(const void* labels, const TensorSpec& spec, Index classes, const CrossEntropy& options);

}  // namespace ranvier::detail
