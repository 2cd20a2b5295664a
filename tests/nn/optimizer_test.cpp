// Optimisers and their schedules.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/support.hpp"

namespace ranvier::test {
namespace {

Tensor leaf(const Floats& values, DType dtype = DType::f32) {
  return cast(Tensor::from_values(values, values.size()), dtype).set_requires_grad();
}

/// Steps on Σ input · parameter, whose gradient is the input: by calls, or as one program.
std::function<void(const Floats&)> stepper(nn::Optimizer& optimizer, const Tensor& parameter, bool compiled) {
  const auto step = [&optimizer, parameter](TensorList inputs) {
    optimizer.clear_gradients();
    sum(inputs[0] * cast(parameter, DType::f32)).backward();
    optimizer.step();
    return std::vector<Tensor>();
  };
  std::function<std::vector<Tensor>(TensorList)> run = step;
  if (compiled) run = Graph::trace({{.shape = parameter.shape()}}, step).compile();
  return [run](const Floats& gradient) { run({Tensor::from_values(gradient, gradient.size())}); };
}

std::map<std::string, std::vector<double>> values_of(const nn::NamedTensors& tensors) {
  std::map<std::string, std::vector<double>> values;
  for (const auto& [name, tensor] : tensors) values[name] = tensor.to_vector<double>();
  return values;
}

class OptimizerStep : public testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(, OptimizerStep, testing::Bool(),
                         [](const auto& test) { return test.param ? "Compiled" : "Eager"; });

TEST_P(OptimizerStep, EndsWherePyTorchDoes) {
  // From torch.optim in float64, with these gradients and a rate of 0.1.
  const std::pair<Op, std::array<double, 2>> cases[] = {
      {Sgd{}, {0.675, -1.95}},
      {Sgd{.momentum = 0.9, .nesterov = true}, {-0.1521, -2.14395}},
      {Sgd{.momentum = 0.9, .weight_decay = 0.1, .dampening = 0.3, .maximize = true}, {1.9112841, -1.7166366}},
      {Adam{.beta2 = 0.5, .amsgrad = true}, {0.82649338, -2.1660904}},
      {AdamW{}, {0.81020964, -2.168201}},
      {RmsProp{.alpha = 0.9, .momentum = 0.5, .centered = true}, {0.51856649, -2.8158273}},
      {Adagrad{.learning_rate_decay = 0.5}, {0.9131429, -2.123468}}};
  for (const auto& [rule, expected] : cases) {
    const Tensor parameter = leaf({1, -2});
    nn::Optimizer optimizer({parameter}, rule, 0.1);
    const auto step = stepper(optimizer, parameter, GetParam());
    for (const Floats& gradient : {Floats{4, 0.5}, Floats{-1, 2}, Floats{0.25, -3}}) step(gradient);
    for (std::size_t i = 0; i < 2; ++i) EXPECT_NEAR(parameter.to_vector()[i], expected[i], 1e-6) << to_string(rule);
    EXPECT_EQ(optimizer.steps().item(), 3);
  }
}

TEST_P(OptimizerStep, SeesTheScheduleAndARateThatIsSetBetweenRuns) {
  for (const bool scheduled : {false, true}) {
    const Tensor parameter = leaf({0});
    nn::Optimizer optimizer({parameter}, Sgd{}, 1, {.schedule = scheduled ? nn::warmup_schedule(2, 0.5) : nullptr});
    const auto step = stepper(optimizer, parameter, GetParam());
    step({-1});
    optimizer.set_rate(100);
    EXPECT_EQ(optimizer.rate(), 100);
    EXPECT_EQ(optimizer.scheduled_rate().item(), scheduled ? 75 : 100);
    step({-1});
    EXPECT_EQ(parameter.item(), scheduled ? 75.5 : 101);
  }
}

TEST_P(OptimizerStep, SkipsANonFiniteStepAsIfItHadNeverCome) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (const Op& rule : {Op(AdamW{.amsgrad = true}), Op(Sgd{.momentum = 0.9, .dampening = 0.5})}) {
      const Tensor parameter = leaf({1, -2}, dtype);
      const Tensor twin = leaf({1, -2}, dtype);
      nn::Optimizer optimizer({parameter}, rule, 0.1, {.schedule = nn::step_schedule(1, 0.5), .skip_non_finite = true});
      nn::Optimizer plain({twin}, rule, 0.1, {.schedule = nn::step_schedule(1, 0.5)});
      const auto step = stepper(optimizer, parameter, GetParam());
      const auto plain_step = stepper(plain, twin, GetParam());
      double skips = 0;
      for (const float bad : {NAN, INFINITY, -INFINITY}) {
        step({1, bad});
        auto expected = values_of(plain.state());
        expected["skipped_steps"] = {++skips};
        EXPECT_EQ(values_of(optimizer.state()), expected);
        EXPECT_EQ(parameter.to_vector(), twin.to_vector());
        step({3, 1});
        plain_step({3, 1});
      }
      EXPECT_EQ(parameter.to_vector(), twin.to_vector());
    }
  }
}

