#include "ops/weight_format.hpp"

#include <cmath>

#include "base/element.hpp"

namespace ranvier::detail {
namespace {

/// A scale or a zero point, of which a row has `count` elements.
void require_per_group(std::string_view name, const TensorSpec& spec, const WeightFormat& format, Index rows,
                       Index count) {
  const Dims whole{rows, count};
  if (spec.rank() == 0 || may_equal(spec.shape, whole)) return;
  if (may_equal(format.groups(), 1) && may_equal(spec.shape, Dims(rows))) return;
  fail(ErrorCode::invalid_argument, "{} has shape {}, but {} rows of {} weights with bits {} and group_size {} need {}",
       name, spec.shape, rows, format.depth, format.bits, format.group_size, whole);
}

/// Value `position` of a row of packed integers that starts at `first`.
double unpacked(const Array& bytes, Index first, Index position, Index bits) {
  if (bits == 8) return bytes[first + position];
  const int nibble = (static_cast<int>(bytes[first + position / 2]) >> (position % 2 * 4)) & 15;
  return bytes.dtype == DType::i8 && nibble >= 8 ? nibble - 16 : nibble;
}

double stored_as(DType dtype, double value) {
  double element = 0;
  store_element(&element, dtype, 0, value);
  return load_element(&element, dtype, 0);
}

/// round(value / scale), with ties to even whatever the rounding mode.
double steps(double value, double scale) {
  if (!(scale > 0)) return 0;
  const double quotient = stored_as(DType::f32, value / scale);
  return std::isfinite(quotient) ? quotient - std::remainder(quotient, 1.0) : quotient;
}

}  // namespace

void require_weight_format(const WeightFormat& format) {
  require(format.bits == 8 || format.bits == 4, "bits is {}, but must be 8 or 4", format.bits);
  require(format.group_size >= 0, "group_size is {}, but must be positive, or 0 for whole rows", format.group_size);
}

void require_quantized_weight(const WeightFormat& format, Specs parts) {
  const TensorSpec& values = parts[0];
  require_weight_format(format);
  require_dtype("weight", values, {DType::i8, DType::u8});
  require(values.rank() == 2, "weight {} must have two dimensions, [out,in]", values.shape);
  require(may_equal(values.shape[1], format.row_bytes()),
          "weight {} has {} bytes in a row, but {} input features of {} bits take {}", values.shape, values.shape[1],
          format.depth, format.bits, format.row_bytes());
  require_floating("scale", parts[1]);
  require_per_group("scale", parts[1], format, values.shape[0], format.groups());
  require_same_dtype("zero_point", parts[2], "weight", values);
  require_per_group("zero_point", parts[2], format, values.shape[0], format.bytes(format.groups()));
}

DType chosen_float(std::string_view name, DType wanted, DType usual) {
  if (wanted == DType::none || wanted == usual) return usual;
  if (!is_floating(wanted) || wanted == DType::f64 || usual == DType::f64) {
    fail(ErrorCode::invalid_type, "{} is {}, but with {} it must be {}", name, wanted, usual,
         usual == DType::f64 ? "f64" : "f32, bf16 or f16");
  }
  return wanted;
}

std::vector<double> dequantized(const WeightFormat& format, std::span<const Array> parts) {
  const Array& scale = parts[1];
  const Array& zero_point = parts[2];
  const Index groups = format.groups();
  std::vector<double> weights;
  for (Index row = 0; row < parts[0].shape[0]; ++row) {
    for (Index k = 0; k < format.depth; ++k) {
      const Index group = k / format.span();
      const double zero = !zero_point.defined() ? 0
                          : zero_point.shape.empty()
                              ? unpacked(zero_point, 0, 0, format.bits)
                              : unpacked(zero_point, row * format.bytes(groups), group, format.bits);
      weights.push_back(scale[scale.shape.empty() ? 0 : row * groups + group] *
                        (unpacked(parts[0], row * format.row_bytes(), k, format.bits) - zero));
    }
  }
  return weights;
}

GroupQuantization quantize_group(std::span<double> values, Index bits, bool symmetric, DType scale_dtype) {
  double low = 0;
  double high = 0;
  bool finite = true;
  for (const double value : values) {
    low = std::min(low, value);
    high = std::max(high, value);
    finite = finite && std::isfinite(value);
  }
  const double most = (1 << (symmetric ? bits - 1 : bits)) - 1;
  const double exact = !finite ? std::nan("") : (symmetric ? std::max(high, -low) : high - low) / most;
  const double scale = stored_as(scale_dtype, scale_dtype == DType::f64 ? exact : stored_as(DType::f32, exact));
  const double zero_point = symmetric ? 0 : std::min(steps(-low, scale), most);
  for (double& value : values) value = std::clamp(steps(value, scale) + zero_point, symmetric ? -most : 0, most);
  return {scale, zero_point};
}

std::vector<SampleInput> sample_weight(const WeightFormat& format, Index rows, DType dtype,
                                       SampleZeroPoint zero_point) {
  const double low = dtype == DType::i8 ? -128 : 0;
  const auto bytes = [&](const Dims& shape) { return SampleInput{shape, dtype, low, low + 255}; };
  const double step = format.bits == 8 ? 0.01 : 0.1;
  return {bytes({rows, format.row_bytes()}),
          {{rows, format.groups()}, DType::f32, -step, step},
          zero_point == SampleZeroPoint::none  ? absent_input
          : zero_point == SampleZeroPoint::one ? bytes({})
                                               : bytes({rows, format.bytes(format.groups())})};
}

WeightFormat random_weight_format(Random& random, Index depth) {
  return {random.pick({8, 4}), random.pick({0, 0, 8, 16, 32, 32, 48, 64, 128, 5, 12}), depth};
}

std::vector<SampleInput> random_sample_weight(Random& random, const WeightFormat& format, Index rows) {
  using enum SampleZeroPoint;
  const DType dtype = random.pick({DType::i8, DType::u8});
  std::vector<SampleInput> parts = sample_weight(format, rows, dtype, random.pick({none, one, per_group, per_group}));
  for (SampleInput& part : std::span(parts).subspan(1)) {
    if (format.groups() == 1 && !part.shape.empty() && random.chance()) part.shape = Dims(rows);
  }
  if (random.chance(0.1)) parts[1].shape = {};
  return parts;
}

}  // namespace ranvier::detail
