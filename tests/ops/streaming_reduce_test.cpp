// Reductions, pools and resampling of tensors that overflow the caches, against the same ops on slices that do not.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "ops/expectations.hpp"

namespace ranvier::expectations {
namespace {

/// A view of values from -1 to 1, which all tests share.
Tensor noise(const Dims& shape, Layout layout = Layout::contiguous) {
  static const Tensor values = [] {
    const Tensor all = Tensor::empty({10'000'000});
    std::uint32_t state = 1;
    std::generate_n(all.data<float>(), all.element_count(), [&] {
      state = state * 1664525 + 1013904223;
      return static_cast<float>(state >> 8) * 0x1p-23F - 1;
    });
    return all;
  }();
  return values.as_strided(shape, strides_for(shape, layout));
}

/// Of tensors that have no gaps and the same layout.
bool same_bits(const Tensor& a, const Tensor& b) {
  const auto bytes = static_cast<std::size_t>(a.element_count()) * (a.dtype() == DType::i64 ? 8 : 4);
  return a.shape() == b.shape() && std::memcmp(a.data<const void>(), b.data<const void>(), bytes) == 0;
}

/// Runs `op` into an aligned and an unaligned output, and on each slice of `step` along the first axis.
void expect_same_as_slices(const Op& op, const std::vector<Tensor>& inputs, std::int64_t step = 1) {
  SCOPED_TRACE(to_string(op) + " of " + to_string(inputs[0].spec()));
  const Tensor whole = call(op, inputs)[0];
  for (std::int64_t first = 0; first < whole.size(0); first += step) {
    std::vector<Tensor> slices;
    slices.reserve(inputs.size());
    for (const Tensor& input : inputs) slices.push_back(input.slice(0, first, first + step));
    ASSERT_TRUE(same_bits(call(op, slices)[0], whole.slice(0, first, first + step))) << "from " << first;
  }
  const Tensor shifted =
      Tensor::full({whole.element_count() + 1}, not_a_number).as_strided(whole.shape(), whole.strides(), 1);
  call(op, inputs, {shifted});
  EXPECT_TRUE(same_bits(shifted, whole));
}

TEST(LargeReduction, AgreesWithItsRows) {
  // Rows side by side with a short last group, and rows that are each read in parts.
  for (const Dims& shape : {Dims{1027, 2053}, Dims{3, 700'001}}) {
    const Tensor x = noise(shape);
    const Tensor near_one = add(multiply(x, Tensor::full({1}, 1e-3)), Tensor::full({1}, 1));
    for (const char* name : {"sum", "product", "min", "max", "abs_max", "variance", "vector_norm"}) {
      Op op(name);
      op.set("axes", std::vector<std::int64_t>{1});
      const Tensor& terms = op.name() == "product" ? near_one : x;
      const std::vector<float> all = call(op, {terms})[0].to_vector();
      const double allowed = op.name() == "sum" ? 1e-6 * std::sqrt(shape[1]) : 0;
      for (std::int64_t row = 0; row < shape[0]; ++row) {
        const auto expected = call(op, {terms.slice(0, row, row + 1)})[0].item();
        ASSERT_NEAR(all[row], expected, allowed + 2e-7 * std::abs(expected)) << name << " of row " << row;
      }
    }
  }
}

TEST(LargeReduction, FindsTheFirstOfEqualsAndKeepsANan) {
  on_every_isa([] {
    for (const Dims& shape : {Dims{1027, 2053}, Dims{7, 300'007}}) {
      const Tensor x = Tensor::zeros(shape);
      std::vector<std::int64_t> places;
      for (std::int64_t row = 0; row < shape[0]; ++row) {
        float* terms = x.data<float>() + row * shape[1];
        places.push_back(row == 0 ? 0 : row == 1 ? shape[1] - 1 : row * 77'773 % shape[1]);
        for (std::int64_t i = places.back(); row > 0 && i < shape[1]; i += 501)
          terms[i] = row % 3 == 2 ? not_a_number : 1;
      }
      EXPECT_EQ(argmax(x, {.axes = 1}).to_vector<std::int64_t>(), places);
      const std::vector<float> largest = max(x, {.axes = 1}).to_vector();
      for (std::int64_t row = 0; row < shape[0]; ++row) ASSERT_EQ(std::isnan(largest[row]), row % 3 == 2) << row;
    }
  });
}

TEST(LargeCumulativeSum, HasTheBitsOfItsSlices) {
  for (const std::int64_t length : {2048, 2051}) {
    const Tensor x = noise({2100, length});
    expect_same_as_slices(CumulativeSum{}, {x}, 100);
    expect_same_as_slices(CumulativeSum{.exclusive = length % 2 == 1, .reverse = true}, {x}, 100);
    expect_same_as_slices(CumulativeSum{.axis = 1}, {noise({30, 70, length})});
  }
}

TEST(LargePool, HasTheBitsOfItsImages) {
  for (const std::int64_t channels : {64, 67}) {
    const Tensor x = noise({14, channels, 96, 102}, Layout::channels_last);
    const Tensor gradient = noise({14, channels, 48, 51}, Layout::channels_last);
    for (const std::int64_t kernel : {2, 3}) {
      if (channels % 2 == 1 && kernel == 3) continue;
      MaxPool largest{.kernel = kernel, .stride = 2, .padding = kernel - 2};
      const AvgPool average{.kernel = kernel, .stride = 2, .padding = kernel - 2};
      expect_same_as_slices(largest, {x});
      expect_same_as_slices(average, {x});
      expect_same_as_slices(AvgPoolBackward{average}, {gradient, x});
      expect_same_as_slices(MaxPoolBackward{largest}, {gradient, x});
      const Tensor expected = max_pool(x, largest);
      largest.return_indices = true;
      largest.compact_indices = kernel == 2;
      const std::vector<Tensor> results = call(largest, {x});
      EXPECT_TRUE(same_bits(results[0], expected));
      expect_same_as_slices(MaxPoolBackward{largest}, {gradient, x, results[1]});
    }
  }
}

TEST(LargeResample, HasTheBitsOfItsImages) {
  for (const std::int64_t channels : {64, 67}) {
    const Tensor small = noise({14, channels, 48, 51}, Layout::channels_last);
    const Tensor large = noise({14, channels, 96, 102}, Layout::channels_last);
    for (const Interpolation mode : {Interpolation::nearest, Interpolation::linear}) {
      const Resample doubling{.size = {96, 102}, .mode = mode};
      expect_same_as_slices(doubling, {small});
      expect_same_as_slices(ResampleBackward{doubling}, {large, small});
    }
  }
}

}  // namespace
}  // namespace ranvier::expectations
