// benchdnn's notation for problems, types, layouts and post-ops. Each function throws on text that it cannot read.
#pragma once

#include <ranvier/dims.hpp>

#include "bench/job.hpp"

namespace ranvier::tools {

/// Such as `mb1ic3oc64_ih224kh7sh2ph3_n"stem"` or `128x768:768x3072`. `batch` replaces the problem's own, unless 0.
Geometry parse_problem(Driver driver, std::string_view text, std::int64_t batch = 0);

DType parse_type(std::string_view text);

/// Such as `sum+relu` or `add:f32:per_oc+linear:2:1`.
std::vector<PostOp> parse_post_ops(std::string_view text);

/// A tag in its plain spelling: `nhwc` gives `acdb`, and a blocked tag, which is private to oneDNN, gives `any`.
std::string parse_tag(std::string_view text);

/// The axes from outermost to innermost, for a plain tag other than `any`.
Dims order_of(std::string_view tag, int rank);

}  // namespace ranvier::tools
