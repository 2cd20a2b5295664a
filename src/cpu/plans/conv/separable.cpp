// A depthwise convolution and the pointwise ones around it, a band of rows at a time, so that the wide tensors between
// them never leave L2. The kernels and the order of their sums are those of the layers alone, and so are the bits.
//
// A band needs some expanded rows of the band above. A thread mostly takes its bands in order, and then keeps those
// rows; otherwise it computes them again.
#include "cpu/plans/conv/separable.hpp"

#include <cstring>

#include "cpu/plans/conv/chained_layers.hpp"
#include "cpu/plans/conv/sweep.hpp"
#include "cpu/plans/worker_buffers.hpp"

namespace ranvier::detail::cpu {
namespace {

constexpr int height_axis = 2;

bool is_f32_conv(const Problem& problem) {
  const auto fits = [](const TensorSpec& spec) { return !spec.defined() || spec.dtype == DType::f32; };
  if (!is<Conv>(problem.op)) return false;
  const TensorSpec& bias = problem.inputs[2];
  return problem.inputs[0].rank() == 4 && !problem.accumulate && PackedWeights::constant(problem) &&
         std::ranges::all_of(problem.inputs, fits) && fits(problem.outputs[0]) &&
         (!bias.defined() || bias.strides[0] == 1) && !repeats_channels(problem);
}

/// Whether channels are contiguous, and each row of pixels continues the one above.
bool has_even_pixels(const TensorSpec& spec) {
  return std::ranges::min(spec.shape) > 0 && spec.shape[1] > 1 && spec.shape[3] > 1 && spec.strides[1] == 1 &&
         spec.strides[2] == spec.shape[3] * spec.strides[3];
}

bool looks_pointwise(const Problem& problem) {
  const Dims& weights = problem.inputs[1].shape;
  return weights[1] == problem.inputs[0].shape[1] && weights[2] == 1 && weights[3] == 1;
}

/// The layers of a chain. Either of the outer ones may be null.
struct Layers {
  const Problem* expand;
  const Problem& depthwise;
  const Problem* project;
  ConvGeometry geometry;

  Index channels() const { return geometry.groups; }
  Index pitch() const { return spread_pitch(channels()); }
  const ConvAxis& height() const { return geometry.axes[height_axis]; }
  const ConvAxis& width() const { return geometry.axes[width_axis]; }
  Index rows_read(Index rows) const { return most_inputs_reached(height(), rows, Border::zeros); }
  Index expanded_floats(Index rows) const { return expand ? rows_read(rows) * width().input * pitch() : 0; }
  Index filtered_floats(Index rows) const { return project ? rows * width().output * pitch() : 0; }
};

/// The rows of a band, or 0 if the layers are faster one after another. Either way the bits are the same, so it may
/// depend on the threads.
Index choose_band(const Layers& layers, const Machine& machine) {
  const auto real = [](Index count) { return static_cast<double>(count); };
  const Index l2_floats = machine.l2_bytes / Index{sizeof(float)};
  const Index images = layers.geometry.axes[0].output;
  const Index rows = layers.height().output;
  const Index threads = machine.threads();
  const Index inputs = layers.expand ? layers.expand->inputs[0].shape[1] : 0;
  const Index outputs = layers.project ? layers.project->outputs[0].shape[1] : 0;
  const Index weights = (inputs + outputs) * layers.channels();

  // Cycles for a row of each layer, at two vectors of multiply-adds a cycle.
  const double step = real(layers.channels()) / real(2 * tile_kernels(machine.isa).lanes);
  const double expand = layers.expand ? real(layers.width().input * (inputs + 6)) * step : 0;
  const double rest = real(layers.width().output * (2 * layers.geometry.taps() + outputs)) * step;
  const double row = expand * real(layers.height().stride) + rest;

  // Alone, each layer ends with a wait, and a tensor that L2 cannot hold is written out and read back.
  constexpr double wait_cycles = 3000;
  double best = row * real(images * rows) / real(threads);
  for (const Index floats : {layers.expanded_floats(rows), layers.filtered_floats(rows)}) {
    const double share = real(images * floats) / real(threads);
    if (floats > 0) best += wait_cycles + (2 * share > real(l2_floats) ? fetch_cycles * share : 0);
  }

  Index chosen = 0;
  const double shared_rows =
      layers.expand ? real(std::max<Index>(layers.height().span() - layers.height().stride, 0)) : 0;
  for (Index band = 1; band <= std::min<Index>(rows, 16); band += 1 + band / 5) {
    if (layers.expanded_floats(band) + layers.filtered_floats(band) + weights > l2_floats * 3 / 4) break;
    // Each band moves the rows that it shares, loads more lines than it has rows, and draws the weights into L1.
    const double overhead =
        1000 + real(weights) / 16 +
        real(layers.width().input * layers.channels()) * (shared_rows / 8 + real(layers.height().span()) / 16);
    const Index bands = ceil_div(rows, band);
    const double each = real(rows) / real(bands) * row + overhead;
    const double cycles = (real(ceil_div(images * bands, threads)) + 0.2) * each + shared_rows * expand / 2;
    if (cycles >= best) continue;
    best = cycles;
    chosen = band;
  }
  return chosen;
}

class SeparableConv final : public Plan {
 public:
  SeparableConv(const Layers& layers, const Machine& machine)
      : machine_(machine),
        height_(layers.height()),
        width_(layers.width()),
        images_(layers.geometry.axes[0].output),
        channels_(layers.channels()),
        input_((layers.expand ? *layers.expand : layers.depthwise).inputs[0]),
        output_((layers.project ? *layers.project : layers.depthwise).outputs[0]),
        sweep_(machine, layers.geometry, Sweep::Kind::forward, Image(layers.depthwise.inputs[0]),
               Image(layers.depthwise.outputs[0])),
        filter_(layers.depthwise.inputs[1], layers.geometry),
        depthwise_(layers.depthwise, machine, layers.expand ? layers.expand->inputs.size() : 0) {
    std::size_t inputs = layers.depthwise.inputs.size();
    if (layers.expand) {
      expand_.emplace(*layers.expand, machine, 0);
      inputs += layers.expand->inputs.size();
      sweep_.expect_cached();
    }
    if (layers.project) project_.emplace(*layers.project, machine, inputs);
  }

