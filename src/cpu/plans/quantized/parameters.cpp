#include "cpu/plans/quantized/parameters.hpp"

#include <cmath>

namespace ranvier::detail::cpu {
namespace {

using Input = QuantizedInput;

}  // namespace

QuantizedParameters::QuantizedParameters(const Problem& problem, const QuantizedResult& result) : result_(result) {
  for (std::size_t i = 0; i < Input::count; ++i) {
    const TensorSpec& spec = problem.inputs[i];
    dtypes_[i] = spec.dtype;
    strides_[i] = spec.rank() > 0 && spec.shape.back() > 1 ? spec.strides.back() : 0;
  }
}

Requantization QuantizedParameters::read(const Arguments& arguments) const {
  static constexpr float one = 1;
  static constexpr float zero = 0;
  static constexpr std::int32_t integer_zero = 0;
  static constexpr std::uint8_t zero_byte = 0;
  const auto line = [&]<class T>(std::size_t input, bool present, const T& if_absent) {
    return present ? Line<T>{arguments.input<const T>(input), strides_[input]} : Line<T>{&if_absent, 0};
  };
  const auto scales = [&](std::size_t input) { return line(input, dtypes_[input] == DType::f32, one); };
  const auto zero_points = [&](std::size_t input) {
    return ZeroPoints{line(input, is_8_bit(dtypes_[input]), zero_byte), dtypes_[input] == DType::i8};
  };
  Requantization how{.dtype = result_.dtype,
                     .scale = scales(Input::scale),
                     .zero_point = zero_points(Input::zero_point),
                     .weight_scale = scales(Input::weight_scale),
                     .weight_zero_point = zero_points(Input::weight_zero_point),
                     .bias = line(Input::bias, dtypes_[Input::bias] == DType::f32, zero),
                     .integer_bias = line(Input::bias, dtypes_[Input::bias] == DType::i32, integer_zero),
                     .output_scale = scales(Input::output_scale)[0],
                     .output_zero_point = zero_points(Input::output_zero_point)[0],
                     .low = static_cast<float>(result_.min.value_or(-HUGE_VAL)),
                     .high = static_cast<float>(result_.max.value_or(HUGE_VAL))};
  if (how.gives_bytes()) {
    const StepBounds bounds = step_bounds(result_, how.output_scale, how.output_zero_point);
    how.low = bounds.low;
    how.high = bounds.high;
  }
  return how;
}

void run_quantized_tasks(const Machine& machine, Index tasks, bool shared, ThreadPool::Task task) {
  if (shared) return machine.pool.parallel_for(tasks, task);
  machine.pool.parallel_for(1, [&](Index /*only*/, int /*worker*/) {
    for (Index i = 0; i < tasks; ++i) task(i, 0);
  });
}

}  // namespace ranvier::detail::cpu
