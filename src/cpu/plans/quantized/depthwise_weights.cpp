#include "cpu/plans/quantized/depthwise_weights.hpp"

#include <algorithm>
#include <numeric>

#include "cpu/plans/blocking.hpp"
#include "ops/quantize.hpp"

namespace ranvier::detail::cpu {
namespace {

using Input = QuantizedInput;

const void* constant_data(Constants* constants, std::size_t input) {
  return constants && constants->has(input) ? constants->keep(input) : nullptr;
}

/// Whether every weight less its zero point is known to be an i8, as it is where that is the middle of the type.
bool weights_fit_in_bytes(const Problem& problem, Index stride) {
  const TensorSpec& spec = problem.inputs[Input::weight_zero_point];
  const DType dtype = problem.inputs[Input::weights].dtype;
  if (!spec.defined()) return dtype == DType::i8;
  const auto* zero_points =
      static_cast<const std::uint8_t*>(constant_data(problem.constants, Input::weight_zero_point));
  if (!zero_points) return false;
  int differences = 0;
  for (Index i = element_count(spec.shape) - 1; i >= 0; --i)
    differences |= zero_points[i * stride] ^ sign_flip(dtype) ^ 0x80;
  return differences == 0;
}

WordLayout word_layout(const ConvGeometry& geometry, int taps, const ByteDepthwiseKernels& kernels) {
  const ConvAxis& height = geometry.axes[2];
  const ConvAxis& width = geometry.axes[width_axis];
  const bool dense = width.stride == 1 && width.dilation == 1;
  WordLayout layout{.taps = taps};
  layout.fold = dense && geometry.output_channels == 1 ? std::max<Index>(kernels.block / geometry.groups, 1) : 1;
  // A second phase must not cost a word.
  layout.phases = dense && layout.fold == 1 && width.kernel % taps != 0 ? 2 : 1;
  layout.words = ceil_div(width.kernel, taps);
  layout.step = width.stride * layout.phases * layout.fold;
  constexpr Index widest_spacing = 8;
  const Index apart = taps * width.dilation;
  layout.spacing = apart % layout.step == 0 && apart <= widest_spacing * layout.step ? apart / layout.step : 0;
  const Index common = std::gcd(height.stride, height.dilation);
  layout.row_period = height.dilation / common;
  layout.row_shift = std::min(height.stride / common, height.kernel);
  layout.windows = kernels.of_windows && taps == 2 && geometry.groups * geometry.output_channels >= kernels.block &&
                   geometry.taps() == 9 && height.kernel == 3 && width.kernel == 3 && width.dilation == 1 &&
                   width.stride <= 2;
  return layout;
}

}  // namespace

DepthwiseWeights::DepthwiseWeights(const Problem& problem, const ConvGeometry& geometry, ScratchLayout& scratch,
                                   const Machine& machine)
    : machine_(machine),
      kernels_(byte_depthwise_kernels(machine.isa)),
      channels_(geometry.groups * geometry.output_channels),
      kernel_(sizes_of(geometry, &ConvAxis::kernel)),
      image_(problem.inputs[Input::weights]),
      zero_point_stride_(runs_along_axis(problem.inputs[Input::weight_zero_point])
                             ? problem.inputs[Input::weight_zero_point].strides[0]
                             : 0),
      layout_(word_layout(geometry, machine.dots.int8 && weights_fit_in_bytes(problem, zero_point_stride_) ? 4 : 2,
                          kernels_)),
      constants_(problem.constants) {
  const auto is_fixed = [&](std::size_t input) { return !problem.inputs[input].defined() || constants_->has(input); };
  if (constants_ && is_fixed(Input::weights) && is_fixed(Input::weight_zero_point)) {
    kept_ = &problem.constants->packed("depthwise words",
                                       {layout_.taps, layout_.phases, layout_.fold, layout_.windows ? 1 : 0});
  } else {
    piece_ = scratch.add<std::int32_t>(checked_multiply(blocks(), block_size()));
  }
}

const std::int32_t* DepthwiseWeights::get(const Arguments& arguments) const {
  if (!kept_) {
    pack(arguments.inputs[Input::weights], arguments.inputs[Input::weight_zero_point], piece_.in(arguments));
    return piece_.in(arguments);
  }
  const auto pack_constants = [&](std::byte* to) {
    pack(constant_data(constants_, Input::weights), constant_data(constants_, Input::weight_zero_point),
         reinterpret_cast<std::int32_t*>(to));
  };
  return reinterpret_cast<const std::int32_t*>(
      kept_->get(blocks() * block_size() * Index{sizeof(std::int32_t)}, pack_constants));
}

void DepthwiseWeights::pack(const void* weights, const void* zero_points, std::int32_t* to) const {
  static constexpr std::uint8_t absent = 0;
  const ZeroPoints lines{{zero_points ? static_cast<const std::uint8_t*>(zero_points) : &absent, zero_point_stride_},
                         image_.dtype == DType::i8};
  // Packing a word takes as long as streaming this many elements.
  constexpr Index word_cost = 16;
  const Index tasks = std::min(blocks(), streaming_tasks(blocks() * block_size() * word_cost));
  machine_.pool.parallel_for(tasks, [&](Index task, int /*worker*/) {
    const Range part = even_part(blocks(), tasks, task);
    for (Index block = part.begin; block < part.end; ++block) {
      (this->*(layout_.windows ? &DepthwiseWeights::pack_windows : &DepthwiseWeights::pack_block))(
          static_cast<const std::uint8_t*>(weights), lines, block, to + block * block_size());
    }
  });
}

void DepthwiseWeights::pack_block(const std::uint8_t* weights, const ZeroPoints& zero_points, Index block,
                                  std::int32_t* to) const {
  const Range channels = channels_of(block);
  const int bits = 32 / layout_.taps;
  const int flip = sign_flip(image_.dtype);
  for (Index lane = 0, channel = channels.begin; lane < kernels_.block; ++lane) {
    const int zero_point = zero_points[channel] + flip;
    std::int32_t* word = to + kernels_.zipped(lane);
    std::int32_t& sum = *word = 0;
    for (Index d = 0; d < kernel_[1]; ++d) {
      for (Index h = 0; h < kernel_[2]; ++h) {
        const std::uint8_t* row = weights + channel * image_.strides[0] + d * image_.strides[1] + h * image_.strides[2];
        // The taps of a word, and before them the last of the word before.
        std::uint64_t taps = 0;
        for (Index w = 0; w < kernel_[3]; taps >>= 32) {
          for (int place = bits; place <= 32 && w < kernel_[3]; place += bits, ++w) {
            const int weight = (row[w * image_.strides[3]] ^ flip) - zero_point;
            sum += weight;
            taps |= (static_cast<std::uint64_t>(weight) & ((1U << bits) - 1)) << place;
          }
          *(word += kernels_.block) = static_cast<std::int32_t>(taps >> bits);
          if (layout_.phases == 2) *(word += kernels_.block) = static_cast<std::int32_t>(taps);
        }
      }
    }
    if (++channel == channels.end) channel = channels.begin;
  }
}

void DepthwiseWeights::pack_windows(const std::uint8_t* weights, const ZeroPoints& zero_points, Index block,
                                    std::int32_t* to) const {
  const int flip = sign_flip(image_.dtype);
  for (Index lane = 0, channel = channels_of(block).begin; lane < kernels_.block; ++lane, ++channel) {
    const std::uint8_t* own = weights + channel * image_.strides[0];
    std::array<int, 9> taps;
    for (int tap = 0; tap < 9; ++tap)
      taps[tap] =
          (own[tap / 3 * image_.strides[2] + tap % 3 * image_.strides[3]] ^ flip) - (zero_points[channel] + flip);
    const auto half = [&](int tap) { return tap < 0 ? 0U : static_cast<std::uint16_t>(taps[tap]); };
    std::int32_t* word = to + kernels_.zipped(lane);
    *word = std::reduce(taps.begin(), taps.end());
    for (const auto& [low, high] : window_words)
      *(word += kernels_.block) = static_cast<std::int32_t>(half(low) | half(high) << 16);
  }
}

}  // namespace ranvier::detail::cpu