  bool has_kernels() const {
    return sweep_.slides() && height_.kernel <= most_ragged_slide_size && depthwise_.finishes_in_registers() &&
           (!expand_ || expand_->finishes_in_registers()) && (!project_ || project_->finishes_in_registers());
  }

  void bind(const Layers& layers, Index band) {
    bands_ = ceil_div(height_.output, band);
    pitch_ = layers.pitch();
    if (expand_)
      expand_->bind(*layers.expand, layers.rows_read(band) * width_.input, input_.strides[width_axis], pitch_);
    if (project_) project_->bind(*layers.project, band * width_.output, pitch_, output_.strides[width_axis]);
    taps_ = sweep_.weights(layers.depthwise, scratch_);
    expanded_ = add_worker_buffers(scratch_, layers.expanded_floats(band), machine_.threads());
    filtered_ = add_worker_buffers(scratch_, layers.filtered_floats(band), machine_.threads());
    tables_ = add_worker_buffers<std::byte>(scratch_, sweep_.table_bytes(), machine_.threads());
    held_ = add_worker_buffers<Held>(scratch_, 1, machine_.threads());
  }

  void run(const Arguments& arguments) const override {
    prepare();
    for (int worker = 0; worker < machine_.threads(); ++worker) *held_.in(arguments, worker) = {};
    run_tasks(machine_, images_ * bands_, true, [&](Index task, int worker) { run_band(arguments, task, worker); });
  }
  void prepare() const override {
    taps();
    if (expand_) expand_->weights();
    if (project_) project_->weights();
  }
  std::string kernel() const override {
    return std::string("bands of ") + (expand_ ? "pointwise, " : "") + "depthwise" + (project_ ? ", pointwise" : "");
  }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  /// The expanded rows in a worker's buffer.
  struct Held {
    Index image = -1;
    Range rows{};
  };

  const float* taps() const {
    return taps_.get({}, [&](AnyFloats source, float* to) { sweep_.pack(source, filter_, {0, sweep_.units()}, to); });
  }

  /// Leaves the box's rows, expanded, at the start of the worker's buffer.
  Sweep::AnyPixels expand(const Arguments& arguments, Box box, int worker) const {
    float* const buffer = expanded_.in(arguments, worker);
    Held& held = *held_.in(arguments, worker);
    const Index row_floats = width_.input * pitch_;
    const Range rows = box[height_axis];
    Index kept = 0;
    if (held.image == box[0].begin && held.rows.begin <= rows.begin && rows.begin < held.rows.end) {
      kept = std::min(held.rows.end, rows.end) - rows.begin;
      std::memmove(buffer, buffer + (rows.begin - held.rows.begin) * row_floats,
                   static_cast<std::size_t>(kept * row_floats) * sizeof(float));
    }
    held = {box[0].begin, rows};
    const Index pixels = (rows.size() - kept) * width_.input;
    if (pixels > 0) {
      const float* input =
          arguments.input(0) + box[0].begin * input_.strides[0] + (rows.begin + kept) * input_.strides[height_axis];
      const Index floats = pixels * input_.strides[width_axis];
      expand_->run(input, buffer + kept * row_floats, pixels, expand_->finish(arguments, 0), {input + floats, floats});
    }
    return {buffer + box[width_axis].begin * pitch_, {0, 0, row_floats, pitch_}};
  }

