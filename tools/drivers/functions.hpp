// oneDNN's element-wise and binary algorithms as Ranvier's ops, for their own drivers and as post-ops.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "drivers/driver.hpp"

namespace ranvier::tools {

/// As the values of an option.
std::string_view eltwise_algorithms();
std::string_view binary_algorithms();

/// An algorithm of --eltwise. Where both constants are 0, as in logs that predate them, it takes its usual ones.
PostOp eltwise_function(std::string_view algorithm, double alpha, double beta);
/// The op that gives its values, or with `backward` its gradient, if it has an op for that.
std::optional<Op> op_of(const PostOp& function, bool backward = false);
/// For an algorithm of --binary. `select` gives `where`, whose first input is the condition.
Op binary_op(std::string_view algorithm);
bool is_comparison(const Op& op);

/// Such as `sum+relu` or `add:f32:per_oc+linear:2:1`.
Option post_ops_option();

/// A timed call, with `first` and then the job's post-ops as its epilogue. What cannot be one becomes further calls.
void call_with_post_ops(Workload& work, Op op, Bindings inputs, Bindings outputs, std::vector<Stage> first = {});

}  // namespace ranvier::tools
