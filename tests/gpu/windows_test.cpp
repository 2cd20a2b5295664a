// The corners of pooling, resampling, attention and recurrent layers that the records' samples do not reach.
#include <cmath>

#include "gpu/support.hpp"
#include "ops/expectations.hpp"

namespace ranvier::gpu_tests {
namespace {

using namespace expectations;

class GpuWindows : public GpuTest {
 public:
  void SetUp() override {
    if (setting("RANVIER_TEST_SCALE", 0) == 0) GTEST_SKIP() << "RANVIER_TEST_SCALE=1 runs it";
    GpuTest::SetUp();
  }

  static void expect_passes(const std::string& text) {
    const check::Case problem = check::parse_case(text);
    const check::Verdict verdict = check::Expectation(problem).check(problem, engine(), check::Placement::unaligned);
    EXPECT_TRUE(verdict.passed()) << text << ": " << verdict.failure;
  }

  /// From the host's tensors, to the host's.
  static std::vector<Tensor> call_on_gpu(const Op& op, std::vector<Tensor> tensors) {
    for (Tensor& input : tensors) input = input.defined() ? input.to(engine()) : input;
    const Engine host;
    const StreamScope scope(Stream::default_for(engine()));
    tensors = call(op, tensors);
    for (Tensor& output : tensors) output = output.to(host);
    return tensors;
  }

  static void expect_like_cpu(const Op& op, const std::vector<Tensor>& inputs, float tolerance = 0) {
    const std::vector<Tensor> expected = call(op, inputs);
    const std::vector<Tensor> found = call_on_gpu(op, inputs);
    for (std::size_t output = 0; output < expected.size(); ++output) {
      const std::vector<float> wanted = cast(expected[output], DType::f32).to_vector();
      const std::vector<float> values = cast(found[output], DType::f32).to_vector();
      ASSERT_EQ(values.size(), wanted.size());
      for (std::size_t i = 0; i < wanted.size(); ++i) {
        ASSERT_TRUE(std::isnan(wanted[i]) ? std::isnan(values[i])
                                          : values[i] == wanted[i] || std::abs(values[i] - wanted[i]) <= tolerance)
            << to_string(op) << ": element " << i << " of output " << output << " is " << values[i] << ", not "
            << wanted[i];
      }
    }
  }

