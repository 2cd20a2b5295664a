// --eltwise, --binary, --sum and --prelu.
#include <algorithm>
#include <utility>

#include "base/element.hpp"
#include "base/format.hpp"
#include "base/shape.hpp"
#include "bench/notation.hpp"
#include "bench/text.hpp"
#include "drivers/functions.hpp"
#include "drivers/quantized.hpp"

namespace ranvier::tools {
namespace {

using detail::require;

Op times(double factor) { return op_named("scale", {{"scale", factor}}); }

/// Makes a tensor's random values odd multiples of half of `step`.
void put_on_grid(Workload& work, const std::string& name, double step) {
  if (!detail::is_floating(work.spec(name).dtype)) return;
  const std::string noise = work.temporary();
  work.declare(noise, work.spec(name)) = work.tensor(name);
  work.prepare(times(1 / step), {noise}, {name},
               {{Op("round")}, {op_named("scale", {{"scale", step}, {"bias", step / 2}})}});
}

void add_eltwise_gradient(const PostOp& function, Workload& work) {
  const Op forward = *op_of(function);
  const std::string_view name = forward.name();
  const auto call = [&](const Op& op, Bindings inputs, const std::vector<Stage>& epilogue = {}) {
    work.call(op, std::move(inputs), {"diff_src"}, epilogue);
  };
  require(name != "round", "round has no gradient");
  if (name == "scale") return call(times(function.alpha), {"diff_dst"});

  // A gradient jumps at a kink, and rounding would decide which side of one each library is on.
  put_on_grid(work, "src", 0x1p-10);
  const bool needs_output = name == "sigmoid" || name == "tanh" || name == "exp" || name == "sqrt";
  if (needs_output || function.algorithm.ends_with("_dst")) {
    work.change("dst").low = 0.125;
    work.prepare(forward, {"src"}, {"dst"});
  }
  if (const std::optional<Op> backward = op_of(function, true)) {
    return call(*backward, {"diff_dst", needs_output ? "dst" : "src"});
  }
  if (name == "exp") return call(Op("multiply"), {"diff_dst", "dst"});
  if (name == "log") return call(Op("divide"), {"diff_dst", "src"});
  if (name == "sqrt") return call(Op("divide"), {"diff_dst", "dst"}, {{times(0.5)}});
  if (name == "square") return call(Op("multiply"), {"diff_dst", "src"}, {{times(2)}});
  const Op slope = name == "abs"
                       ? Op("sign")
                       : op_named("pow", {{"exponent", function.beta - 1}, {"scale", function.alpha * function.beta}});
  call(slope, {"src"}, {{Op("multiply"), "diff_dst"}});
}

void read_eltwise(std::string_view text, Job& job) {
  read_one_shape(text, job);
  const PostOp function = eltwise_function(job.algorithm(), job.real("alpha"), job.real("beta"));
  job.numbers["alpha"] = {function.alpha};
  job.numbers["beta"] = {function.beta};
}

void add_eltwise(const Job& job, Workload& work) {
  const PostOp function = eltwise_function(job.algorithm(), job.real("alpha"), job.real("beta"));
  const Op op = *op_of(function);
  work.declare_data("abx");
  if (detail::is_floating(job.types.source())) {
    // Wide enough to pass the kinks of the hard functions.
    work.change("src").high = 4;
    work.change("src").low = op.name() == "log" || op.name() == "sqrt" || op.name() == "pow" ? 0.125 : -4;
  }
  if (job.forward()) return call_with_post_ops(work, op, {"src"}, {"dst"});
  add_eltwise_gradient(function, work);
}

/// benchdnn adds missing axes at the end, unlike NumPy.
std::vector<Sizes> read_broadcast_shapes(std::string_view text, const Job& job, std::size_t most) {
  std::vector<Sizes> shapes = parse_shapes(text);
  require(shapes.size() >= 2 && shapes.size() <= most, "--{} takes two shapes, as in 4x8x16:1x8x1", job.driver);
  for (Sizes& shape : shapes) {
    require(shape.size() <= shapes[0].size(), "no shape may have more axes than the first");
    shape.resize(shapes[0].size(), 1);
  }
  replace_batch(job, shapes);
  return shapes;
}

/// A third shape is that of a `select`'s condition, or in old logs that of the result.
void read_binary(std::string_view text, Job& job) {
  std::vector<Sizes> shapes = read_broadcast_shapes(text, job, 3);
  const Sizes result = job.geometry.destination = broadcast(shapes[0], shapes[1]);
  const bool selects = job.algorithm() == "select";
  if (shapes.size() == 2) shapes.push_back(result);
  require((selects ? broadcast(shapes[2], result) : shapes[2]) == result, "the result is {}, which {} does not fit",
          Dims(result), Dims(shapes[2]));
  shapes.resize(selects ? 3 : 2);
  job.geometry.sources = std::move(shapes);
}

void make_boolean(Workload& work, const std::string& name) {
  TensorSpec spec = work.spec(name);
  spec.dtype = DType::boolean;
  work.declare(name, spec);
}

void add_binary(const Job& job, Workload& work) {
  const Op op = binary_op(job.algorithm());
  work.declare_data("abx");
  if (job.algorithm() == "add" && is_quantized(job)) return call_quantized_add(work);
  require(!has_scale_options(job), "scales and zero points are only for an 8-bit --alg=add");
  if (job.algorithm() == "select") {
    make_boolean(work, "src_2");
    return call_with_post_ops(work, op, {"src_2", "src", "src_1"}, {"dst"});
  }
  if (job.algorithm() == "div") work.change("src_1").low = 0.5;
  if (is_comparison(op)) {
    // So that some pairs are equal.
    for (const char* name : {"src", "src_1"}) put_on_grid(work, name, 0.25);
    if (detail::bytes_of(job.types.destination) == 1) make_boolean(work, "dst");
  }
  call_with_post_ops(work, op, {"src", "src_1"}, {"dst"});
}

void set_scales(const Option& option, std::string_view text, Job& job) {
  std::vector<double>& scales = job.numbers[option.name] = {};
  for (const std::string_view scale : split(text, ':')) scales.push_back(parse_real(scale));
}

/// The longest of the lists of types, tags and scales says how many sources there are.
void read_sum(std::string_view text, Job& job) {
  read_one_shape(text, job);
  std::vector<double>& scales = job.numbers.at("scales");
  const std::size_t count =
      std::max({std::size_t{2}, scales.size(), job.types.sources.size(), job.tags.sources.size()});
  scales.resize(count, double{scales.back()});
  job.geometry.sources.assign(count, job.geometry.destination);
}

void add_sum(const Job& job, Workload& work) {
  const std::vector<double>& scales = job.numbers.at("scales");
  work.declare_data("abx");
  Op op("weighted_sum");
  if (std::ranges::count(scales, 1) != std::ssize(scales)) op.set("weights", scales);
  work.call(op, work.sources(), {"dst"});
}

void read_prelu(std::string_view text, Job& job) {
  job.geometry.sources = read_broadcast_shapes(text, job, 2);
  job.geometry.destination = job.geometry.source();
}

void add_prelu(const Job& job, Workload& work) {
  work.declare_data("abx");
  work.declare("weights", work.spec("src_1"));
  if (job.forward()) return work.call(Op("prelu"), {"src", "weights"}, {"dst"});
  work.call(Op("prelu_backward"), {"diff_dst", "src", "weights"}, {"diff_src", "diff_weights"});
}

}  // namespace

Driver eltwise_driver() {
  return {.name = "eltwise",
          .example = "16x64x56x56",
          .primitives = "eltwise",
          .options = {direction_option("FWD_I FWD_D BWD_D"), word_option("alg", eltwise_algorithms()),
                      real_option("alpha", "0"), real_option("beta", "0"), post_ops_option()},
          .read_problem = read_eltwise,
          .add_calls = add_eltwise,
          .read_log = [](LogLine& line) {
            line.add_data();
            line.add_settings({"alg", "alpha", "beta"});
          }};
}

Driver binary_driver() {
  return {.name = "binary",
          .example = "16x64x56x56:1x64x1x1",
          .primitives = "binary",
          .options = with_scale_options({word_option("alg", binary_algorithms()), post_ops_option()}),
          .read_problem = read_binary,
          .add_calls = add_binary,
          .read_log = [](LogLine& line) {
            line.add_data(2);
            line.add_settings({"alg"});
          }};
}

Driver sum_driver() {
  return {.name = "sum",
          .example = "16x64x56x56",
          .primitives = "sum",
          .options = {{"scales", set_scales, "1 A:B:...", "1"}},
          .read_problem = read_sum,
          .add_calls = add_sum,
          .read_log = [](LogLine& line) { line.add_data(line.tensors("src").size()); }};
}

Driver prelu_driver() {
  return {.name = "prelu",
          .example = "16x64x56x56:1x64x1x1",
          .primitives = "prelu",
          .options = {direction_option("FWD_I FWD_D BWD_DW")},
          .read_problem = read_prelu,
          .add_calls = add_prelu,
          .read_log = [](LogLine& line) { line.add_data(); }};
}

}  // namespace ranvier::tools
