#include "ops/contractions.hpp"

namespace ranvier {
namespace {

using namespace expectations;

constexpr Conv padded{.padding = 1, .algorithm = ConvAlgorithm::direct};

Tensor row(const Floats& values) { return Tensor::from_values(values, {1, 1, std::ssize(values)}); }

void expect_exact_in_all_directions(const Conv& options, const Tensor& x, const Tensor& w, const Tensor& dy) {
  expect_exact(options, {x, w});
  expect_exact(ConvBackwardData{options}, {dy, w, x});
  expect_exact(ConvBackwardWeight{options}, {dy, x, w});
}

TEST(Conv, PutsTheOddElementOfSamePaddingAtTheEnd) {
  on_every_isa([] {
    EXPECT_EQ(conv(row({1, 2, 3}), row({1, 10}), {}, {.same_padding = true}).to_vector(), (Floats{21, 32, 3}));
  });
}

TEST(Conv, GivesTheBiasAloneWhereThePaddingIsWiderThanTheKernel) {
  on_every_isa([] {
    EXPECT_EQ(conv(row({1, 2}), row({1, 10}), Tensor::full({1}, 100), {.padding = 3}).to_vector(),
              (Floats{100, 100, 110, 121, 102, 100, 100}));
  });
}

TEST(Conv, FillsEachBorderAndCropsNegativePadding) {
  on_every_isa([] {
    const auto seen = [](const Conv& options) { return conv(row({1, 2, 3, 4}), row({1}), {}, options).to_vector(); };
    EXPECT_EQ(seen({.padding = 2}), (Floats{0, 0, 1, 2, 3, 4, 0, 0}));
    EXPECT_EQ(seen({.padding = 2, .border = Border::reflect}), (Floats{3, 2, 1, 2, 3, 4, 3, 2}));
    EXPECT_EQ(seen({.padding = 2, .border = Border::replicate}), (Floats{1, 1, 1, 2, 3, 4, 4, 4}));
    EXPECT_EQ(seen({.padding = 2, .border = Border::circular}), (Floats{3, 4, 1, 2, 3, 4, 1, 2}));
    EXPECT_EQ(seen({.padding = -1, .padding_end = 1}), (Floats{2, 3, 4, 0}));
  });
}

TEST(Conv, KeepsANanInsideItsWindowsWhenDirect) {
  in_both_layouts([](Layout layout) {
    const Tensor x = small_integers({1, 16, 8, 8}, layout);
    *x.select(2, 0).select(2, 0).data<float>() = not_a_number;
    const Floats y = conv(x, small_integers({16, 16, 3, 3}), {}, padded).to_vector();
    for (std::size_t i = 0; i < y.size(); ++i) ASSERT_EQ(y[i] != y[i], i / 8 % 8 < 2 && i % 8 < 2) << i;
  });
}

TEST(Conv, IgnoresTheStridesOfAxesOfSizeOne) {
  on_every_isa([] {
    const Tensor plain = small_integers({1, 16, 1, 1});
    const Tensor odd = plain.as_strided({1, 16, 1, 1}, {16, 1, 16, 16});
    const Primitive layer(Engine(), Conv{}, {.constants = {small_integers({8, 16, 1, 1})}});
    EXPECT_EQ(layer({odd})[0].to_vector(), layer({plain})[0].to_vector());
    EXPECT_EQ(layer.explain({odd.spec()}).kernel, layer.explain({plain.spec()}).kernel);
  });
}

TEST(Conv, TakesMixedLayoutsGapsRepeatsAndReversedAxes) {
  on_every_isa([] {
    const Dims shape{2, 5, 6, 7};
    const Tensor first = small_integers(shape);
    const Tensor w = small_integers({5, 5, 3, 3});
    for (const Tensor& other :
         {first.to(Layout::channels_last), small_integers(shape, Dims{300, 60, 9, 1}),
          small_integers(shape, Dims{-210, -1, -35, -5}), small_integers({1, 5, 1, 7}).broadcast_to(shape)}) {
      expect_exact_in_all_directions(padded, first, w, other);
      expect_exact_in_all_directions(padded, other, w.slice(3, {}, {}, -1), first);
    }
  });
}

TEST(Conv, ReachesOffsetsBeyond32Bits) {
  in_both_layouts([](Layout layout) {
    const Dims shape{3, 3, 3, 3};
    for (int axis = 0; axis < 4; ++axis) {
      const Tensor x = far_apart(shape, layout, axis);
      const Tensor result = far_apart(shape, layout, axis);
      expect_exact(padded, {x, x}, result);
      expect_exact(Conv{}, {x, small_integers({3, 3, 1, 1})}, result);
      expect_exact(ConvBackwardData{padded}, {x, x, x}, result);
      expect_exact(ConvBackwardWeight{padded}, {x, x, x}, result);
    }
  });
}

TEST(Conv, OfNothingIsZeroOrTheBias) {
  on_every_isa([] {
    const Tensor w = small_integers({4, 3, 3, 3});
    const Tensor x = Tensor::empty({0, 3, 5, 5});
    const Tensor y = conv(x, w);
    EXPECT_EQ(y.shape(), (Dims{0, 4, 3, 3}));
    expect_exact_in_all_directions({}, x, w, y);
    EXPECT_EQ(conv_backward_weight(y, x, w).to_vector(), Floats(108, 0));
    EXPECT_EQ(conv_backward_bias(y).to_vector(), Floats(4, 0));
    EXPECT_EQ(conv(Tensor::empty({1, 0, 4}), Tensor::empty({1, 0, 3}), Tensor::full({1}, 7)).to_vector(), Floats(2, 7));
    expect_exact(ConvBackwardData{}, {Tensor::empty({1, 0, 2}), Tensor::empty({0, 2, 3}), small_integers({1, 2, 4})});
  });
}

TEST(Conv, RepeatsItsBitsOverAStaleOutput) {
  in_both_layouts([](Layout layout) {
    const Tensor x = scale(small_integers({2, 32, 14, 14}, layout), {.scale = 0.37});
    const Tensor w = scale(small_integers({32, 32, 3, 3}), {.scale = 0.11});
    const Tensor y = Tensor::full(x.shape(), not_a_number, DType::f32, layout);
    const Floats expected = conv(x, w, {}, {.padding = 1}).to_vector();
    for (int i = 0; i < 10; ++i) ASSERT_EQ(call(Conv{.padding = 1}, {x, w}, {y})[0].to_vector(), expected);
  });
}

TEST(ConvBackwardData, SpreadsAnImpulseByStrideAndDilation) {
  on_every_isa([] {
    const Tensor impulse = Tensor::from_values<float>({0, 0, 0, 0, 1, 0, 0, 0, 0}, {1, 1, 3, 3});
    const Tensor w = Tensor::from_values<float>({1, 2, 3, 4, 5, 6, 7, 8, 9}, {1, 1, 3, 3});
    const Conv options{.stride = 2, .padding = 2, .dilation = 2};
    EXPECT_EQ(conv_backward_data(impulse, w, Tensor::empty({1, 1, 5, 5}), options).to_vector(),
              (Floats{1, 0, 2, 0, 3, 0, 0, 0, 0, 0, 4, 0, 5, 0, 6, 0, 0, 0, 0, 0, 7, 0, 8, 0, 9}));
  });
}

TEST(Conv, RoundsANarrowResultOnceAfterItsResidual) {
  // bf16 has no 801, so a sum that was rounded before its residual would end as 0.
  in_both_layouts([](Layout layout) {
    for (const std::int64_t channels : {1, 3, 267, 801}) {
      const Tensor x = Tensor::full({1, channels, 5, 9}, 1, DType::bf16, layout);
      const Tensor w = Tensor::full({24, channels, 1, 1}, 801.0 / static_cast<double>(channels));
      const Tensor residual = Tensor::full({1, 24, 5, 9}, -800, DType::bf16, layout);
      const Primitive layer(Engine(), Conv{}, {.constants = {w}, .epilogue = {Add{}, Relu{}}});
      EXPECT_EQ(layer({x, residual})[0].to_vector(), Floats(24 * 45, 1)) << channels;
    }
  });
}

TEST(Conv, OfLargeThinNarrowImagesIsTheRoundedF32Result) {
  on_every_isa([] {
    for (const DType dtype : {DType::bf16, DType::f16}) {
      for (const std::int64_t outputs : {24, 80}) {
        const Tensor x = small_integers({2, 5, 211, 199}, Layout::channels_last);
        const Tensor w = small_integers({outputs, 5, 1, 1});
        const Tensor y = conv(cast(x, dtype), cast(w, dtype));
        EXPECT_EQ(y.dtype(), dtype);
        EXPECT_EQ(sum(abs(cast(y, DType::f32) - conv(x, w))).to_vector(), Floats{0});
      }
    }
  });
}

TEST(ConvBackwardBias, HasTheTypeThatIsAskedForWithoutARoundingBetween) {
  const Tensor gradient = conv_backward_bias(Tensor::full({1, 2, 801}, 1, DType::bf16), DType::f32);
  EXPECT_EQ(gradient.dtype(), DType::f32);
  EXPECT_EQ(gradient.to_vector(), Floats(2, 801));
}

TEST(Conv, NamesWhatIsWrongAndLeavesTheOutputAlone) {
  const Tensor x = small_integers({1, 4, 5, 5});
  const Tensor w = small_integers({4, 4, 3, 3});
  const Tensor y = Tensor::full(x.shape(), 7);
  const auto rejects = [&](const std::string& words, const Op& op, TensorList inputs) {
    expect_error(ErrorCode::invalid_argument, words, [&] { call(op, inputs, {y}); });
  };
  rejects("conv: weight [64,4,3,3] expects 4 input channels, but input [1,3,224,224] has 3", Conv{},
          {Tensor::empty({1, 3, 224, 224}), Tensor::empty({64, 4, 3, 3})});
  rejects("input [4,5] must be [N,C,...]", Conv{}, {Tensor::empty({4, 5}), w});
  rejects("weight [4,4,3] must have 4 dimensions", Conv{}, {x, w.select(3, 0)});
  rejects("weight [4,4,0,3] has an empty kernel", Conv{}, {x, w.slice(2, 0, 0)});
  rejects("bias has shape [3], but must have [4]", padded, {x, w, Tensor::empty({3})});
  rejects("groups is 0", Conv{.groups = 0}, {x, w});
  rejects("4 output channels, which do not make 3 groups", Conv{.groups = 3}, {x, w});
  rejects("stride is [0], but must be at least 1", Conv{.stride = 0}, {x, w});
  rejects("padding is [1,1,1], but must have one value", Conv{.padding = {1, 1, 1}}, {x, w});
  rejects("spans 7 along axis 2, but input [1,4,5,5] has only 5", Conv{.dilation = 3}, {x, w});
  rejects("same_padding and padding", Conv{.padding = 1, .same_padding = true}, {x, w});
  rejects("can fill at most 4", Conv{.padding = 5, .border = Border::reflect}, {x, w});
  rejects("border must be", Conv{.padding = 1, .border = static_cast<Border>(4)}, {x, w});
  rejects("algorithm must be", Conv{.padding = 1, .algorithm = static_cast<ConvAlgorithm>(-1)}, {x, w});
  rejects("has shape [1,4,5,5], but must have [1,4,3,3]", Conv{}, {x, w});
  rejects("output overlaps input", padded, {y, w});
  rejects("conv_backward_data: grad_output has shape [1,4,5,5]", ConvBackwardData{}, {x, w, x});
  rejects("conv_backward_weight: grad_output has shape [1,4,5,5]", ConvBackwardWeight{}, {x, x, w});
  expect_error(ErrorCode::invalid_type, "weight is f64, but since input is f32 it must be f32, bf16 or f16",
               [&] { call(padded, {x, Tensor::empty(w.shape(), DType::f64)}, {y}); });
  expect_error(ErrorCode::invalid_type, "output_dtype is i8", [&] { conv(x, w, {}, {.output_dtype = DType::i8}); });
  EXPECT_EQ(y.to_vector(), Floats(100, 7));
}

}  // namespace
}  // namespace ranvier
