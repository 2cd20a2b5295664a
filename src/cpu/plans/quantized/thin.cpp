// A quantised matmul of a few rows with changing columns whose terms are contiguous, which are not worth packing. One
// of many rows and a few columns is computed as its transpose, yᵀ = bᵀ·aᵀ.
#include <utility>

#include "cpu/kernels/byte_tile.hpp"
#include "cpu/plans/packed_weights.hpp"
#include "cpu/plans/quantized/copy_along.hpp"
#include "cpu/plans/quantized/parameters.hpp"
#include "cpu/plans/quantized/product_shape.hpp"

namespace ranvier::detail::cpu {
namespace {

using Input = QuantizedInput;

constexpr Index most_rows = 4;

template <class T>
std::array<T, Input::count> own_inputs(std::span<const T> inputs, bool exchanged) {
  std::array<T, Input::count> own;
  std::ranges::copy(inputs, own.begin());
  if (!exchanged) return own;
  std::swap(own[Input::values], own[Input::weights]);
  std::swap(own[Input::scale], own[Input::weight_scale]);
  std::swap(own[Input::zero_point], own[Input::weight_zero_point]);
  return own;
}

void transpose(TensorSpec& spec) {
  if (spec.rank() == 1) spec = {spec.dtype, {1, spec.shape[0]}, {0, spec.strides[0]}};
  if (const int last = spec.rank() - 1; last > 0) {
    std::swap(spec.shape[last - 1], spec.shape[last]);
    std::swap(spec.strides[last - 1], spec.strides[last]);
  }
}

class ThinProduct final : public Plan {
 public:
  ThinProduct(const Problem& problem, const Machine& machine, const ProductShape& shape, bool transposed)
      : machine_(machine),
        kernels_(byte_kernels(machine.isa)),
        shape_(shape),
        parameters_(problem, shape.result),
        transposed_(transposed),
        signed_values_(problem.inputs[Input::values].dtype == DType::i8),
        signed_weights_(problem.inputs[Input::weights].dtype == DType::i8),
        has_weight_zero_points_(problem.inputs[Input::weight_zero_point].defined()),
        rows_(shape.geometry.product(&ConvAxis::output)),
        strips_(ceil_div(shape.columns(), strip_columns)),
        pitch_(round_up(shape.channels(), kernels_.word_lanes)) {
    const PerAxis sizes = sizes_of(shape.geometry, &ConvAxis::output);
    list_pixels(sizes, shape.input.image.strides, input_rows_.data());
    list_pixels(sizes, shape.output.image.strides, output_rows_.data());
    list_pixels(sizes, shape.bias.image.strides, bias_rows_.data());
    const Index copies = element_count(shape.copies);
    const Index cycles = copies * rows_ * (shape.columns() * (pitch_ / kernels_.word_lanes + 3) + 300);
    shared_ = worth_sharing(static_cast<double>(cycles));
    parts_ = shared_ ? std::min(strips_, ceil_div(4 * Index{machine.threads()}, copies)) : 1;
    words_ = scratch_.add<std::int16_t>(rows_ * pitch_, shared_ ? machine.threads() : 1);
  }

