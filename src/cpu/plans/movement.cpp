// The ops that are one Mosaic. They move bits, so only the width of an element matters.
#include "ops/movement.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/element.hpp"
#include "cpu/plans/mosaic.hpp"

namespace ranvier::detail::cpu {
namespace {

/// The frame is the output. Its pieces come from the inputs, or from a constant that takes the place of input 1.
class AssemblyPlan final : public Plan {
 public:
  template <class... Parts>
  explicit AssemblyPlan(const char* name, const Parts&... parts) : name_(name), mosaic_(parts...) {}

  void set_constant(DType dtype, double value) {
    store_element(constant_.data(), dtype, 0, value);
    has_constant_ = true;
  }

  void reserve_sums(const Machine& machine) {
    scratch_bytes_ = mosaic_.sum_floats() * Index{sizeof(float)} * (mosaic_.chunks() > 1 ? machine.threads() : 1);
  }

  void run(const Arguments& arguments) const override {
    const std::array<void*, 2> with_constant{arguments.inputs[0], const_cast<std::byte*>(constant_.data())};
    mosaic_.run(arguments.outputs[0], has_constant_ ? with_constant : arguments.inputs,
                reinterpret_cast<float*>(arguments.scratch));
  }

  std::string kernel() const override { return name_; }
  Index scratch_bytes() const override { return scratch_bytes_; }

 private:
  const char* name_;
  Mosaic mosaic_;
  alignas(double) std::array<std::byte, sizeof(double)> constant_{};
  bool has_constant_ = false;
  Index scratch_bytes_ = 0;
};
constexpr std::size_t constant_operand = 1;

/// The frame is the input, and its pieces go to the outputs.
class SplitPlan final : public Plan {
 public:
  SplitPlan(const TensorSpec& input, const Mosaic::Pieces& pieces, const Machine& machine, int axis)
      : mosaic_(input, pieces, machine, axis) {}

  void run(const Arguments& arguments) const override { mosaic_.run(arguments.inputs[0], arguments.outputs); }
  std::string kernel() const override { return "split"; }

 private:
  Mosaic mosaic_;
};

Mosaic::Pieces pieces_in_a_row(Specs parts, int axis, Mosaic::Action action) {
  Mosaic::Pieces pieces;
  Index start = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].shape[axis] == 0) continue;
    pieces.push_back(Mosaic::piece_of(parts[i], i));
    pieces.back().sides[axis].start = std::exchange(start, start + parts[i].shape[axis]);
    pieces.back().action = action;
  }
  return pieces;
}

/// Part of a padded axis, which shows the elements of the plain one from `source` on, by steps of 1, −1 or 0.
struct PaddedRun {
  Range padded;
  Index source;
  Index step;
  bool border;
};
using PaddedRuns = SmallVector<PaddedRun, 3>;

/// What is kept of the axis, and then its two borders; any of them may be missing.
PaddedRuns padded_runs(PadMode mode, Index size, Index before, Index after) {
  const Index kept = size + std::min({before, after, Index{0}});
  PaddedRuns runs;
  // `places` count from the plain axis's first element, and are not yet cropped.
  const auto add = [&](Range places, bool border) {
    places = {std::max(places.begin, -before), std::min(places.end, size + after)};
    if (places.empty()) return;
    PaddedRun run{{places.begin + before, places.end + before}, places.begin, 1, border};
    const bool left = places.begin < 0;
    if (border && mode == PadMode::circular) {
      run.source += left ? kept : -kept;
    } else if (border && mode == PadMode::reflect) {
      run = {run.padded, (left ? 0 : 2 * (size - 1)) - places.begin, -1, true};
    } else if (border) {
      run = {run.padded, left ? 0 : size - 1, 0, true};
    }
    runs.push_back(run);
  };
  add({0, size}, false);
  add({-before, 0}, true);
  add({size, size + after}, true);
  return runs;
}

/// Calls `visit(runs, border)` for each box of a padded tensor, with a run for each axis, and the middle first.
template <class Visit>
void for_each_padded_box(const Pad& options, const Dims& shape, const Visit& visit) {
  const PadAmounts amounts = pad_amounts(options, shape);
  std::array<PaddedRuns, max_rank> all;
  Dims counts;
  for (int axis = 0; axis < shape.size(); ++axis) {
    all[axis] = padded_runs(options.mode, shape[axis], amounts.before[axis], amounts.after[axis]);
    counts.push_back(static_cast<Index>(all[axis].size()));
  }
  for_each_index(counts, [&](const Dims& choice) {
    SmallVector<PaddedRun, max_rank> runs;
    for (int axis = 0; axis < shape.size(); ++axis) runs.push_back(all[axis][choice[axis]]);
    visit(runs, std::ranges::any_of(runs, &PaddedRun::border));
  });
}

Planned plan_views(const ViewPair& views, const Machine& machine) {
  return std::make_unique<AssemblyPlan>("copy", views.output, views.input, machine);
}

}  // namespace

