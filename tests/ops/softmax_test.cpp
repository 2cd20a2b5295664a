#include <cmath>

#include "ops/expectations.hpp"

namespace ranvier::expectations {
namespace {

/// Lengths that take one piece, and several.
constexpr int softmax_lengths[] = {37, 40000};

/// Nine rows along axis 1, each of `values`.
Tensor softmax_rows_of(const std::vector<float>& values, Layout layout) {
  const auto length = std::ssize(values);
  return copy(Tensor::from_values(values, {1, length, 1}).broadcast_to({1, length, 9}), {layout});
}

TEST(Softmax, EqualValuesOfAnySizeAreUniform) {
  in_both_layouts([](Layout layout) {
    for (const int length : softmax_lengths) {
      for (const float value : {-1e30F, std::numeric_limits<float>::lowest(), 3e38F}) {
        const Tensor x = softmax_rows_of(std::vector<float>(length, value), layout);
        for (const float y : softmax(x, {.axis = 1}).select(2, -1).to_vector()) ASSERT_NEAR(y * length, 1, 1e-6);
        for (const float y : log_softmax(x, {.axis = 1}).select(2, -1).to_vector())
          ASSERT_NEAR(y, -std::log(length), 2e-6);
      }
    }
  });
}

TEST(Softmax, MaskedElementsGetExactlyNothing) {
  in_both_layouts([](Layout layout) {
    for (const int length : softmax_lengths) {
      std::vector<float> values(length, -infinity);
      std::vector<float> expected(length, 0);
      values[length - 2] = values[length - 1] = -200;
      expected[length - 2] = expected[length - 1] = 0.5;
      const Tensor x = softmax_rows_of(values, layout);
      ASSERT_EQ(softmax(x, {.axis = 1}).select(2, -1).to_vector(), expected);
      const std::vector<float> logarithms = log_softmax(x, {.axis = 1}).select(2, -1).to_vector();
      EXPECT_EQ(logarithms.front(), -infinity);
      EXPECT_NEAR(logarithms.back(), std::log(0.5), 1e-6);
    }
  });
}

TEST(Softmax, ARowWithoutAnAnswerIsNanAndSparesItsNeighbours) {
  in_both_layouts([](Layout layout) {
    for (const int length : softmax_lengths) {
      std::vector<float> values(length * 9, 1);
      values[(length - 1) * 9 + 1] = not_a_number;
      values[3] = infinity;
      for (int i = 0; i < length; ++i) values[i * 9 + 8] = -infinity;
      const Tensor x = Tensor::from_values(values, {1, length, 9}).to(layout);
      for (const Tensor& output : {softmax(x, {.axis = 1}), log_softmax(x, {.axis = 1})}) {
        const std::vector<float> y = output.to_vector();
        for (std::size_t i = 0; i < y.size(); ++i)
          ASSERT_EQ(std::isnan(y[i]), i % 9 == 1 || i % 9 == 3 || i % 9 == 8) << i;
      }
    }
  });
}

TEST(Softmax, LongAxesInMixedLayoutsConform) {
  expect_conforms("softmax/f32:3x50001,range=-9:9/out:0,strides=1x3");
  expect_conforms("softmax,axis=0/f32:300x1100,range=-9:9,output");
  expect_conforms("log_softmax,axis=1/f32:2x700x130,range=-9:9");
  expect_conforms("softmax_backward,axis=0/f32:300x600,strides=1x300/f32:300x600,range=0:0.01");
  expect_conforms("log_softmax_backward/f32:1x70000/f32:1x70000,range=-20:-9");
}

TEST(Softmax, ErrorsNameTheCause) {
  const Tensor x = Tensor::zeros({2, 3});
  expect_error(ErrorCode::invalid_argument, "softmax: axis 2 is out of range for a tensor with 2 dimensions",
               [&] { softmax(x, {.axis = 2}); });
  expect_error(ErrorCode::invalid_argument, "grad_output has shape [3], but must have [2,3]",
               [&] { log_softmax_backward(Tensor::zeros({3}), x); });
  expect_error(ErrorCode::invalid_type, "input [2] is i32", [] { softmax(Tensor::zeros({2}, DType::i32)); });
}

}  // namespace
}  // namespace ranvier::expectations
