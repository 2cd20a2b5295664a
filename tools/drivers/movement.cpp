// --concat, --shuffle and --reorder.
#include "base/element.hpp"
#include "base/format.hpp"
#include "bench/notation.hpp"
#include "drivers/driver.hpp"
#include "drivers/quantized.hpp"

namespace ranvier::tools {
namespace {

using detail::Index;
using detail::require;

void read_concat(std::string_view text, Job& job) {
  Geometry& geometry = job.geometry = {.sources = parse_shapes(text)};
  const auto axis = static_cast<std::size_t>(axis_of(job));
  for (Sizes& shape : geometry.sources) replace_batch(job, {&shape, 1});
  geometry.destination = geometry.source();
  geometry.destination[axis] = 0;
  for (const Sizes& shape : geometry.sources) {
    require(shape.size() == geometry.source().size(), "all shapes need the same number of axes");
    require(!__builtin_add_overflow(geometry.destination[axis], shape[axis], &geometry.destination[axis]),
            "the result is too large");
  }
}

void add_concat(const Job& job, Workload& work) {
  work.declare_data("abx");
  work.call(op_named("concat", {{"axis", job.integer("axis")}}), work.sources(), {"dst"});
}

/// oneDNN gives the size of a group, and we the number of them.
void add_shuffle(const Job& job, Workload& work) {
  const Index channels = job.geometry.source()[static_cast<std::size_t>(axis_of(job))];
  const Index size = job.integer("group");
  require(size > 0 && channels % size == 0, "--group={} must divide the axis's {}", size, channels);
  work.declare_data("axb");
  work.call(
      op_named("channel_shuffle", {{"groups", job.forward() ? channels / size : size}, {"axis", job.integer("axis")}}),
      {job.forward() ? "src" : "diff_dst"}, {job.forward() ? "dst" : "diff_src"});
}

void add_reorder(const Job& job, Workload& work) {
  const DType from = job.types.source();
  const DType to = job.types.destination;
  work.declare_data("abx", false);
  if (has_scale_options(job)) return call_quantized_reorder(work);
  if (from == to) return work.call(Op("copy"), {"src"}, {"dst"});
  const Op cast = op_named("cast", {{"dtype", std::string(to_string(to))}});
  if (detail::is_floating(to)) return work.call(cast, {"src"}, {"dst"});
  // Values that fit: between integers oneDNN saturates, and a cast keeps the low bits.
  work.change("src").low = work.tensor("src").spec.dtype == DType::u8 ? 0 : work.tensor("dst").low;
  work.change("src").high = 63;
  if (!detail::is_floating(from)) return work.call(cast, {"src"}, {"dst"});
  // oneDNN rounds to the nearest integer, and a cast toward 0.
  work.call(Op("round"), {"src"}, {"rounded"});
  work.call(cast, {"rounded"}, {"dst"});
}

}  // namespace

Driver concat_driver() {
  return {.name = "concat",
          .example = "16x64x28x28:16x128x28x28",
          .primitives = "concat",
          .options = {integer_option("axis", "1")},
          .read_problem = read_concat,
          .add_calls = add_concat,
          .read_log = [](LogLine& line) {
            line.add_data(line.tensors("src").size());
            line.add_settings({"axis"});
          }};
}

Driver shuffle_driver() {
  return {.name = "shuffle",
          .example = "16x240x28x28",
          .primitives = "shuffle",
          .options = {direction_option("FWD_I FWD_D BWD_D"), integer_option("axis", "1"), integer_option("group", "1")},
          .read_problem = read_one_shape,
          .add_calls = add_shuffle,
          .read_log = [](LogLine& line) {
            line.add_data();
            line.add_settings({"axis", "group"});
          }};
}

Driver reorder_driver() {
  return {.name = "reorder",
          .example = "16x64x56x56",
          .primitives = "reorder",
          .options = with_scale_options({}),
          .read_problem = read_one_shape,
          .add_calls = add_reorder,
          .read_log = [](LogLine& line) { line.add_data(); }};
}

}  // namespace ranvier::tools