TEST_P(OptimizerStep, KeepsUpdatesOfANarrowParameterThatAreBelowAnUlp) {
  for (const bool stochastic : {false, true}) {
    const Floats ones(4096, 1);
    const Tensor parameter = leaf(ones, DType::bf16);
    nn::Optimizer optimizer({parameter}, Sgd{}, 0x1p-11, {.stochastic_rounding = stochastic});
    const auto step = stepper(optimizer, parameter, GetParam());
    for (int i = 0; i < 64; ++i) step(ones);
    // Each element walks 8 ± 2.6 ulps of 2⁻⁸, so 10⁻³ is six deviations of the mean.
    EXPECT_NEAR(mean(cast(parameter, DType::f32)).item(), 1 - 0x1p-5, stochastic ? 1e-3 : 0);
    EXPECT_GT(min(parameter).item(), 0.9);  // With the same bits each time, some would go down 64 ulps.
    EXPECT_EQ(values_of(optimizer.state()).contains("0.master"), !stochastic);
  }
}

TEST_P(OptimizerStep, LetsWeightsThatAreWrittenOverruleTheirMasters) {
  const Tensor parameter = leaf({1, 1}, DType::bf16);
  nn::Optimizer optimizer({parameter}, Sgd{}, 1);
  const auto step = stepper(optimizer, parameter, GetParam());
  step({0.5, 0.5});
  nn::load_weights({{"w", leaf({8, 0.5})}}, {{"w", parameter}});
  step({1, 1});
  EXPECT_EQ(parameter.to_vector(), Floats({7, -0.5}));
}

TEST(Optimizer, PassesOverAParameterWithoutAGradientAndItsCount) {
  const Tensor busy = leaf({0});
  const Tensor late = leaf({0});
  nn::Optimizer optimizer({busy, late}, AdamW{.weight_decay = 0}, 1);
  for (int i = 0; i < 5; ++i) {
    optimizer.clear_gradients();
    EXPECT_EQ(late.item(), 0);
    sum(i < 4 ? busy : busy + late).backward();
    optimizer.step();
  }
  // A constant gradient moves Adam by its rate, if the bias is corrected for the right count.
  EXPECT_NEAR(busy.item(), -5, 1e-5);
  EXPECT_NEAR(late.item(), -1, 1e-6);
}

TEST(Optimizer, InAProgramReadsAGradientFromOutsideItAfresh) {
  const Tensor parameter = leaf({0});
  parameter.set_grad(Tensor::zeros(1));
  nn::Optimizer optimizer({parameter}, Sgd{}, 1);
  const auto update = [&](TensorList) {
    optimizer.step();
    return std::vector<Tensor>();
  };
  const Program program = Graph::trace({}, update).compile();
  sum(parameter * 3).backward();
  program({});
  EXPECT_EQ(parameter.item(), -3);
}

