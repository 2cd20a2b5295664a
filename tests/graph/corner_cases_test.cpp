// Graphs on which a pass must hold back, and graphs that are very deep.
#include <limits>

#include "graph/model.hpp"

namespace ranvier::test {
namespace {

Tensor rows_of(const Tensor& x) { return x.reshape({x.size(0), -1}); }

TEST(CornerCases, AWriteThroughAReshapeReachesItsBase) {
  const Tensor weight = random({8, 3, 1, 1});
  const auto written_through = [&](const Tensor& x) {
    const Tensor y = tanh(conv(x, weight));
    fill(rows_of(y).slice(1, 0, 3), 5);
    return y;
  };
  const auto written_under = [&](const Tensor& x) {
    const Tensor y = conv(x, weight);
    const Tensor rows = rows_of(y);
    fill(y.slice(1, 0, 3), 5);
    return rows;
  };
  check({open, 3, open, open}, written_through, {{2, 3, 4, 5}});
  check({open, 3, open, open}, written_under, {{2, 3, 4, 5}});
}

TEST(CornerCases, AWriteToACopyInAnotherLayoutLeavesTheOriginal) {
  const Tensor weight = random({8, 3, 1, 1});
  const auto function = [&](const Tensor& x) {
    const Tensor y = conv(x, weight);
    fill(y.to(Layout::channels_last).slice(1, 0, 3), 5);
    return y;
  };
  check({open, 3, open, open}, function, {{2, 3, 4, 5}});
}

TEST(CornerCases, AConcatKeepsTheLayoutThatAWriteCountsOn) {
  const auto function = [](TensorList in) {
    const Tensor part = exp(in[0]);
    const Tensor all = concat({in[0].transpose(), in[0].transpose(), part});
    const Tensor y = softmax(part);
    fill(y.reshape(-1).slice(0, 0, 3), 5);
    return Tensors{y, sum(all)};
  };
  check({{.shape = {4, 4}}}, function, {{random({4, 4})}});
}

TEST(CornerCases, WritesThatCannotTellAViewFromACopyStopNoPass) {
  const Tensor weight = random({8, 3, 1, 1});
  const auto function = [&](const Tensor& x) {
    const Tensor y = exp(relu(conv(x, weight)));
    fill(y.slice(1, 0, 3), 5);
    const Tensor rows = tanh(y.view({y.size(0), -1})).view(y.shape());
    fill(rows.slice(1, 2, 4), 7);
    return rows;
  };
  EXPECT_TRUE(check({open, 3, open, open}, function, {{2, 3, 4, 5}}).starts_with("conv+relu "));
}

TEST(CornerCases, EightBitWeightsKeepTheTypeOfAProduct) {
  const Tensor weight = quantize(random({6, 4}), {number(0.01)}, {DType::i8});
  const auto layer = [&](const Tensor& x) {
    return matmul(cast(x, DType::f16), dequantize(weight, {number(0.01)}), {}, {DType::f32});
  };
  check({open, 6}, layer, {{3, 6}});
}

TEST(CornerCases, PoolingWithIndicesStaysInFloats) {
  const auto function = [](const Tensor& x) {
    const Quantization steps{number(0.01)};
    return quantize(max_pool_with_indices(dequantize(quantize(x, steps), steps), {.kernel = 2}).output, steps);
  };
  check({1, 2, open, open}, function, {{1, 2, 4, 4}});
}

TEST(CornerCases, ExtremeConstantsAreNotFolded) {
  const Tensor weight = random({4, 4}) * 100.0;
  check({open, 4}, [&](const Tensor& x) { return matmul(x * 1e-20, weight) * 1e38; }, {{3, 4}});
  const double infinity = std::numeric_limits<double>::infinity();
  check({open, 4}, [&](const Tensor& x) { return x / sqrt(mean(x * x, {-1, true}) + infinity); }, {{3, 4}});
}

TEST(CornerCases, ZerosOfEitherSignAreNotDuplicates) {
  const auto reciprocal_sign = [](const Tensor& x, double bias) {
    return sign(number(1) / scale(x, Scale{.scale = 0, .bias = bias}));
  };
  check({open}, [&](const Tensor& x) { return reciprocal_sign(x, 0.0) - reciprocal_sign(x, -0.0); }, {20});
}

/// With all passes only, since the graph is large.
void check_once(const std::function<Tensor(const Tensor&)>& function) {
  const Program program =
      Graph::trace({{.shape = {open, open}}}, [&](TensorList in) { return Tensors{function(in[0])}; }).compile();
  const Tensor x = random({3, 5});
  EXPECT_TRUE(near(program({x})[0], function(x)));
}

TEST(CornerCases, ThousandsOfSizesMayBeBroadcastInTurn) {
  check_once([](const Tensor& x) {
    Tensor total = x;
    for (int step = 0; step < 2100; ++step) total = total + x.slice(1, 1, 2);
    return total;
  });
}

TEST(CornerCases, ASizeMayComeFromALongChainThatWasMerged) {
  check_once([](const Tensor& x) {
    Tensors chains{x, x};
    for (Tensor& chain : chains) {
      for (int step = 0; step < 30000; ++step) chain = negate(chain);
      chain = chain.slice(0, 1, {});
    }
    return sum(chains[0]) * sum(chains[1]) + x.slice(0, 0, chains[1].size(0));
  });
}

}  // namespace
}  // namespace ranvier::test
