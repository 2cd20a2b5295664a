// Reductions, norms, class losses, pooling and resampling in bf16 and f16, whose sums would stall or overflow if they
// were kept in those types.
#include <cmath>
#include <cstdint>

#include "core/record.hpp"
#include "ops/expectations.hpp"

namespace ranvier::expectations {
namespace {

using Floats = std::vector<float>;

void in_both_types(const std::function<void(DType, Layout)>& test) {
  in_both_layouts([&](Layout layout) {
    for (const DType dtype : {DType::bf16, DType::f16}) {
      SCOPED_TRACE(to_string(dtype));
      test(dtype, layout);
    }
  });
}

float rounded(double value, DType dtype) { return static_cast<float>(Tensor::full({}, value, dtype).item()); }

TEST(NarrowSums, DoNotStall) {
  in_both_types([](DType dtype, Layout layout) {
    EXPECT_EQ(conv_backward_bias(Tensor::full({1, 2, 40, 40}, 1, dtype, layout)).to_vector(), Floats(2, 1600));
    const Tensor ones = Tensor::full({1, 3, 64, 64}, 1, dtype, layout);
    EXPECT_EQ(adaptive_avg_pool(ones).to_vector(), Floats(3, 1));
    EXPECT_EQ(avg_pool(ones, {.kernel = 63, .stride = 1}).to_vector(), Floats(12, 1));
    EXPECT_EQ(cumulative_sum(Tensor::full({5120}, 1, dtype)).to_vector().back(), 5120);
    EXPECT_EQ(resample_backward(ones, Tensor::empty({1, 3, 1, 1}, dtype), {.size = Dims{64, 64}}).to_vector(),
              Floats(3, 4096));
    const Tensor mean = Tensor::zeros({3});
    EXPECT_EQ(batch_norm_inference_backward(ones, ones, mean, Tensor::full({3}, 1)).bias.to_vector(), Floats(3, 4096));
  });
}

TEST(NarrowSums, DoNotOverflowOnTheWayToAResultThatFits) {
  on_every_isa([] {
    const Tensor large = Tensor::full({2, 1024}, 49152, DType::f16);
    EXPECT_EQ(mean(large).item(), 49152);
    EXPECT_EQ(rms_norm(large).to_vector(), Floats(2048, 1));
    EXPECT_EQ(vector_norm(Tensor::full({1024}, 1000, DType::f16)).item(), 32000);
    EXPECT_EQ(sum(large).item(), infinity);
  });
}

TEST(NarrowSums, GiveAnF32ResultThatIsNeverNarrowed) {
  in_both_types([](DType dtype, Layout layout) {
    const Tensor ones = Tensor::full({1, 2, 257, 257}, 1, dtype, layout);
    const Tensor sums = sum_to(ones, {2, 1, 1}, DType::f32);
    EXPECT_EQ(sums.dtype(), DType::f32);
    EXPECT_EQ(sums.to_vector(), Floats(2, 257 * 257));
  });
  EXPECT_EQ(sum_to(Tensor::zeros({3}, DType::bf16), {3}, DType::f32).dtype(), DType::f32);
  EXPECT_EQ(mean(Tensor::zeros({3}), {.output_dtype = DType::f16}).dtype(), DType::f16);
  expect_error(ErrorCode::invalid_type, "output_dtype is i32, but for an input of f32 must be f32, bf16 or f16",
               [] { sum(Tensor::zeros({3}), {.output_dtype = DType::i32}); });
  expect_error(ErrorCode::invalid_type, "output_dtype is f32, but for an input of i8 must be i64",
               [] { sum(Tensor::zeros({3}, DType::i8), {.output_dtype = DType::f32}); });
}

TEST(NarrowSums, AreRoundedOnceAtARepeatedIndex) {
  in_both_types([](DType dtype, Layout layout) {
    const Tensor dy = Tensor::full({1, 2, 64, 64}, 1, dtype, layout);
    const Tensor dx = max_pool_backward(dy, dy, Tensor::zeros(dy.shape(), DType::i64, layout), {.kernel = 1});
    EXPECT_EQ(dx.to_vector()[0], 4096);
    EXPECT_EQ(sum(dx).item(), 8192);
  });
}

TEST(NarrowCrossEntropy, SubtractsTheLabelBeforeRounding) {
  in_both_types([](DType dtype, Layout /*layout*/) {
    for (const std::int64_t classes : {8, 1024}) {
      // The label's probability rounds to 1 in either type.
      Floats values(static_cast<std::size_t>(classes), -16);
      values[0] = 0;
      const Tensor logits = cast(Tensor::from_values(values, {1, classes}), dtype);
      const double others = static_cast<double>(classes - 1) * std::exp(-16.0);
      const Tensor slopes =
          cross_entropy_backward({}, logits, Tensor::zeros({1}, DType::i64), Tensor::full({classes}, 1));
      EXPECT_NEAR(slopes.to_vector()[0], rounded(-others, dtype), others / 128 + 2e-7);
    }
  });
}

TEST(NarrowGradients, HaveTheTypesOfTheirInputs) {
  const auto gradients = [](const Op& op, const std::vector<Tensor>& inputs) {
    const std::vector<Tensor> outputs = call(op, inputs);
    const std::vector<Tensor> ones{Tensor::full({}, 1, outputs[0].dtype())};
    return detail::record_of(op).gradient(op, {inputs, outputs, ones, std::vector<bool>(inputs.size(), true)});
  };
  const Tensor x = Tensor::zeros({4, 2}, DType::bf16);
  const Tensor of_mean = gradients(Mean{.output_dtype = DType::f32}, {x})[0];
  EXPECT_EQ(of_mean.dtype(), DType::bf16);
  EXPECT_EQ(of_mean.to_vector(), Floats(8, 0.125));
  const std::vector<Tensor> of_loss =
      gradients(CrossEntropy{Reduction::sum}, {x, Tensor::full({4, 2}, 0.5, DType::bf16), Tensor::full({2}, 1)});
  EXPECT_EQ(of_loss[0].dtype(), DType::bf16);
  EXPECT_EQ(of_loss[1].dtype(), DType::bf16);
  EXPECT_EQ(of_loss[2].dtype(), DType::f32);
  EXPECT_NEAR(of_loss[2].to_vector()[0], 2 * std::log(2), 0.01);
}

TEST(NarrowOps, ConformWhereTheyTakePathsOfTheirOwn) {
  for (const char* text :
       {"softmax/bf16:1x70001", "softmax,axis=0/f16:3000x40", "cumulative_sum,reverse=true/bf16:2x9001",
        "resample,size=7x40,mode=linear/bf16:1x16x4x20,strides=1280x1x320x16"}) {
    expect_conforms(text);
  }
  expect_conforms(
      "resample_backward,size=8x80,mode=linear/f16:1x16x8x80,strides=10240x1x1280x16/"
      "f16:1x16x4x40,strides=2560x1x640x16");
}

/// Each op on eight copies of some samples, which overflow the caches, against one copy, which does not.
void expect_streaming_keeps_the_bits(const Dims& shape, DType dtype, Layout layout,
                                     std::initializer_list<Tensor (*)(const Tensor& x)> ops) {
  constexpr std::int64_t copies = 8;
  const Tensor one = cast(uniform(Tensor::full({2}, 1, DType::i64), {shape, 0.5, 1.5}), dtype).to(layout);
  const auto part = [&](const Tensor& all, std::int64_t i) { return all.slice(0, i * shape[0], (i + 1) * shape[0]); };
  Dims whole = shape;
  whole[0] *= copies;
  const Tensor all = Tensor::empty(whole, dtype, layout);
  for (std::int64_t i = 0; i < copies; ++i) call(Copy{}, {one}, {part(all, i)});
  int number = 0;
  for (const auto op : ops) {
    const Tensor expected = op(one);
    const Tensor found = op(all);
    for (const std::int64_t i : {std::int64_t{0}, copies - 1}) {
      EXPECT_EQ(any(not_equal(part(found, i), expected)).item(), 0) << "op " << number << ", copy " << i;
    }
    ++number;
  }
}

TEST(NarrowOps, StreamRowsWithTheSameBits) {
  for (const std::int64_t length : {2048, 2077}) {
    expect_streaming_keeps_the_bits(
        {512, length}, length % 2 == 0 ? DType::bf16 : DType::f16, Layout::contiguous,
        {[](const Tensor& x) { return softmax(x); }, [](const Tensor& x) { return log_softmax(x); },
         [](const Tensor& x) { return softmax_backward(x, x); }, [](const Tensor& x) { return layer_norm(x); },
         [](const Tensor& x) { return rms_norm_backward(x, x, Tensor::full({x.size(0), 1}, 1)).input; },
         [](const Tensor& x) { return cumulative_sum(x); }, [](const Tensor& x) { return max(x, {1}); },
         [](const Tensor& x) { return argmin(x, {1}); },
         [](const Tensor& x) {
           return cross_entropy_backward({}, x, Tensor::full({x.size(0)}, 5, DType::i64), {Reduction::sum});
         }});
  }
}

TEST(NarrowOps, StreamImagesWithTheSameBits) {
  for (const Layout layout : {Layout::contiguous, Layout::channels_last}) {
    expect_streaming_keeps_the_bits(
        {2, 96, 96, 96}, layout == Layout::contiguous ? DType::f16 : DType::bf16, layout,
        {[](const Tensor& x) { return batch_norm_inference(x, Tensor::full({96}, 1), Tensor::full({96}, 2)); },

         [](const Tensor& x) { return max_pool(x, {.kernel = 3, .stride = 2, .padding = 1}); },
         [](const Tensor& x) { return avg_pool_backward(avg_pool(x, {.kernel = 2}), x, {.kernel = 2}); },
         [](const Tensor& x) { return resample(x, {.size = Dims{96, 128}, .mode = Interpolation::linear}); }});
  }
}

}  // namespace
}  // namespace ranvier::expectations
