// A pointwise convolution between channels-first tensors, with nothing transposed.
//
// It is the product weights · planes: the rows are output channels, read where the weights lie, and the columns pixels.
#include "cpu/plans/contraction.hpp"
#include "cpu/plans/conv/correlation.hpp"
#include "cpu/plans/fusion.hpp"

namespace ranvier::detail::cpu {
namespace {

constexpr auto in_registers = FusedEpilogue::Registers::addend_and_relu;

Index plane_pixels(const ConvGeometry& geometry) {
  return geometry.axes[1].output * geometry.axes[2].output * geometry.axes[3].output;
}

/// Whether each channel of each image is one run of pixels.
bool has_dense_planes(const Image& image, const ConvGeometry& geometry) {
  const PerAxis sizes = sizes_of(geometry, &ConvAxis::output);
  const PerAxis dense = dense_strides(sizes, 1);
  return std::ranges::all_of(std::array{1, 2, 3},
                             [&](int axis) { return sizes[axis] == 1 || image.strides[axis] == dense[axis]; });
}

class PlanesConv final : public Plan {
 public:
  PlanesConv(const Problem& problem, const Machine& machine, const Correlation& correlation, FusedEpilogue epilogue)
      : machine_(machine),
        geometry_(correlation.geometry),
        input_(correlation.input),
        output_(problem.outputs[0]),
        filter_(correlation.filter),
        contraction_(machine, plane_pixels(geometry_)),
        epilogue_(std::move(epilogue)),
        bias_(problem, scratch_) {
    const auto cut_rows = [&](Index most) {
      const Index blocks = ceil_div(geometry_.output_channels, most);
      return RowCut{blocks, ceil_div(geometry_.output_channels, blocks)};
    };
    const auto task_cycles = [&](Index rows, Index panels) {
      return static_cast<double>((geometry_.input_channels + 4) * panels * contraction_.panel_width()) *
             (contraction_.cycles_per_element(rows) + fetch_cycles);
    };
    grid_ = choose_grid({geometry_.axes[0].output * geometry_.groups, geometry_.output_channels, most_task_rows,
                         contraction_.panel_count(), contraction_.panel_count(), cut_rows, task_cycles},
                        machine.threads());
    row_blocks_ = cut_rows(grid_.most_rows).blocks;
    panel_ = scratch_.add(geometry_.input_channels * contraction_.panel_width(), grid_.shared ? machine.threads() : 1);
  }

  void run(const Arguments& arguments) const override {
    const float* bias = bias_.get(arguments);
    run_tasks(machine_, grid_.tasks, grid_.shared, [&](Index task, int worker) {
      const Dims at = unravel(task, {geometry_.axes[0].output, geometry_.groups, grid_.column_parts, row_blocks_});
      const Range panels = even_part(contraction_.panel_count(), grid_.column_parts, at[2]);
      const Range rows = even_part(geometry_.output_channels, row_blocks_, at[3]);
      const Index channel = at[1] * geometry_.output_channels + rows.begin;
      const float* input =
          arguments.input(0) + at[0] * input_.strides[0] + at[1] * geometry_.input_channels * input_.channel_stride;
      RowTable a_rows;
      RowTable c_rows;
      fill_rows(a_rows, rows.size(), filter_.output_stride);
      fill_rows(c_rows, rows.size(), output_.channel_stride);
      float* const buffer = panel_.in(arguments, worker);
      for (Index panel = panels.begin; panel < panels.end; ++panel) {
        const Index pixel = panel * contraction_.panel_width();
        const Index offset = at[0] * output_.strides[0] + channel * output_.channel_stride + pixel;
        contraction_.pack({input + pixel, input_.channel_stride, 1}, geometry_.input_channels, panel, buffer);
        contraction_.multiply({.a = arguments.input(1) + filter_.offset(at[1], rows.begin, 0),
                               .a_rows = a_rows.data(),
                               .rows = rows.size(),
                               .a_step = filter_.input_stride,
                               .depth = geometry_.input_channels,
                               .b = buffer,
                               .panels = {panel, panel + 1},
                               .c = arguments.output() + offset,
                               .c_rows = c_rows.data(),
                               .finish = epilogue_.finish(arguments, nullptr, offset),
                               .row_bias = bias ? bias + channel : nullptr});
      }
    });
  }
  std::string kernel() const override { return "pointwise on planes"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }
  bool reads_before_writing(std::size_t input) const override { return epilogue_.reads_before_writing(input); }

 private:
  const Machine& machine_;
  ConvGeometry geometry_;
  Image input_;
  Image output_;
  Filter filter_;
  Contraction contraction_;
  FusedEpilogue epilogue_;
  ScratchLayout scratch_;
  ContiguousBias bias_;
  Grid grid_;
  Index row_blocks_;
  ScratchLayout::Piece<float> panel_;
};

}  // namespace

Planned plan_conv_planes(const Problem& problem, const Machine& machine) {
  if (!is_channels_first(problem.outputs[0])) return "the output is not channels-first";
  if (!all_f32(problem)) return "it is for f32";
  const std::optional<Correlation> correlation = Correlation::of(problem);
  if (!correlation || !std::ranges::all_of(correlation->geometry.axes, &ConvAxis::pointwise))
    return "it needs one tap, stride 1 and no padding";
  const ConvGeometry& geometry = correlation->geometry;
  if (!has_dense_planes(correlation->input, geometry) || !has_dense_planes(Image(problem.outputs[0]), geometry))
    return "the planes have gaps";

  // In cycles per pixel and lane: what is lost on lanes past the last pixel, against transposing each vector in and
  // out.
  const Index pixels = plane_pixels(geometry);
  const Index wasted = round_up(pixels, tile_kernels(machine.isa).lanes) - pixels;
  constexpr Index transpose_cycles = 8;
  if (wasted * geometry.input_channels * geometry.output_channels / 2 >
      pixels * (geometry.input_channels + geometry.output_channels) * transpose_cycles) {
    return "small planes would leave lanes empty";
  }
  if (const char* why = FusedEpilogue::obstacle(problem, in_registers)) return why;
  FusedEpilogue epilogue(problem, machine, in_registers);
  if (!epilogue.rest().empty()) return "its epilogue must fit in registers";
  return std::make_unique<PlanesConv>(problem, machine, *correlation, std::move(epilogue));
}

}  // namespace ranvier::detail::cpu
