// Softmax, cross-entropy and the norms on tensors that overflow the caches, whose results are streamed to memory.
#include <cmath>
#include <cstdint>

#include "ops/expectations.hpp"

namespace ranvier::expectations {
namespace {

/// Gives an op's outputs for some samples of dy and x. It writes the first to `result`, if that is given.
using NormOfSamples = std::function<std::vector<Tensor>(const Tensor& dy, const Tensor& x, const Tensor& result)>;

/// Eight copies of some samples, of which one copy fits in the caches and all do not.
class StreamedSamples {
 public:
  explicit StreamedSamples(const Dims& shape, Layout layout = Layout::contiguous)
      : dy_(uniform(Tensor::full({2}, 1, DType::i64), {shape, -1, 1}).to(layout)),
        x_(uniform(Tensor::full({2}, 2, DType::i64), {shape, -4, 3}).to(layout)) {
    Dims whole = shape;
    whole[0] *= copies;
    all_dy_ = Tensor::empty(whole, DType::f32, layout);
    all_x_ = Tensor::empty(whole, DType::f32, layout);
    for (int i = 0; i < copies; ++i) {
      call(Copy{}, {dy_}, {part(all_dy_, i)});
      call(Copy{}, {x_}, {part(all_x_, i)});
    }
    memory_ = Tensor::empty({whole[0] * all_x_.strides()[0] + 1});
  }

  /// A result whose rows are odd is also unaligned. The other outputs are sums over the samples if they have a rank
  /// of 1.
  void expect_same_bits(const char* name, const NormOfSamples& op) const {
    const std::vector<Tensor> expected = op(dy_, x_, {});
    SCOPED_TRACE(name);
    const std::int64_t offset = x_.shape().back() % 2;
    const std::vector<Tensor> found = op(all_dy_, all_x_, memory_.as_strided(all_x_.shape(), all_x_.strides(), offset));
    for (int i = 0; i < copies; ++i)
      EXPECT_EQ(cast(any(not_equal(part(found[0], i), expected[0])), {DType::f32}).to_vector()[0], 0) << i;
    for (std::size_t i = 1; i < found.size(); ++i) {
      if (found[i].rank() == 1) expect_sums_of_copies(found[i].to_vector(), expected[i].to_vector());
    }
  }

 private:
  static constexpr int copies = 8;

  Tensor part(const Tensor& all, int i) const { return all.slice(0, i * x_.shape()[0], (i + 1) * x_.shape()[0]); }
  static void expect_sums_of_copies(const std::vector<float>& all, const std::vector<float>& one) {
    for (std::size_t i = 0; i < all.size(); ++i)
      ASSERT_NEAR(all[i] / copies, one[i], 1e-3 + 1e-6 * std::abs(one[i])) << i;
  }

  Tensor dy_;
  Tensor x_;
  Tensor all_dy_;
  Tensor all_x_;
  Tensor memory_;
};

class StreamedNorms : public testing::Test {
  const Engine engine_ = Engine::cpu({.threads = 2, .strict = true});
  const StreamScope scope_{Stream::default_for(engine_)};
};

TEST_F(StreamedNorms, RowsGiveTheBitsThatTheyGiveInCache) {
  using T = const Tensor&;
  for (const Dims& shape : {Dims{640, 1024}, Dims{600, 1091}, Dims{4800, 131}, Dims{64, 10007}}) {
    SCOPED_TRACE(shape[1]);
    const StreamedSamples samples(shape);
    const Tensor weight = uniform(Tensor::full({2}, 3, DType::i64), {{shape[1]}});
    samples.expect_same_bits("softmax", [](T, T x, T y) { return call(Softmax{}, {x}, {y}); });
    samples.expect_same_bits("log_softmax", [](T, T x, T y) { return call(LogSoftmax{}, {x}, {y}); });
    samples.expect_same_bits("softmax_backward",
                             [](T dy, T y, T dx) { return call(SoftmaxBackward{}, {dy, y}, {dx}); });
    samples.expect_same_bits("log_softmax_backward",
                             [](T dy, T y, T dx) { return call(LogSoftmaxBackward{}, {dy, y}, {dx}); });
    samples.expect_same_bits(
        "layer_norm", [&](T, T x, T y) { return std::vector{call(LayerNorm{}, {x, weight, weight}, {y, {}, {}})[0]}; });
    samples.expect_same_bits("layer_norm_backward", [&](T dy, T x, T dx) {
      const NormResult forward = layer_norm_with_statistics(x);
      return call(LayerNormBackward{}, {dy, x, forward.mean, forward.inverse_deviation, weight}, {dx, {}, {}});
    });
    samples.expect_same_bits("cross_entropy_backward", [](T dy, T x, T dx) {
      const Tensor labels = cast(abs(x.select(1, 0)), {DType::i64});
      return call(CrossEntropyBackward{{.reduction = Reduction::none, .ignore_label = 3}},
                  {dy.select(1, 0), x, labels, {}}, {dx});
    });
  }
}

TEST_F(StreamedNorms, ImagesGiveTheBitsThatTheyGiveInCache) {
  using T = const Tensor&;
  const Tensor weight = uniform(Tensor::full({2}, 3, DType::i64), {{80}, 1, 2});
  for (const Layout layout : {Layout::contiguous, Layout::channels_last}) {
    for (const Dims& shape : {Dims{8, 80, 32, 32}, Dims{8, 80, 29, 35}}) {
      SCOPED_TRACE(testing::Message() << shape[2] << (layout == Layout::contiguous ? " contiguous" : " channels_last"));
      const StreamedSamples samples(shape, layout);
      for (const bool within : {false, true}) {
        samples.expect_same_bits("local_response_norm", [&](T, T x, T y) {
          return call(LocalResponseNorm{.alpha = 1, .within_channel = within}, {x}, {y});
        });
      }
      samples.expect_same_bits("batch_norm_inference_backward", [&](T dy, T x, T dx) {
        return call(BatchNormInferenceBackward{{.relu = true}}, {dy, x, weight, weight, weight, x, {}}, {dx, {}, {}});
      });
      if (layout == Layout::channels_last) continue;  // Its pieces, and so its sums, depend on the batch.
      samples.expect_same_bits("group_norm",
                               [&](T, T x, T y) { return call(GroupNorm{20}, {x, weight, weight}, {y, {}, {}}); });
      samples.expect_same_bits("group_norm_backward", [&](T dy, T x, T dx) {
        const NormResult forward = group_norm_with_statistics(x, {}, {}, {20});
        return call(GroupNormBackward{{20}}, {dy, x, forward.mean, forward.inverse_deviation, weight}, {dx, {}, {}});
      });
    }
  }
}

}  // namespace
}  // namespace ranvier::expectations
