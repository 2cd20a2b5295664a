// --pool, --resampling and --reduction.
#include <algorithm>
#include <cmath>
#include <ranvier/ops/pool.hpp>
#include <ranvier/ops/quantize.hpp>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "bench/notation.hpp"
#include "drivers/functions.hpp"
#include "drivers/quantized.hpp"
#include "drivers/window.hpp"

namespace ranvier::tools {
namespace {

using detail::Index;
using detail::require;

Sizes pixels_of(const Sizes& image) { return {image.begin() + 2, image.end()}; }

void read_pool(std::string_view text, Job& job) {
  Keys keys(text);
  const Sizes planes{keys.batch(job), keys.required("ic")};
  job.geometry = {.sources = {planes}, .destination = planes};
  read_window(keys, false, job.geometry);
  keys.require_all_read(job);
}

/// In training both libraries keep where each maximum is, in a byte if that is enough.
void add_max_pool(const Job& job, Workload& work) {
  constexpr Index most_compact_taps = 256;
  const Window& window = job.geometry.window;
  MaxPool pool = with_window(window, MaxPool{.kernel = Dims(window.kernel)});
  const Index taps = detail::element_count(detail::checked_spec({DType::u8, pool.kernel}).shape);
  pool.return_indices = job.direction != Direction::inference;
  pool.compact_indices = pool.return_indices && taps <= most_compact_taps;
  if (job.forward()) return call_with_post_ops(work, pool, {"src"}, {"dst"});

  work.prepare(pool, {"src"}, {"dst", "indices"});
  const Index places = pool.compact_indices ? taps : detail::element_count(Dims(pixels_of(job.geometry.source())));
  work.change("indices").low = 0;
  work.change("indices").high = static_cast<double>(places - 1);
  const Dims shape(job.geometry.source());
  work.call(MaxPoolBackward{pool}, {"diff_dst", work.view("src", shape, Dims::filled(shape.size(), 0)), "indices"},
            {"diff_src"});
}

void add_pool(const Job& job, Workload& work) {
  work.declare_data("axb");
  if (job.algorithm() == "max") return add_max_pool(job, work);
  const Window& window = job.geometry.window;
  const AvgPool pool =
      with_window(window, AvgPool{.kernel = Dims(window.kernel), .count_padding = job.algorithm() == "avg_p"});
  if (job.forward())
    return call_with_post_ops(work, is_quantized(job) ? Op(QuantizedAvgPool{pool}) : Op(pool), {"src"}, {"dst"});
  work.call(AvgPoolBackward{pool}, {"diff_dst", "src"}, {"diff_src"});
}

void read_resampling(std::string_view text, Job& job) {
  Keys keys(text);
  require(!keys.axes().empty(), "there is no spatial size: give iw, ih or id");
  job.geometry = {.sources = {keys.image(job, 'i')}, .destination = keys.image(job, 'o')};
  keys.require_all_read(job);
}

void add_resampling(const Job& job, Workload& work) {
  work.declare_data("axb");
  const Op op = op_named(job.forward() ? "resample" : "resample_backward",
                         {{"size", pixels_of(job.geometry.destination)},
                          {"mode", job.algorithm() == "nearest" ? "nearest_exact" : "linear"}});
  if (job.forward()) return call_with_post_ops(work, op, {"src"}, {"dst"});
  work.call(op, {"diff_dst", "src"}, {"diff_src"});
}

void read_reduction(std::string_view text, Job& job) {
  std::vector<Sizes> shapes = parse_shapes(text);
  require(shapes.size() == 2 && shapes[0].size() == shapes[1].size(),
          "--reduction takes two shapes with the same number of axes, as in 4x8x16:4x1x16");
  replace_batch(job, shapes);
  require(detail::broadcasts_to(Dims(shapes[1]), Dims(shapes[0])) && std::ranges::count(shapes[1], 1) != 0,
          "{} is not {} with some axes reduced to 1", Dims(shapes[1]), Dims(shapes[0]));
  job.geometry = {.sources = {shapes[0]}, .destination = shapes[1]};
}

Op reduction_op(const Job& job) {
  const std::string& algorithm = job.algorithm();
  if ((algorithm == "sum" || algorithm == "mean") && job.types.destination != job.types.source()) {
    return op_named(algorithm, {{"output_dtype", std::string(to_string(job.types.destination))}});
  }
  if (!algorithm.starts_with("norm")) return Op(algorithm == "mul" ? "product" : algorithm);
  return op_named("vector_norm", {{"order", job.real("p")},
                                  {algorithm.ends_with("max") ? "min_sum" : "epsilon", job.real("eps")},
                                  {"root", algorithm.find("power") == std::string::npos}});
}

void add_reduction(const Job& job, Workload& work) {
  work.declare_data("abx");
  Sizes axes;
  double terms = 1;
  for (std::size_t axis = 0; axis < job.geometry.destination.size(); ++axis) {
    if (job.geometry.destination[axis] != 1) continue;
    axes.push_back(static_cast<Index>(axis));
    terms *= static_cast<double>(job.geometry.source()[axis]);
  }
  if (job.algorithm() == "mul") {
    // So that a product of any length stays near 1.
    work.change("src").low = 1 - 1 / std::sqrt(terms + 1);
    work.change("src").high = 1 + 1 / std::sqrt(terms + 1);
  }
  call_with_post_ops(work, reduction_op(job).set("axes", axes).set("keep_dims", true), {"src"}, {"dst"});
}

}  // namespace

Driver pool_driver() {
  return {
      .name = "pool",
      .example = "mb1ic64_ih112kh3sh2ph1",
      .primitives = "pooling pooling_v2",
      .options = {direction_option("FWD_I FWD_D BWD_D"),
                  word_option("alg",
                              "max|pooling_max avg_np|pooling_avg_exclude_padding avg_p|pooling_avg_include_padding"),
                  post_ops_option()},
      .read_problem = read_pool,
      .add_calls = add_pool,
      .read_log = [](LogLine& line) {
        line.add_data();
        line.add_settings({"alg"});
      }};
}

Driver resampling_driver() {
  return {.name = "resampling",
          .example = "mb1ic64_ih28oh56",
          .primitives = "resampling",
          .options = {direction_option("FWD_I FWD_D BWD_D"),
                      word_option("alg", "nearest|resampling_nearest linear|resampling_linear"), post_ops_option()},
          .read_problem = read_resampling,
          .add_calls = add_resampling,
          .read_log = [](LogLine& line) {
            line.add_data();
            line.add_settings({"alg"});
          }};
}

Driver reduction_driver() {
  return {
      .name = "reduction",
      .example = "16x128x768:1x1x768",
      .primitives = "reduction",
      .options = {word_option("alg",
                              "sum mean mul min max norm_lp_max norm_lp_sum norm_lp_power_p_max norm_lp_power_p_sum"),
                  real_option("p", "1"), real_option("eps", "0"), post_ops_option()},
      .read_problem = read_reduction,
      .add_calls = add_reduction,
      .read_log = [](LogLine& line) {
        line.add_data();
        line.add_settings({"alg", "p", "eps"}, "reduction_");
      }};
}

}  // namespace ranvier::tools
