// Depthwise convolutions and weight gradients in bf16 and f16, whose kernels widen and round for themselves.
#include <bit>
#include <cmath>

#include "ops/contractions.hpp"

namespace ranvier::expectations {
namespace {

/// Integers that both types hold, whose sums are exact in f32 and are often ties in the narrow types.
Tensor wide_integers(const Dims& shape, Layout layout, float factor) {
  return (small_integers(shape) * Tensor::full({}, factor)).to(layout);
}

/// Expects each direction to give what it gives in f32, rounded once.
void expect_rounded_once(const Conv& options, const Dims& input, const Dims& weight, Layout layout) {
  const Tensor x = wide_integers(input, layout, 37);
  const Tensor w = wide_integers(weight, layout, 5);
  const Tensor y = conv(x, w, {}, options);
  const Tensor dy = small_integers(y.shape(), layout);
  const Tensor dx = conv_backward_data(dy, w, x, options);
  const Tensor dw = conv_backward_weight(dy, x, w, options);
  for (const DType dtype : {DType::bf16, DType::f16}) {
    SCOPED_TRACE(to_string(Op(options)) + ' ' + to_string(x.spec()) + ' ' + std::string(to_string(dtype)));
    const auto narrow = [&](const Tensor& tensor) { return cast(tensor, dtype); };
    EXPECT_TRUE(conv(narrow(x), narrow(w), {}, options).to_vector() == narrow(y).to_vector());
    EXPECT_TRUE(conv_backward_data(narrow(dy), narrow(w), narrow(x), options).to_vector() == narrow(dx).to_vector());
    EXPECT_TRUE(conv_backward_weight(narrow(dy), narrow(x), narrow(w), options).to_vector() == narrow(dw).to_vector());
  }
}

TEST(NarrowDepthwise, RoundsEachResultOnceToTheNearestEven) {
  in_both_layouts([](Layout layout) {
    for (const std::int64_t size : {3, 5}) {
      for (const std::int64_t stride : {1, 2}) {
        const Conv options{.stride = stride, .padding = size / 2, .groups = 24};
        // Rows of several runs, and rows so short that images are joined.
        expect_rounded_once(options, {1, 24, 11, 61}, {24, 1, size, size}, layout);
        expect_rounded_once(options, {9, 24, 4, 3}, {24, 1, size, size}, layout);
        expect_rounded_once(options, {3, 24, 10, 2}, {24, 1, size, size}, layout);
      }
    }
    expect_rounded_once({.padding = 2, .dilation = 2, .groups = 19}, {2, 19, 9, 10}, {19, 1, 3, 3}, layout);
    expect_rounded_once({.padding = 1, .groups = 8}, {1, 32, 6, 7}, {32, 4, 3, 3}, layout);
  });
}

TEST(NarrowDepthwise, KeepsANanWhateverItsBits) {
  on_every_isa([] {
    const Tensor x = Tensor::full({1, 16, 4, 4}, 1, DType::bf16, Layout::channels_last);
    for (const std::uint32_t bits : {0x7fff'ffffU, 0xffff'ffffU, 0x7f80'0001U}) {
      const Tensor bias = Tensor::empty({16});
      std::fill_n(bias.data<float>(), 16, std::bit_cast<float>(bits));
      for (const std::int64_t inputs : {1, 2}) {
        // The rim of the result is the bias alone.
        const Tensor y = conv(x, Tensor::full({16, inputs, 3, 3}, 1), bias, {.padding = 4, .groups = 16 / inputs});
        EXPECT_TRUE(std::ranges::all_of(y.to_vector(), [](float value) { return std::isnan(value); })) << bits;
      }
    }
  });
}

TEST(NarrowWeightGradient, WidensAndRoundsOperandsThatArePacked) {
  on_every_isa([] {
    expect_rounded_once({}, {2, 136, 3, 5}, {150, 136, 1, 1}, Layout::channels_last);
    expect_rounded_once({.stride = 2}, {3, 100, 27, 27}, {90, 100, 1, 1}, Layout::channels_last);
  });
}

TEST(NarrowWeightGradient, AccumulatesBeforeItRounds) {
  in_both_layouts([](Layout layout) {
    for (const std::int64_t groups : {1, 16}) {
      // 257 is not a bf16, and would round to 256.
      const Tensor ones = Tensor::full({257, 16, 3, 3}, 1, DType::bf16, layout);
      const Tensor dy = Tensor::full({257, 16, 1, 1}, 1, DType::bf16, layout);
      const Tensor dw = Tensor::full({16, 16 / groups, 3, 3}, -256, DType::bf16, layout);
      const Primitive gradient{ones.engine(), ConvBackwardWeight{{.groups = groups}}, {.accumulate = true}};
      gradient.run(Stream::current(), {dy, ones, Tensor::empty(dw.shape(), DType::bf16)}, {dw});
      EXPECT_EQ(dw.to_vector(), Floats(static_cast<std::size_t>(16 * 16 / groups * 9), 1));
    }
  });
}

}  // namespace
}  // namespace ranvier::expectations