  void run_band(const Arguments& arguments, Index task, int worker) const {
    const Index image = task / bands_;
    const Range rows = even_part(height_.output, bands_, task % bands_);
    const Box box{{{image, image + 1}, {0, 1}, rows, {0, width_.output}}};
    const Range channels{0, channels_};
    const Sweep::AnyPixels sources = expand_ ? expand(arguments, sweep_.sources_of(box), worker)
                                             : sweep_.read_sources(arguments.inputs[0], box, channels, nullptr);
    const Index offset = output_.offset(box, 0);
    float* const output = arguments.output() + offset;
    float* const filtered = project_ ? filtered_.in(arguments, worker) : output;
    const Finish finish = depthwise_.finish(arguments, offset);
    const BoxTarget targets{filtered,    project_ ? dense_strides(sizes_of(box), pitch_) : output_.strides,
                            finish.bias, finish.addend,
                            finish.relu, finish.ramp};
    // The kernels that read the weights share their arguments with those that add to them.
    sweep_.run(sources, targets, const_cast<float*>(taps()), box, channels, tables_.in(arguments, worker));
    if (project_) project_->run(filtered, output, rows.size() * width_.output, project_->finish(arguments, offset));
  }

  const Machine& machine_;
  ConvAxis height_;
  ConvAxis width_;
  Index images_;
  Index channels_;
  Image input_;
  Image output_;
  Sweep sweep_;
  Filter filter_;
  ChainedLayer depthwise_;
  std::optional<ChainedPointwise> expand_;
  std::optional<ChainedPointwise> project_;
  PackedWeights taps_;
  Index bands_ = 0;
  Index pitch_ = 0;
  ScratchLayout scratch_;
  ScratchLayout::Piece<float> expanded_;
  ScratchLayout::Piece<float> filtered_;
  ScratchLayout::Piece<std::byte> tables_;
  ScratchLayout::Piece<Held> held_;
};

}  // namespace

std::unique_ptr<Plan> plan_separable_conv(std::span<const Problem> problems, const Machine& machine) {
  if (problems.size() < 2 || !std::ranges::all_of(problems, is_f32_conv)) return nullptr;
  const Problem* expand = looks_pointwise(problems.front()) ? &problems.front() : nullptr;
  const Problem* project = looks_pointwise(problems.back()) ? &problems.back() : nullptr;
  const Problem& depthwise = problems[expand ? 1 : 0];
  const Dims& taps = depthwise.inputs[1].shape;
  if (problems.size() != (expand && project ? 3 : 2) || (!expand && !project) || taps[1] != 1 ||
      taps[0] != depthwise.inputs[0].shape[1]) {
    return nullptr;
  }
  for (const Problem& problem : problems) {
    // Only the last results lie where a tensor that is added to them does.
    const bool adds = problem.inputs.size() > problem.own_inputs().size();
    if ((adds && &problem != &problems.back()) || !has_even_pixels(problem.inputs[0]) ||
        !has_even_pixels(problem.outputs[0])) {
      return nullptr;
    }
  }
  const Layers layers{expand, depthwise, project, geometry_of(depthwise)};
  const auto reads_only_padding = [](const ConvAxis& axis) {
    return axis.padding >= axis.span() || axis.position(axis.output - 1, 0) >= axis.input;
  };
  if (layers.geometry.border != Border::zeros || std::ranges::any_of(layers.geometry.axes, reads_only_padding))
    return nullptr;
  const Index band = choose_band(layers, machine);
  if (band == 0) return nullptr;
  for (const Problem* problem : {expand, project}) {
    if (problem && !std::ranges::all_of(geometry_of(*problem).axes, &ConvAxis::pointwise)) return nullptr;
  }
  auto plan = std::make_unique<SeparableConv>(layers, machine);
  if (!plan->has_kernels()) return nullptr;
  plan->bind(layers, band);
  return plan;
}

}  // namespace ranvier::detail::cpu