Planned plan_copy(const Problem& problem, const Machine& machine) {
  return std::make_unique<AssemblyPlan>("copy", problem.outputs[0], problem.inputs[0], machine);
}

Planned plan_full_like(const Problem& problem, const Machine& machine) {
  const TensorSpec& output = problem.outputs[0];
  const std::array pieces{Mosaic::piece_of(one_element_throughout(output), constant_operand)};
  auto plan = std::make_unique<AssemblyPlan>("fill", output, pieces, machine);
  plan->set_constant(output.dtype, problem.options<FullLike>().value);
  return plan;
}

Planned plan_concat(const Problem& problem, const Machine& machine) {
  const int axis = checked_axis(problem.options<Concat>().axis, problem.outputs[0].rank());
  return std::make_unique<AssemblyPlan>("concat", problem.outputs[0],
                                        pieces_in_a_row(problem.inputs, axis, Mosaic::Action::copy_in), machine, axis);
}

Planned plan_split(const Problem& problem, const Machine& machine) {
  const int axis = checked_axis(problem.options<Split>().axis, problem.inputs[0].rank());
  return std::make_unique<SplitPlan>(problem.inputs[0],
                                     pieces_in_a_row(problem.outputs, axis, Mosaic::Action::copy_out), machine, axis);
}

Planned plan_pad(const Problem& problem, const Machine& machine) {
  const Pad& options = problem.options<Pad>();
  const TensorSpec& input = problem.inputs[0];
  Mosaic::Pieces pieces;
  for_each_padded_box(options, input.shape, [&](std::span<const PaddedRun> runs, bool border) {
    const bool constant = border && options.mode == PadMode::constant;
    Mosaic::Piece piece{constant ? constant_operand : 0};
    for (int axis = 0; axis < input.rank(); ++axis) {
      const Index stride = constant ? 0 : input.strides[axis];
      piece.offset += runs[axis].source * stride;
      piece.sides[axis] = {runs[axis].padded.begin, runs[axis].padded.size(), runs[axis].step * stride};
    }
    pieces.push_back(piece);
  });
  auto plan = std::make_unique<AssemblyPlan>("pad", problem.outputs[0], pieces, machine);
  plan->set_constant(input.dtype, options.value);
  return plan;
}

Planned plan_pad_backward(const Problem& problem, const Machine& machine) {
  const Pad& options = problem.options<PadBackward>().forward;
  const TensorSpec& dy = problem.inputs[0];
  const TensorSpec& dx = problem.outputs[0];
  if (options.mode != PadMode::constant && widened(dx.dtype) != DType::f32) return "only f32, bf16 and f16 are summed";
  Mosaic::Pieces pieces;
  const PadAmounts amounts = pad_amounts(options, dx.shape);
  const auto crops = [](Index amount) { return amount < 0; };
  if (std::ranges::any_of(amounts.before, crops) || std::ranges::any_of(amounts.after, crops)) {
    pieces.push_back(Mosaic::piece_of(one_element_throughout(dx), constant_operand));
  }
  for_each_padded_box(options, dx.shape, [&](std::span<const PaddedRun> runs, bool border) {
    if (border && options.mode == PadMode::constant) return;
    Mosaic::Piece piece{.action = border ? Mosaic::Action::add_in : Mosaic::Action::copy_in};
    for (int axis = 0; axis < dx.rank(); ++axis) {
      // The frame is walked forwards, so a reflection is read from its end.
      const PaddedRun& run = runs[axis];
      const Index back = run.step < 0 ? run.padded.size() - 1 : 0;
      piece.offset += (run.padded.begin + back) * dy.strides[axis];
      piece.sides[axis] = {run.source - back, run.padded.size(), (run.step < 0 ? -1 : 1) * dy.strides[axis],
                           run.step == 0 && run.padded.size() > 1};
    }
    pieces.push_back(piece);
  });
  auto plan = std::make_unique<AssemblyPlan>("fold", dx, pieces, machine);
  plan->set_constant(dx.dtype, 0);
  plan->reserve_sums(machine);
  return plan;
}

Planned plan_depth_to_space(const Problem& problem, const Machine& machine) {
  const auto& options = problem.options<DepthToSpace>();
  return plan_views(block_views(options.block_size, options.order, problem.inputs[0], problem.outputs[0]), machine);
}

Planned plan_space_to_depth(const Problem& problem, const Machine& machine) {
  const auto& options = problem.options<SpaceToDepth>();
  const ViewPair inverse = block_views(options.block_size, options.order, problem.outputs[0], problem.inputs[0]);
  return plan_views({inverse.output, inverse.input}, machine);
}

Planned plan_channel_shuffle(const Problem& problem, const Machine& machine) {
  return plan_views(shuffle_views(problem.options<ChannelShuffle>(), problem.inputs[0], problem.outputs[0]), machine);
}

}  // namespace ranvier::detail::cpu