  /// Values from -1 to 1, which repeat.
  static Tensor wave(const Dims& shape) {
    Tensor tensor = Tensor::empty(shape);
    for (std::int64_t i = 0; i < tensor.element_count(); ++i)
      tensor.data<float>()[i] = static_cast<float>(i * 7 % 17 - 8) / 8;
    return tensor;
  }
};

TEST_F(GpuWindows, LongGathersAreCutIntoParts) {
  expect_passes("avg_pool,kernel=90x70,stride=31,padding=5/f32:1x2x130x150,range=1:2");
  expect_passes("adaptive_max_pool,return_indices=true/f32:1x5x200x300,strides=300000x1x1500x5");
  expect_passes("max_pool_backward,kernel=20,stride=9,dilation=2,padding=19/f32:1x2x5x5/f32:1x2x40x40");
  expect_passes("resample_backward,size=150x200,mode=cubic/f32:1x2x150x200/f32:1x2x2x3");
}

TEST_F(GpuWindows, TheFirstMaximumOrTheLastNanWinsAcrossParts) {
  const Tensor x = wave({1, 2, 60, 70});
  for (const int place : {75, 1033, 2001}) x.data<float>()[place] = not_a_number;
  expect_like_cpu(AdaptiveMaxPool{.return_indices = true}, {x});
  expect_like_cpu(MaxPool{.kernel = 3, .stride = 2, .return_indices = true}, {x});
}

TEST_F(GpuWindows, IndicesInsideTheirWindowsAreGatheredAndStraysAreScattered) {
  const MaxPool options{.kernel = 3, .stride = 2, .padding = 1};
  const Tensor x = wave({5, 3, 40, 41});
  const auto [y, indices] = max_pool_with_indices(x, options);
  indices.data<std::int64_t>()[450] = 1639;
  expect_like_cpu(MaxPoolBackward{options}, {wave(y.shape()), x, indices});
  indices.data<std::int64_t>()[451] = 1640;
  expect_error(ErrorCode::invalid_data, "element 451 of indices is 1640, but must be -1 or a place from 0 to 1639",
               [&] { call_on_gpu(MaxPoolBackward{options}, {y, x, indices}); });
}

TEST_F(GpuWindows, ResamplingPicksThePixelsThatF64Does) {
  const Tensor x = Tensor::empty({1, 1, 3000});
  for (int i = 0; i < 3000; ++i) x.data<float>()[i] = static_cast<float>(i);
  for (const Interpolation mode : {Interpolation::nearest, Interpolation::nearest_exact}) {
    for (int tenths = 1; tenths < 40; ++tenths) expect_like_cpu(Resample{.scale = {tenths / 10.0}, .mode = mode}, {x});
    for (const double scale : {1.0 / 3, 7.0 / 3, 0.001, 0.07, std::nextafter(1.0, 2.0), std::nextafter(2.0, 1.0)}) {
      expect_like_cpu(Resample{.scale = {scale}, .mode = mode}, {x});
    }
    expect_like_cpu(Resample{.size = 7001, .mode = mode}, {x});
  }
}

TEST_F(GpuWindows, AttentionSpansManyTiles) {
  const std::string inputs = "/f32:1x4x100x20/f32:1x2x150x20/f32:1x2x150x140";
  expect_passes("attention,causal=true,window=70,align_ends=true" + inputs);
  expect_passes("attention_backward,causal=true,window=70,align_ends=true/f32:1x4x100x140" + inputs +
                "/f32:1x4x100x140/f32:1x4x100,range=1:4");
}

TEST_F(GpuWindows, AttentionKeepsItsDenominatorUnderAFiniteMaskOfAllKeys) {
  const Tensor query = wave({1, 1, 3, 4});
  const Tensor key = wave({1, 1, 700, 4});
  const Tensor mask = Tensor::from_values({0.0F, -1e30F, -infinity}, {3, 1});
  expect_like_cpu(Attention{}, {query, key, key, mask}, 1e-5F);
  const auto [output, log_sum_exp] = attention_with_statistics(query, key, key, {mask});
  expect_like_cpu(AttentionBackward{}, {query, query, key, key, output, log_sum_exp, mask}, 1e-5F);
}

TEST_F(GpuWindows, WhatIsPastALengthIsNeverRead) {
  const Tensor lengths = Tensor::from_values<std::int64_t>({2, 3}, 2);
  const Tensor tokens = wave({2, 1, 3, 4});
  tokens.data<float>()[9] = not_a_number;
  expect_like_cpu(Attention{}, {tokens, tokens, tokens, {}, lengths, lengths}, 1e-5F);

  const Tensor x = tokens.select(1, 0).transpose(0, 1);
  const Tensor weight = wave({4, 4});
  const Rnn options{.bias = false, .training = true};
  expect_like_cpu(options, {x, {}, lengths, weight, weight}, 1e-5F);
  const Tensor saved = rnn(x, {weight, weight}, {}, lengths, options).saved;
  expect_like_cpu(RnnBackward{options}, {x, {}, saved, x, {}, lengths, weight, weight}, 1e-5F);
}

TEST_F(GpuWindows, ALengthOutOfRangeIsAnError) {
  const Tensor lengths = Tensor::from_values<std::int64_t>({2, 4}, 2);
  const Tensor tokens = wave({2, 1, 3, 4});
  expect_error(ErrorCode::invalid_data, "key_lengths[1] is 4, but must be from 0 to 3",
               [&] { call_on_gpu(Attention{}, {tokens, tokens, tokens, {}, {}, lengths}); });
  expect_error(ErrorCode::invalid_data, "lengths[1] is 4, but must be from 0 to 3, the steps",
               [&] { call_on_gpu(Rnn{.bias = false}, {wave({3, 2, 4}), {}, lengths, wave({4, 4}), wave({4, 4})}); });
}

}  // namespace
}  // namespace ranvier::gpu_tests
