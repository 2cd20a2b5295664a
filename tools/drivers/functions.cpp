#include "drivers/functions.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "bench/text.hpp"

namespace ranvier::tools {
namespace {

using detail::require;

struct Function {
  std::string_view name;
  std::string_view op;
  bool has_backward_op = false;
  /// The op's options that oneDNN's two constants become.
  std::string_view alpha{};
  std::string_view beta{};
  double usual_alpha = 0;
  double usual_beta = 0;
};

/// With `_dst`, oneDNN's gradient is from the output. Ours has one form, whichever is asked for.
constexpr auto functions = std::to_array<Function>({
    {"relu", "leaky_relu", true, "negative_slope"},
    {"relu_dst", "leaky_relu", true, "negative_slope"},
    {"abs", "abs"},
    {"clip", "clip", true, "min", "max", 0, 6},
    {"clip_v2", "clip", true, "min", "max", 0, 6},
    {"clip_v2_dst", "clip", true, "min", "max", 0, 6},
    {"elu", "elu", true, "alpha", "", 1},
    {"elu_dst", "elu", true, "alpha", "", 1},
    {"exp", "exp"},
    {"exp_dst", "exp"},
    {"gelu_erf", "gelu", true},
    {"gelu_tanh", "gelu", true},
    {"hardsigmoid", "hard_sigmoid", true, "alpha", "beta", 1.0 / 6, 0.5},
    {"hardswish", "hard_swish", true, "alpha", "beta", 1.0 / 6, 0.5},
    {"linear", "scale", false, "scale", "bias", 1},
    {"log", "log"},
    {"logistic", "sigmoid", true},
    {"logistic_dst", "sigmoid", true},
    {"mish", "mish", true},
    {"pow", "pow", false, "scale", "exponent", 1, 2},
    {"round", "round"},
    {"soft_relu", "softplus", true, "beta", "", 1},
    {"sqrt", "sqrt"},
    {"sqrt_dst", "sqrt"},
    {"square", "square"},
    {"swish", "swish", true, "alpha", "", 1},
    {"tanh", "tanh", true},
    {"tanh_dst", "tanh", true},
});

struct BinaryFunction {
  std::string_view name;
  std::string_view op;
  bool compares = false;
};

constexpr auto binary_functions = std::to_array<BinaryFunction>({
    {"add", "add"},
    {"sub", "subtract"},
    {"mul", "multiply"},
    {"div", "divide"},
    {"min", "minimum"},
    {"max", "maximum"},
    {"eq", "equal", true},
    {"ne", "not_equal", true},
    {"lt", "less", true},
    {"le", "less_equal", true},
    {"gt", "greater", true},
    {"ge", "greater_equal", true},
    {"select", "where"},
});

template <class Row, std::size_t count>
const Row* row_named(const std::array<Row, count>& rows, std::string_view name) {
  const Row* found = std::ranges::find(rows, name, &Row::name);
  return found == rows.end() ? nullptr : found;
}

/// Each name, and as its other spelling the one in oneDNN's interface and logs.
template <class Row, std::size_t count>
std::string spellings_of(const std::array<Row, count>& rows, std::string_view prefix) {
  std::string values;
  for (const Row& row : rows) {
    const bool uses_dst = row.name.ends_with("_dst");
    values +=
        detail::formatted("{0}{1}|{2}{3}{4}", values.empty() ? "" : " ", row.name, prefix,
                          row.name.substr(0, row.name.size() - (uses_dst ? 4 : 0)), uses_dst ? "_use_dst_for_bwd" : "");
  }
  return values;
}

std::uint64_t parse_mask(std::string_view text) {
  if (text == "common") return 0;
  if (text == "per_oc") return 2;
  if (text == "per_tensor") return ~std::uint64_t{0};
  require(text.find_first_of("0123456789") == 0, "'{}' is not common, per_oc, per_tensor or a mask of axes", text);
  return static_cast<std::uint64_t>(parse_integer(text));
}

PostOp parse_post_op(std::string_view text) {
  using enum PostOp::Kind;
  const std::vector<std::string_view> parts = split(text, ':');
  const auto real = [&](std::size_t i, double absent) { return i < parts.size() ? parse_real(parts[i]) : absent; };
  const auto mask = [&](std::size_t i) { return i < parts.size() ? parse_mask(parts[i]) : 0; };
  if (parts[0] == "sum" && parts.size() <= 2 && real(1, 1) != 0) return {.kind = sum, .alpha = real(1, 1)};
  if (parts[0] == "prelu" && parts.size() <= 2) return {.kind = prelu, .mask = mask(1)};
  if (const auto name = first_spelling(eltwise_algorithms(), parts[0]); name && parts.size() <= 3) {
    return eltwise_function(*name, real(1, 0), real(2, 0));
  }
  if (const auto name = first_spelling(binary_algorithms(), parts[0]);
      name && parts.size() <= 3 && (parts.size() == 1 || parts[1] == "f32")) {
    return {.kind = binary, .algorithm = std::string(*name), .mask = mask(2)};
  }
  detail::fail(
      ErrorCode::unsupported,
      "'{}' is not supported; a post-op is sum[:FACTOR], FUNCTION[:ALPHA[:BETA]], OP:f32[:MASK] or prelu[:MASK]", text);
}

void set_post_ops(const Option& /*option*/, std::string_view text, Job& job) {
  job.post_ops.clear();
  if (text.empty()) return;
  const std::string lower = lower_case(text);
  for (const std::string_view post_op : split(lower, '+')) job.post_ops.push_back(parse_post_op(post_op));
}

Binding declare_operand(Workload& work, std::size_t i, const TensorSpec& destination) {
  const PostOp& post_op = work.job().post_ops[i];
  Dims shape = destination.shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if ((post_op.mask >> axis & 1) == 0) shape[axis] = 1;
  }
  // oneDNN has no say in the layout of a PReLU's slopes: it takes them as channels-last.
  const TensorSpec spec = post_op.kind == PostOp::Kind::prelu ? spec_of(DType::f32, {shape.begin(), shape.end()}, "axb")
                                                              : detail::spec_like(destination, DType::f32, shape);
  Workload::Declared& operand = work.declare(post_op_operand_name(i), spec);
  if (post_op.algorithm == "div") operand.low = 0.5;
  return post_op_operand_name(i);
}

/// The call that is being put together, whose first output has not been named yet.
class Chain {
 public:
  Chain(Workload& work, Op op, Bindings inputs, Bindings outputs, std::vector<Stage> epilogue)
      : work_(work),
        result_(outputs[0]),
        op_(std::move(op)),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        epilogue_(std::move(epilogue)) {
    cast_booleans();
  }

