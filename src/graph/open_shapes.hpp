// Shape rules for traced tensors. A result has tokens where a size is certainly one that the graph already has, and
// `open_dim` where it is new.
#pragma once

#include "core/record.hpp"
#include "core/view.hpp"
#include "graph/sizes.hpp"

namespace ranvier::detail {

/// The tokens among an op's options.
std::vector<Index> open_options_of(const Op& op);
/// The op with another number for each of those.
Op with_open_options(const Op& op, FunctionRef<Index(Index)> replace);

/// Validates a call as far as its known sizes allow. `inputs` are complete.
SpecList open_outputs(const Op& op, Specs inputs, SizeTable& sizes);

/// The same for a view. It replaces a −1 in `view` where it can.
Dims open_shape(View& view, const Dims& input, SizeTable& sizes);

}  // namespace ranvier::detail
