#include "core/support.hpp"

namespace ranvier::test {
namespace {

using Tensors = std::vector<Tensor>;

Tensor leaf(const Dims& shape) { return noise(shape).set_requires_grad(); }

/// In f64, where differences are exact enough to find any error.
void expect_right_gradients(const std::function<Tensor(const Tensor&, const Tensor&)>& function, const Dims& a,
                            const Dims& b) {
  const StreamScope scope(
      Stream::default_for(Engine::cpu({.threads = 1, .strict = false, .log = [](LogLevel, std::string_view) {}})));
  EXPECT_NO_THROW(check_gradients([&](TensorList in) { return Tensors{function(in[0], in[1])}; },
                                  {cast(noise(a), DType::f64), cast(exp(noise(b)), DType::f64)}));
}

TEST(Autograd, GradientsFlowThroughOpsAndBroadcasting) {
  expect_right_gradients(
      [](const Tensor& x, const Tensor& w) { return softmax(tanh(linear(x, w)) * w.select(1, 0) + sum(x)); }, {2, 3, 4},
      {5, 4});
}

TEST(Autograd, GradientsFlowThroughEveryView) {
  expect_right_gradients(
      [](const Tensor& x, const Tensor& y) {
        const Tensor turned = x.permute({2, 0, 1}).slice(0, {}, {}, -2).reshape({2, 6}).unsqueeze(1);
        return turned.broadcast_to({2, 3, 6}) * y.as_strided({3, 6}, {0, 2}, 1) +
               x.to(Layout::channels_last).select(0, -1).view({3, 4}).select(1, 0).unsqueeze(1);
      },
      {2, 3, 4}, {2, 7});
}

TEST(Autograd, AssignmentReplacesWhatItCovers) {
  expect_right_gradients(
      [](const Tensor& x, const Tensor& y) {
        const Tensor z = x * 2.0;
        const Tensor earlier_view = z.transpose();
        copy_into(z.slice(1, 1, 3), y);
        fill(z.select(0, 0), 1);
        slice_assign(z, exp(y).unsqueeze(0), {.starts = {2, 2}});
        return earlier_view * earlier_view;
      },
      {3, 4}, 2);
}

TEST(Autograd, ATensorOfZerosTakesTheHistoryOfWhatIsWrittenToIt) {
  expect_right_gradients(
      [](const Tensor& x, const Tensor& y) {
        const Tensor rows = Tensor::zeros({2, 3}, x.dtype());
        copy_into(rows.select(0, 1), x);
        call(Add{}, {rows, y}, {rows});
        call(Tanh{}, {rows}, {rows});
        return rows;
      },
      3, {2, 1});
}

TEST(Autograd, APrimitivePassesGradientsThroughItsEpilogue) {
  const Primitive layer{Engine(), Linear{}, {.constants = {counting({2, 2})}, .epilogue = {Multiply{}}}};
  const Tensor x = Tensor::full({1, 2}, 1).set_requires_grad();
  sum(layer({x, x})[0]).backward();
  EXPECT_EQ(x.grad().to_vector(), (Floats{3, 9}));
}

TEST(Autograd, GradientsAccumulateUntilTheyAreCleared) {
  const Tensor a = leaf(2);
  const Tensor b = leaf(2);
  const Tensor given = Tensor::full(2, 1);
  (a + b).backward(given);
  sum(a * 2.0).backward();
  EXPECT_EQ(a.grad().to_vector(), (Floats{3, 3}));
  EXPECT_EQ(b.grad().to_vector(), (Floats{1, 1}));
  EXPECT_EQ(given.to_vector(), (Floats{1, 1}));
  a.set_grad({});
  EXPECT_FALSE(a.grad().defined());
}

TEST(Autograd, ALeafsGradientHasItsTypeAndLayout) {
  const Tensor weight = noise({4, 3, 2, 2}).to(Layout::channels_last).set_requires_grad();
  sum(conv(cast(noise({1, 3, 5, 5}), DType::bf16), weight)).backward();
  EXPECT_EQ(weight.grad().spec(), weight.spec());
}

TEST(Autograd, DetachAndNoGradStopTheFlow) {
  const Tensor x = Tensor::full(1, 3).set_requires_grad();
  const Tensor unremembered = [&] {
    const NoGradScope scope;
    return x.view({1, 1}).select(0, 0) * x;
  }();
  EXPECT_FALSE(unremembered.requires_grad());
  EXPECT_FALSE(argmax(x).requires_grad());
  (x * x.detach() + unremembered).backward();
  EXPECT_EQ(x.grad().item(), 3);
}

TEST(Autograd, GradientsOfChosenTensorsLeaveTheLeavesAlone) {
  const Tensor x = Tensor::full(1, 3).set_requires_grad();
  const Tensor unused = leaf(1);
  const Tensor y = x * x;
  const Tensors found = gradients({y * y}, {x, y, unused});
  EXPECT_EQ(found[0].item(), 108);
  EXPECT_EQ(found[1].item(), 18);
  EXPECT_FALSE(found[2].defined() || x.grad().defined());
}

TEST(Autograd, OnlyWhatARuleReadsIsSavedAndOnlyUntilItIsUsed) {
  const Engine engine = Engine::cpu();
  const StreamScope scope(Stream::default_for(engine));
  constexpr std::size_t bytes = 1 << 20;
  const Tensor x = leaf(bytes / sizeof(float));
  const Tensor loss = sum(relu((x + 1.0) * 2.0 + x));
  EXPECT_EQ(engine.memory_usage().in_use / bytes, 2);  // x, and ReLU's output.
  loss.backward();
  x.set_grad({});
  EXPECT_EQ(engine.memory_usage().in_use / bytes, 1);
  EXPECT_TRUE(rejects("saved was freed by an earlier pass", [&] { loss.backward(); }));
}

TEST(Autograd, SavedTensorsCanBeKeptForAnotherPass) {
  const Tensor x = Tensor::full(1, 3).set_requires_grad();
  const Tensor y = x * x;
  y.backward({}, {.keep_saved = true});
  y.backward();
  EXPECT_EQ(x.grad().item(), 12);
}

TEST(Autograd, ChangingASavedTensorIsAnErrorThatNamesTheOp) {
  for (const std::int64_t size : {2, 1 << 15}) {
    const Tensor x = leaf(size);
    const Tensor other = noise(size);
    const Tensor product = sum(x * other);
    const Tensor total = sum(x + other);
    fill(other.slice(0, 1), 0);
    EXPECT_TRUE(rejects("the gradient of multiply: its b is needed, but was changed", [&] { product.backward(); }));
    EXPECT_NO_THROW(total.backward());
  }
}

TEST(Autograd, MisuseIsNamed) {
  const Tensor x = leaf(2);
  EXPECT_TRUE(rejects("only in a NoGradScope", [&] { fill(x.slice(0, 1), 0); }));
  EXPECT_TRUE(rejects("sgd: parameters requires a gradient", [&] { sgd(Tensor::full(1, 1), {x}, {noise(2)}); }));
  EXPECT_TRUE(rejects("its gradient must be given", [&] { exp(x).backward(); }));
  EXPECT_TRUE(rejects("depends on no tensor", [&] { sum(noise(2)).backward(); }));
  EXPECT_TRUE(rejects("detach it first", [&] { exp(x).set_requires_grad(false); }));
  EXPECT_TRUE(throws(ErrorCode::invalid_type, "not a float", [] { Tensor::zeros(1, DType::i32).set_requires_grad(); }));
  EXPECT_TRUE(throws(ErrorCode::unsupported, "the gradient of softmax_backward",
                     [&] { sum(softmax_backward(x, x)).backward(); }));
  EXPECT_EQ(x.to_vector(), noise(2).to_vector());
}

TEST(Autograd, AVeryDeepGraphNeedsNoDeepStack) {
  const Tensor x = leaf(1);
  const auto chain = [&] {
    Tensor y = x;
    for (int i = 0; i < 100'000; ++i) y = (-y).view(1);
    return y;
  };
  chain().backward();
  EXPECT_EQ(x.grad().item(), 1);
  EXPECT_TRUE(chain().requires_grad());
}

TEST(Autograd, TheFirstOpToMakeANanIsNamed) {
  const NanCheckScope scope;
  const Tensor x = Tensor::zeros(2).set_requires_grad();
  EXPECT_TRUE(throws(ErrorCode::invalid_data, "log: it wrote a NaN", [&] { exp(log(x - 1.0)); }));
  const Tensor loss = sum(sqrt(x) * 0.0);
  EXPECT_TRUE(throws(ErrorCode::invalid_data, "the gradient of sqrt: ", [&] { loss.backward(); }));
}

TEST(Autograd, TheCheckerPassesARightCustomOpAndNamesAWrongOne) {
  const auto cube = [](double factor) {
    return CustomOp{
        "cube", [](TensorList in) { return Tensors{pow(in[0], 3)}; },
        [factor](TensorList grads, TensorList in, TensorList) { return Tensors{grads[0] * square(in[0]) * factor}; }};
  };
  EXPECT_NO_THROW(check_gradients(cube(3), {noise({2, 3})}));
  EXPECT_TRUE(throws(ErrorCode::invalid_data, "of input 0 the gradient is",
                     [&] { check_gradients(cube(2.9), {noise({2, 3})}); }));
}

TEST(Autograd, ABackwardOpUsesItsForwardOpsStream) {
  int lines = 0;
  const Stream stream(Engine::cpu(
      {.verbose = true, .log = [&](LogLevel, std::string_view line) { lines += line.starts_with("tanh"); }}));
  const Tensor x = Tensor::zeros(3).set_requires_grad();
  const Tensor y = [&] {
    const StreamScope scope(stream);
    return tanh(x);
  }();
  sum(y).backward();
  EXPECT_EQ(x.grad().to_vector(), (Floats{1, 1, 1}));
  stream.wait();
  EXPECT_EQ(lines, 2);
}

TEST(Autograd, AWholeStepCanBeTracedAndCompiled) {
  struct Model {
    Tensors weights{leaf({4, 2, 3, 3}), leaf(4), leaf({3, 4})};
    Tensors states{Tensor::zeros(4), Tensor::full(4, 1), Tensor::zeros({4, 2, 3, 3}), Tensor::zeros(4),
                   Tensor::zeros({3, 4})};
    Tensors operator()(TensorList in) const {
      const Tensor y = batch_norm_training(conv(in[0], weights[0]), weights[1], {}, states[0], states[1]).output;
      const Tensor loss = cross_entropy(linear(mean(relu(y).slice(2, 1), {{2, 3}}), weights[2]), in[1]);
      loss.backward();
      const NoGradScope scope;
      sgd(Tensor::full(1, 0.1), weights, {weights[0].grad(), weights[1].grad(), weights[2].grad()},
          TensorList(states).subspan(2), {.momentum = 0.9});
      for (const Tensor& weight : weights) weight.set_grad({});
      return {loss};
    }
  };
  const Model eager;
  const Model traced;
  const Program step =
      Graph::trace({{.shape = {open_dim, 2, 6, 5}}, {.dtype = DType::i64, .shape = {open_dim}}}, traced)
          .compile(Engine::cpu({.strict = true}));
  for (const std::int64_t batch : {3, 5, 3, 2}) {
    const Tensors inputs{noise({batch, 2, 6, 5}), cast(abs(noise(batch)) * 2.9, DType::i64)};
    EXPECT_NEAR(step(inputs)[0].item(), eager(inputs)[0].item(), 1e-5);
  }
  EXPECT_LT(abs_max(traced.weights[0] - eager.weights[0]).item(), 1e-5);
  EXPECT_GT(abs_max(traced.weights[0] - noise({4, 2, 3, 3})).item(), 1e-3);
}

}  // namespace
}  // namespace ranvier::test