  void fuse(Op op, Binding operand = {}) { epilogue_.push_back({std::move(op), std::move(operand)}); }

  /// Starts another call, whose input at `position` is the result so far.
  void follow(Op op, Bindings inputs, std::size_t position = 0) {
    outputs_[0] = work_.temporary();
    work_.call(op_, inputs_, outputs_, epilogue_);
    inputs.insert(inputs.begin() + static_cast<std::ptrdiff_t>(position), outputs_[0]);
    op_ = std::move(op);
    inputs_ = std::move(inputs);
    outputs_ = {result_};
    epilogue_.clear();
    cast_booleans();
  }

  void finish() const { work_.call(op_, inputs_, outputs_, epilogue_); }

 private:
  /// oneDNN's comparisons give 0 and 1 in the destination's type.
  void cast_booleans() {
    const DType dtype = work_.spec(result_).dtype;
    if (is_comparison(op_) && dtype != DType::boolean)
      follow(op_named("cast", {{"dtype", std::string(to_string(dtype))}}), {});
  }

  Workload& work_;
  Binding result_;
  Op op_;
  Bindings inputs_;
  Bindings outputs_;
  std::vector<Stage> epilogue_;
};

}  // namespace

std::string_view eltwise_algorithms() {
  static const std::string values = spellings_of(functions, "eltwise_");
  return values;
}

std::string_view binary_algorithms() {
  static const std::string values = spellings_of(binary_functions, "binary_");
  return values;
}

PostOp eltwise_function(std::string_view algorithm, double alpha, double beta) {
  const Function& function = *row_named(functions, algorithm);
  const bool is_usual = alpha == 0 && beta == 0;
  return {PostOp::Kind::eltwise, std::string(algorithm), is_usual ? function.usual_alpha : alpha,
          is_usual ? function.usual_beta : beta};
}

std::optional<Op> op_of(const PostOp& function, bool backward) {
  const Function& row = *row_named(functions, function.algorithm);
  if (backward && !row.has_backward_op) return std::nullopt;
  const std::string suffix = backward ? "_backward" : "";
  if (row.op == "leaky_relu" && function.alpha == 0) return Op("relu" + suffix);
  Op op(std::string(row.op) + suffix);
  if (!row.alpha.empty()) op.set(row.alpha, function.alpha);
  if (!row.beta.empty()) op.set(row.beta, function.beta);
  if (row.name == "gelu_tanh") op.set("approximate", "tanh");
  return op;
}

Op binary_op(std::string_view algorithm) { return Op(row_named(binary_functions, algorithm)->op); }

bool is_comparison(const Op& op) {
  return std::ranges::any_of(binary_functions,
                             [&](const BinaryFunction& row) { return row.compares && row.op == op.name(); });
}

Option post_ops_option() { return {"attr-post-ops", set_post_ops, "A+B+..."}; }

void call_with_post_ops(Workload& work, Op op, Bindings inputs, Bindings outputs, std::vector<Stage> first) {
  const Binding destination = outputs[0];
  const TensorSpec spec = work.spec(destination);
  Chain chain(work, std::move(op), std::move(inputs), std::move(outputs), std::move(first));
  for (std::size_t i = 0; i < work.job().post_ops.size(); ++i) {
    const PostOp& post_op = work.job().post_ops[i];
    if (post_op.kind == PostOp::Kind::eltwise) {
      chain.fuse(*op_of(post_op));
    } else if (post_op.kind == PostOp::Kind::sum) {
      if (post_op.alpha != 1) chain.fuse(op_named("scale", {{"scale", 1 / post_op.alpha}}));
      chain.fuse(Op("add"), destination);
      if (post_op.alpha != 1) chain.fuse(op_named("scale", {{"scale", post_op.alpha}}));
    } else if (post_op.kind == PostOp::Kind::prelu) {
      chain.fuse(Op("prelu"), declare_operand(work, i, spec));
    } else if (post_op.algorithm == "select") {
      work.declare(post_op_condition_name(i), detail::spec_like(spec, DType::boolean, spec.shape));
      chain.follow(binary_op(post_op.algorithm), {post_op_condition_name(i), declare_operand(work, i, spec)}, 1);
    } else if (is_comparison(binary_op(post_op.algorithm))) {
      chain.follow(binary_op(post_op.algorithm), {declare_operand(work, i, spec)});
    } else {
      chain.fuse(binary_op(post_op.algorithm), declare_operand(work, i, spec));
    }
  }
  chain.finish();
}

}  // namespace ranvier::tools