TEST(Optimizer, GivesEachGroupItsRuleAndRateButClipsThemTogether) {
  const Tensor a = leaf({0});
  const Tensor b = leaf({0});
  nn::Optimizer optimizer({{{a}, Sgd{}, 1}, {{b}, Sgd{.maximize = true}, 1}}, {.max_norm = 1});
  optimizer.set_rate(10, 1);
  sum(a * 3 + b * 4).backward();
  EXPECT_EQ(optimizer.step().item(), 5);
  EXPECT_NEAR(a.item(), -0.6, 1e-6);
  EXPECT_NEAR(b.item(), 8, 1e-5);
  optimizer.clear_gradients();
  EXPECT_EQ(optimizer.step().item(), 0);
}

TEST(Optimizer, RejectsBadArgumentsWhenItIsMade) {
  const Tensor a = leaf({0});
  EXPECT_TRUE(rejects("no parameters", [] { nn::Optimizer({}, Sgd{}, 1); }));
  EXPECT_TRUE(rejects("0 is given again as parameter 1", [&] { nn::Optimizer({{{a}, Sgd{}, 1}, {{a}, Adam{}, 1}}); }));
  EXPECT_TRUE(rejects("computed from a leaf", [&] { nn::Optimizer({a * 2}, Sgd{}, 1); }));
  EXPECT_TRUE(rejects("but this is relu", [&] { nn::Optimizer({a}, Relu{}, 1); }));
  EXPECT_TRUE(rejects("beta1", [&] { nn::Optimizer({a}, Adam{.beta1 = 1}, 1); }));
  EXPECT_TRUE(rejects("a rate must be", [&] { nn::Optimizer({a}, Sgd{}, NAN); }));
  EXPECT_TRUE(rejects("max_norm", [&] { nn::Optimizer({a}, Sgd{}, 1, {.max_norm = -1}); }));
  EXPECT_TRUE(rejects("no group 1", [&] { nn::Optimizer({a}, Sgd{}, 1).set_rate(1, 1); }));
  EXPECT_TRUE(rejects("period", [] { nn::step_schedule(0); }));
}

TEST(Schedule, FollowsItsFormulaToTheEndOfALongRun) {
  const auto cosine = [](double t, double steps) { return (1 + std::cos(std::numbers::pi * t / steps)) / 2; };
  const std::pair<nn::Schedule, std::function<double(double)>> cases[] = {
      {nn::step_schedule(3, 0.9999), [](double t) { return std::pow(0.9999, std::floor(t / 3)); }},
      {nn::cosine_schedule(100'000), [&](double t) { return cosine(t, 100'000); }},
      {nn::cosine_schedule(60'000, 0.1), [&](double t) { return 0.1 + 0.9 * cosine(t, 60'000); }},
      {nn::warmup_schedule(0), [](double) { return 1; }},
      {nn::sequential_schedule(nn::warmup_schedule(4, 0.2), 4, nn::cosine_schedule(100'000)),
       [&](double t) { return t < 4 ? 0.2 + 0.2 * t : cosine(t - 4, 100'000); }},
      {nn::product_schedule(nn::warmup_schedule(4), nn::step_schedule(50'000)),
       [](double t) { return std::min(t / 4, 1.0) * (t < 50'000 ? 1 : 0.1); }}};
  for (const auto& each : cases) {
    const auto function = [&](TensorList t) { return std::vector{each.first(t[0])}; };
    const Program program = Graph::trace({{.dtype = DType::i64}}, function).compile();
    for (const double t : {0, 1, 2, 3, 4, 5, 6, 49'999, 50'000, 99'990}) {
      const Tensor step = Tensor::full({}, t, DType::i64);
      EXPECT_NEAR(each.first(step).item(), each.second(t), 1e-6 * each.second(t)) << t;
      EXPECT_NEAR(program({step})[0].item(), each.second(t), 1e-6 * each.second(t)) << t;
    }
  }
}

}  // namespace
}  // namespace ranvier::test
