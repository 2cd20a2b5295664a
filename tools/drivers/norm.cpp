// --bnorm, --lnorm, --gnorm, --lrn and --softmax.
#include "base/format.hpp"
#include "bench/notation.hpp"
#include "drivers/functions.hpp"

namespace ranvier::tools {
namespace {

using detail::Index;
using detail::require;

constexpr std::string_view norm_directions = "FWD_I FWD_D BWD_D BWD_DW";
constexpr double usual_epsilon = 1e-5;

void read_image_norm(std::string_view text, Job& job) {
  Keys keys(text);
  job.geometry = {.sources = {keys.image(job)}, .destination = keys.image(job)};
  job.numbers["eps"] = {keys.real("eps", usual_epsilon)};
  if (job.driver == "gnorm") job.geometry.groups = keys.optional("g", 1).value_or(1);
  keys.require_all_read(job);
}

void declare_scale_and_shift(const Job& job, Workload& work, Index size) {
  if (job.has_flag('C')) work.declare("scale", {job.types.source(), size});
  if (job.has_flag('H')) work.declare("shift", {job.types.source(), size});
}

/// Ours gives the gradients of the scale and the shift even if there are none.
Bindings norm_gradients(const Job& job) {
  return {"diff_src", job.has_flag('C') ? "diff_scale" : "", job.has_flag('H') ? "diff_shift" : ""};
}

void keep_positive(Workload::Declared& statistic) {
  statistic.low = 0.5;
  statistic.high = 2;
}

Op backward_of(const Op& forward) {
  Op backward(std::string(forward.name()) + "_backward");
  for (const OptionSchema& option : forward.schema().options) backward.set(option.name, forward.get(option.name));
  return backward;
}

void add_batch_norm(const Job& job, Workload& work) {
  const Index channels = job.geometry.source()[1];
  work.declare_data("axb");
  declare_scale_and_shift(job, work, channels);
  if (job.has_flag('A')) work.declare("src_1", work.spec("src")) = work.tensor("src");
  const bool is_given = job.has_flag('G');
  if (is_given) {
    work.declare("mean", {job.types.source(), channels});
    keep_positive(work.declare("variance", {job.types.source(), channels}));
  }
  const bool has_relu = job.has_flag('R') || job.has_flag('A');
  const Op op = op_named(is_given ? "batch_norm_inference" : "batch_norm_training",
                         {{"epsilon", job.real("eps")}, {"relu", has_relu}});
  const Bindings inputs = is_given ? Bindings{"src", "mean", "variance", "scale", "shift", "src_1"}
                                   : Bindings{"src", "scale", "shift", "", "", "src_1"};
  if (job.forward()) return call_with_post_ops(work, op, inputs, {"dst"});

  work.prepare(op, inputs, {"dst", "saved_mean", "inverse_deviation"});
  if (!is_given) keep_positive(work.change("inverse_deviation"));
  if (has_relu) {
    // Where the ReLU's input is so near 0 that the two libraries may mask it differently, so is the gradient.
    work.declare("noise", work.spec("dst"));
    work.prepare(Op(op).set("relu", false), inputs, {"diff_dst"}, {{Op("multiply"), "noise"}});
  }
  Bindings gradients = norm_gradients(job);
  gradients.emplace_back("diff_src_1");
  const bool needs_output = has_relu && (is_given || job.has_flag('A') || !job.has_flag('H'));
  Bindings saved{"diff_dst",
                 "src",
                 is_given ? "mean" : "saved_mean",
                 is_given ? "variance" : "inverse_deviation",
                 "scale",
                 needs_output ? "dst" : "",
                 "src_1"};
  if (!is_given) saved.emplace_back("shift");
  work.call(backward_of(op), saved, gradients);
}

/// Layer and group norm take the same tensors.
void add_norm_of_samples(const Job& job, Workload& work, const Op& op) {
  if (job.forward()) return call_with_post_ops(work, op, {"src", "scale", "shift"}, {"dst"});
  work.prepare(op, {"src", "scale", "shift"}, {"dst", "saved_mean", "inverse_deviation"});
  keep_positive(work.change("inverse_deviation"));
  work.call(backward_of(op), {"diff_dst", "src", "saved_mean", "inverse_deviation", "scale"}, norm_gradients(job));
}

/// Ours has no shift, so that is an addition, and its gradient a sum.
void add_rms_norm(const Job& job, Workload& work) {
  const Op op = op_named("rms_norm", {{"epsilon", job.real("eps")}});
  std::vector<Stage> shift;
  if (job.has_flag('H')) shift.push_back({Op("add"), "shift"});
  if (job.forward()) return call_with_post_ops(work, op, {"src", "scale"}, {"dst"}, shift);
  work.prepare(op, {"src", "scale"}, {"dst", "inverse_deviation"}, shift);
  keep_positive(work.change("inverse_deviation"));
  work.call(backward_of(op), {"diff_dst", "src", "inverse_deviation", "scale"}, norm_gradients(job));
  if (!job.has_flag('H')) return;
  Sizes rows;
  while (rows.size() + 1 < job.geometry.source().size()) rows.push_back(std::ssize(rows));
  work.call(op_named("sum", {{"axes", rows}}), {"diff_dst"}, {"diff_shift"});
}

void read_layer_norm(std::string_view text, Job& job) {
  read_one_shape(text, job);
  job.numbers["eps"] = {usual_epsilon};
}

void add_layer_norm(const Job& job, Workload& work) {
  work.declare_data("abx");
  declare_scale_and_shift(job, work, job.geometry.source().back());
  if (job.has_flag('M')) return add_rms_norm(job, work);
  add_norm_of_samples(job, work, op_named("layer_norm", {{"epsilon", job.real("eps")}}));
}

void add_group_norm(const Job& job, Workload& work) {
  work.declare_data("axb");
  declare_scale_and_shift(job, work, job.geometry.source()[1]);
  add_norm_of_samples(job, work,
                      op_named("group_norm", {{"groups", job.geometry.groups}, {"epsilon", job.real("eps")}}));
}

/// Before release 3, `S` stood for both the scale and the shift.
void read_norm_log(LogLine& line) {
  line.add_data();
  std::string flags(line.setting("flags").value_or(""));
  if (const std::size_t at = flags.find('S'); at != std::string::npos) flags.replace(at, 1, "CH");
  line.add("flags", flags);
}

void read_local_response_norm(std::string_view text, Job& job) {
  Keys keys(text);
  job.geometry = {.sources = {keys.image(job)}, .destination = keys.image(job)};
  job.numbers["ls"] = {static_cast<double>(keys.optional("ls", 1).value_or(5))};
  job.numbers["alpha"] = {keys.real("alpha", 0x1p-13)};
  job.numbers["beta"] = {keys.real("beta", 0.75)};
  job.numbers["k"] = {keys.real("k", 1)};
  keys.require_all_read(job);
}

void add_local_response_norm(const Job& job, Workload& work) {
  work.declare_data("axb");
  const Op op = op_named("local_response_norm", {{"size", job.integer("ls")},
                                                 {"alpha", job.real("alpha")},
                                                 {"beta", job.real("beta")},
                                                 {"k", job.real("k")},
                                                 {"within_channel", job.algorithm() == "within"}});
  if (job.forward()) return work.call(op, {"src"}, {"dst"});
  work.call(backward_of(op), {"diff_dst", "src"}, {"diff_src"});
}

void add_softmax(const Job& job, Workload& work) {
  const bool is_log = job.algorithm() == "logsoftmax";
  const Op op = op_named(is_log ? "log_softmax" : "softmax", {{"axis", Index{axis_of(job)}}});
  work.declare_data("abx");
  work.change("src").low = -4;
  work.change("src").high = 4;
  if (job.forward()) return call_with_post_ops(work, op, {"src"}, {"dst"});
  (is_log ? work.change("dst").high : work.change("dst").low) = 0;
  work.prepare(op, {"src"}, {"dst"});
  work.call(backward_of(op), {"diff_dst", "dst"}, {"diff_src"});
}

}  // namespace

Driver batch_norm_driver() {
  return {.name = "bnorm",
          .example = "mb16ic64ih56",
          .primitives = "batch_normalization",
          .options = {direction_option(norm_directions), flags_option("GCHRA"), post_ops_option()},
          .read_problem = read_image_norm,
          .add_calls = add_batch_norm,
          .read_log = read_norm_log};
}

Driver layer_norm_driver() {
  return {.name = "lnorm",
          .example = "8x128x768",
          .primitives = "layer_normalization",
          .options = {direction_option(norm_directions), flags_option("CHM"), post_ops_option()},
          .read_problem = read_layer_norm,
          .add_calls = add_layer_norm,
          .read_log = read_norm_log};
}

Driver group_norm_driver() {
  return {.name = "gnorm",
          .example = "g32mb2ic320ih64",
          .primitives = "group_normalization",
          .options = {direction_option(norm_directions), flags_option("CH"), post_ops_option()},
          .read_problem = read_image_norm,
          .add_calls = add_group_norm,
          .read_log = read_norm_log};
}

Driver local_response_norm_driver() {
  return {.name = "lrn",
          .example = "mb16ic96ih55ls5",
          .primitives = "lrn",
          .options = {direction_option("FWD_I FWD_D BWD_D"),
                      word_option("alg", "across|lrn_across_channels within|lrn_within_channel")},
          .read_problem = read_local_response_norm,
          .add_calls = add_local_response_norm,
          .read_log = [](LogLine& line) {
            line.add_data();
            line.add_settings({"alg"});
          }};
}

Driver softmax_driver() {
  return {.name = "softmax",
          .example = "16x1000",
          .primitives = "softmax softmax_v2 logsoftmax",
          .options = {direction_option("FWD_I FWD_D BWD_D"),
                      word_option("alg", "softmax|softmax_accurate logsoftmax|softmax_log"),
                      integer_option("axis", "1"), post_ops_option()},
          .read_problem = read_one_shape,
          .add_calls = add_softmax,
          .read_log = [](LogLine& line) {
            line.add_data();
            line.add_settings({"alg", "axis"});
          }};
}

}  // namespace ranvier::tools