  void run(const Arguments& given) const override {
    const std::array inputs = own_inputs(given.inputs, transposed_);
    const Arguments arguments{inputs, given.outputs, given.scratch};
    run_quantized_tasks(machine_, element_count(shape_.copies) * parts_, shared_,
                        [&](Index task, int worker) { run_task(arguments, task, worker); });
  }
  std::string kernel() const override { return "byte dot products"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  /// Writes a row less its zero point, as `ThinBytes` has it, and returns the sum of that.
  Index centre(const std::uint8_t* row, int zero_point, std::int16_t* to) const {
    const Index terms = shape_.channels();
    const Index stride = shape_.input.image.channel_stride;
    const int flip = signed_values_ ? 0x80 : 0;
    const Index last = pitch_ - kernels_.word_lanes;
    std::fill(to + last, to + pitch_, 0);
    Index sum = 0;
    for (Index term = 0; term < terms; ++term) {
      const int value = (row[term * stride] ^ flip) - flip - zero_point;
      to[term < last ? term : term + pitch_ - terms] = static_cast<std::int16_t>(value);
      sum += value;
    }
    return sum;
  }

  void run_task(const Arguments& arguments, Index task, int worker) const {
    const Dims copy = unravel(task / parts_, shape_.copies);
    const auto first_of = [&](const ProductShape::Operand& operand) { return offset_of(copy, operand.copy_strides); };
    const Requantization how = parameters_.with_bias_moved(parameters_.read(arguments), first_of(shape_.bias));
    const Index width = shape_.geometry.axes[width_axis].output;
    std::int16_t* const words = words_.in(arguments, worker);
    std::array<Index, most_rows> row_sums{};
    for (Index row = 0; row < rows_; ++row) {
      row_sums[row] =
          centre(arguments.input<const std::uint8_t>(Input::values) + first_of(shape_.input) + input_rows_[row],
                 how.zero_point[row % width], words + row * pitch_);
    }

    const Index column_stride = shape_.weights.image.strides[0];
    const auto* weights = arguments.input<const std::uint8_t>(Input::weights) + first_of(shape_.weights);
    const Index element_bytes = bytes_of(how.dtype);
    const Index result_stride = shape_.output.image.channel_stride;
    std::byte* const output = arguments.output<std::byte>() + first_of(shape_.output) * element_bytes;
    const Range strips = even_part(strips_, parts_, task % parts_);
    for (Index strip = strips.begin; strip < strips.end; ++strip) {
      const Range columns = block_of(shape_.columns(), strip_columns, strip);
      for (Index row = 0; row < rows_; ++row) {
        static constexpr std::array<std::int32_t, strip_columns> zeros{};
        StripFactors factors;
        kernels_.factors(parameters_.with_bias_moved(how, bias_rows_[row]), row % width, columns, 0, zeros.data(),
                         factors);
        std::int32_t* const sums = factors.start.data();
        for (Index j = 0; has_weight_zero_points_ && j < columns.size(); ++j) {
          sums[j] = static_cast<std::int32_t>(sums[j] - how.weight_zero_point[columns.begin + j] * row_sums[row]);
        }
        kernels_.add_column_dots[signed_weights_ ? 1 : 0](
            {words + row * pitch_, shape_.channels(), weights + columns.begin * column_stride, column_stride,
             columns.size()},
            sums);
        std::byte* const results = output + (output_rows_[row] + columns.begin * result_stride) * element_bytes;
        std::array<float, strip_columns> buffer;
        const Index origin = 0;
        kernels_.finish(
            how, factors,
            {sums, 1, columns.size(), result_stride == 1 ? results : static_cast<void*>(buffer.data()), &origin});
        if (result_stride != 1)
          copy_along(machine_.isa, buffer.data(), results, {{{columns.size(), 1, result_stride}}}, element_bytes);
      }
    }
  }

  const Machine& machine_;
  const ByteKernels& kernels_;
  ProductShape shape_;
  QuantizedParameters parameters_;
  bool transposed_;
  bool signed_values_;
  bool signed_weights_;
  bool has_weight_zero_points_;
  Index rows_;
  Index strips_;
  Index pitch_;
  std::array<Index, most_rows> input_rows_{};
  std::array<Index, most_rows> output_rows_{};
  std::array<Index, most_rows> bias_rows_{};
  bool shared_;
  Index parts_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<std::int16_t> words_;
};

}  // namespace

Planned plan_quantized_thin(const Problem& given, const Machine& machine) {
  if (given.accumulate || !given.epilogue.empty()) return "it takes no epilogue";
  TensorSpec output = given.outputs[0];
  const Index m = output.shape[output.rank() - 2];
  const Index n = output.shape.back();
  const char* const too_wide = "it is for up to four rows or columns";
  if (std::min(m, n) > most_rows) return too_wide;
  const bool transposed = n < m;
  if (!transposed && n > most_rows && PackedWeights::constant(given)) return "constant weights are better packed";

  std::array inputs = own_inputs(given.inputs, transposed);
  if (transposed) {
    for (TensorSpec* matrix : {&inputs[Input::values], &inputs[Input::weights], &inputs[Input::bias], &output})
      transpose(*matrix);
  }
  const Problem problem{given.op, inputs, {&output, 1}};
  const ProductShape shape = ProductShape::of(problem, 1);
  if (shape.geometry.product(&ConvAxis::output) > most_rows) return too_wide;
  if (shape.weights.image.channel_stride != 1 || shape.channels() < byte_kernels(machine.isa).word_lanes) {
    return "it needs a vector of contiguous terms";
  }
  return std::make_unique<ThinProduct>(problem, machine, shape, transposed);
}

}  // namespace ranvier::detail::cpu
