#include <cmath>

#include "ops/expectations.hpp"

namespace ranvier::expectations {
namespace {

using Row = std::vector<float>;
using enum Interpolation;

/// The last of 19 channels that each held `row`.
Row resampled(const Row& row, const Resample& options, Layout layout) {
  const Tensor x = Tensor::from_values(row, {1, 1, std::ssize(row)}).broadcast_to({1, 19, std::ssize(row)});
  return resample(copy(x, {layout}), options).select(1, -1).to_vector();
}

TEST(Resample, PlacesOutputsByItsMode) {
  in_both_layouts([](Layout layout) {
    EXPECT_EQ(resampled({0, 1, 2, 3, 4}, {.size = 3}, layout), (Row{0, 1, 3}));
    EXPECT_EQ(resampled({0, 1, 2, 3, 4}, {.size = 3, .mode = nearest_exact}, layout), (Row{0, 2, 4}));
    EXPECT_EQ(resampled({0, 4}, {.size = 4, .mode = linear}, layout), (Row{0, 1, 3, 4}));
    EXPECT_EQ(resampled({0, 4}, {.size = 5, .mode = linear, .align_corners = true}, layout), (Row{0, 1, 2, 3, 4}));
    EXPECT_EQ(resampled({0, 32, 0}, {.size = 5, .mode = cubic, .align_corners = true}, layout),
              (Row{0, 19, 32, 19, 0}));
  });
}

TEST(Resample, PlacesOutputsByTheScaleAndNotByTheSizeThatItGives) {
  in_both_layouts([](Layout layout) {
    EXPECT_EQ(resampled({0, 1, 2, 3, 4}, {.scale = {0.5}, .mode = linear}, layout), (Row{0.5, 2.5}));
  });
}

TEST(Resample, SpreadsAnInfinityOnlyWhereItHasAWeight) {
  in_both_layouts([](Layout layout) {
    EXPECT_EQ(resampled({1, infinity, 3}, {.size = 5, .mode = linear, .align_corners = true}, layout),
              (Row{1, infinity, infinity, infinity, 3}));
    EXPECT_TRUE(std::signbit(resampled({-0.0F, not_a_number}, {.size = 4}, layout)[1]));
  });
}

TEST(Resample, LongSumsOfGradientsLoseNothing) {
  in_both_layouts([](Layout layout) {
    const Tensor dy = Tensor::full({1, 9, 50'000}, 0.48, DType::f32, layout);
    const Tensor dx = resample_backward(dy, Tensor::empty({1, 9, 1}), {.size = 50'000, .mode = linear});
    for (const float value : dx.to_vector()) EXPECT_NEAR(value / 50'000, 0.48, 1e-6);
  });
}

TEST(Resample, TilesAndTablesAgreeAtTheirEdges) {
  expect_conforms("resample,size=50x60,mode=linear/f32:1x300x20x40,strides=0x1x12000x300");
  expect_conforms("resample,size=7x9,mode=linear/f32:1x70x40x50,strides=0x1x3500x70");
  expect_conforms("resample,size=150x130,mode=cubic/f32:2x3x70x90,strides=18900x1x270x3");
  expect_conforms("resample,size=9x20x21,mode=linear/f32:1x64x5x9x10,strides=0x1x5760x640x64");
  expect_conforms("resample,size=20011,mode=cubic/f32:1x2x9001");
  expect_conforms("resample_backward,size=20011,mode=cubic/f32:1x2x20011/f32:1x2x9001");
  expect_conforms("resample_backward,size=70x300/f32:1x2x70x300/f32:1x2x200x2100");
  expect_conforms("resample_backward,size=65,mode=linear/f32:1x200x65x65,strides=0x1x13000x200/f32:1x200x1x2");
}

TEST(Resample, ErrorsNameTheCause) {
  const Tensor x = Tensor::zeros({1, 2, 4, 4});
  const auto invalid = [&](const std::string& words, const Resample& options) {
    expect_error(ErrorCode::invalid_argument, words, [&] { resample(x, options); });
  };
  invalid("resample: either size or scale must be given, and not both", {});
  invalid("either size or scale", {.size = 2, .scale = {2}});
  invalid("scale has 3 values, but must have one, or one for each of 2 spatial axes", {.scale = {1, 2, 3}});
  invalid("scale is -1, but must be positive", {.scale = {-1}});
  invalid("scale 0.1 gives axis 2 of input [1,2,4,4] the size 0", {.scale = {0.1}});
  invalid("align_corners is set, but applies only to the modes linear and cubic", {.size = 2, .align_corners = true});
  expect_error(ErrorCode::invalid_argument, "grad_output has shape [1,2,4,4], but must have [1,2,8,8]",
               [&] { resample_backward(x, x, {.scale = {2}}); });
}

}  // namespace
}  // namespace ranvier::expectations
