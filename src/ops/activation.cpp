// Each activation is its value and its slope, from which come the op, its backward op and its gradient rule.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <ranvier/ops/activation.hpp>
#include <vector>

#include "ops/pointwise.hpp"

namespace ranvier::detail {

template <>
std::vector<std::string_view> enumerator_names<GeluApproximation>() {
  return {"none", "tanh"};
}

namespace {

constexpr Signature activation_signature{Takes::floats, {{{"input", "Any shape."}}}};
constexpr PointwiseInput upstream{"grad_output", "The gradient dy.", -1, 1};
constexpr Signature from_input{Takes::floats, {{upstream, {"input", "The forward op's input x."}}}, "grad_input"};
constexpr Signature from_output{
    Takes::floats, {{upstream, {"output", "The forward op's output y.", -1, 1}}}, "grad_input"};

template <class Options>
void check_activation(const Options& /*options*/) {}

void check_activation(const Softplus& options) {
  require(options.beta != 0 && std::isfinite(options.beta), "beta is {}, but must be finite and not 0", options.beta);
}

void check_activation(const Gelu& options) {
  require(options.approximate == GeluApproximation::none || options.approximate == GeluApproximation::tanh,
          "approximate must be none or tanh, but is {}", static_cast<int>(options.approximate));
}

void check_activation(const Clip& options) {
  require(!std::isnan(options.min.value_or(0)), "min is NaN, but must be a number or be left unset");
  require(!std::isnan(options.max.value_or(0)), "max is NaN, but must be a number or be left unset");
}

template <class Forward, class Backward>
Forward forward_options(const Backward& options) {
  if constexpr (std::is_empty_v<Forward>) {
    return {};
  } else {
    return options.forward;
  }
}

/// `Slope` is a function of x, or of y if `Saved` is `from_output`. Where it is 0, so is dx, whatever dy is.
template <class Forward, class Backward, const Signature& Saved = from_input, class Value, class Slope>
void add_activation(std::vector<OpRecord>& records, std::string_view doc, std::string_view backward_doc,
                    const std::vector<Option>& options, Value value, Slope /*slope*/) {
  Definition<Forward> forward = pointwise<Forward, activation_signature>(doc, value);
  forward.options = options;
  forward.infer = [](const Forward& given, Specs inputs, SpecList& outputs) {
    check_activation(given);
    infer_pointwise(activation_signature, inputs, outputs);
  };
  forward.gradient = [](const Forward& given, const GradientContext& context) {
    Backward op;
    if constexpr (!std::is_empty_v<Forward>) op.forward = given;
    return call(op, {context.grad_outputs[0], &Saved == &from_output ? context.outputs[0] : context.inputs[0]});
  };
  records.push_back(make_record(forward));

  Definition<Backward> backward =
      pointwise<Backward, Saved>(backward_doc, [](const Backward& given, double dy, double saved) {
        const double slope = Slope{}(forward_options<Forward>(given), saved);
        return slope == 0 ? 0 : slope * dy;
      });
  backward.options = options;
  backward.infer = [](const Backward& given, Specs inputs, SpecList& outputs) {
    check_activation(forward_options<Forward>(given));
    infer_pointwise(Saved, inputs, outputs);
  };
  if constexpr (std::is_same_v<Forward, Relu>) {
    backward.gradient = [](const Backward&, const GradientContext& context) {
      return pointwise_gradients(context, [](const Terms& t) { return relu_backward(t.dy, t.b); });
    };
  }
  records.push_back(make_record(backward));
}

constexpr double unbounded = std::numeric_limits<double>::infinity();

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double log_one_plus_exp(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }
/// x·gate, where a gate that has closed wins over an infinite x.
double gated(double x, double gate) { return gate == 0 ? 0 : x * gate; }

template <class Options>
double hard_gate(const Options& options, double x) {
  return std::clamp(options.alpha * x + options.beta, 0.0, 1.0);
}

constexpr double gelu_cubic = 0.044715;
/// 2·√(2/π), since (1 + tanh u) / 2 is the sigmoid of 2u.
constexpr double gelu_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

double gelu_gate(const Gelu& options, double x) {
  if (options.approximate == GeluApproximation::none) return std::erfc(-x / std::numbers::sqrt2) / 2;
  return logistic(gelu_linear * x * (1 + gelu_cubic * x * x));
}

double gelu_slope(const Gelu& options, double x) {
  const double gate = gelu_gate(options, x);
  if (options.approximate == GeluApproximation::none) {
    return gate + gated(x, std::exp(-x * x / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  }
  return gate + gated(gelu_linear * x * (1 + 3 * gelu_cubic * x * x), gate * (1 - gate));
}

}  // namespace

void activation_records(std::vector<OpRecord>& records) {
  add_activation<Relu, ReluBackward, from_output>(
      records, "y = max(x, 0). NaN stays NaN.",
      "dx = 0 where output ≤ 0, else dy. ReLU's input serves as well as its output.", {},
      [](double x) { return x < 0 ? 0 : x; }, [](Relu, double y) { return y <= 0 ? 0 : 1; });

  add_activation<LeakyRelu, LeakyReluBackward>(
      records, "y = x where x > 0, else negative_slope·x.", "dx = dy where x > 0, else negative_slope·dy.",
      {{"negative_slope", &LeakyRelu::negative_slope, "The slope below 0."}},
      [](const LeakyRelu& o, double x) { return x < 0 ? gated(x, o.negative_slope) : x; },
      [](const LeakyRelu& o, double x) { return x > 0 ? 1 : o.negative_slope; });

  add_activation<Elu, EluBackward>(
      records, "y = x where x > 0, else alpha·(exp(x) − 1).", "dx = dy where x > 0, else alpha·exp(x)·dy.",
      {{"alpha", &Elu::alpha, "How far below 0 it levels off."}},
      [](const Elu& o, double x) { return x > 0 ? x : o.alpha * std::expm1(x); },
      [](const Elu& o, double x) { return x > 0 ? 1 : o.alpha * std::exp(x); });

  add_activation<Gelu, GeluBackward>(
      records, "y = x·(1 + erf(x / √2)) / 2.", "dx = gelu′(x)·dy.",
      {{"approximate", &Gelu::approximate, "With tanh, tanh(√(2/π)·(x + 0.044715·x³)) stands for the erf."}},
      [](const Gelu& o, double x) { return gated(x, gelu_gate(o, x)); },
      [](const Gelu& o, double x) { return gelu_slope(o, x); });

  add_activation<Sigmoid, SigmoidBackward, from_output>(
      records, "y = 1 / (1 + exp(−x)).", "dx = y·(1 − y)·dy.", {}, [](double x) { return logistic(x); },
      [](Sigmoid, double y) { return y * (1 - y); });

  add_activation<HardSigmoid, HardSigmoidBackward>(
      records, "y = alpha·x + beta, limited to between 0 and 1.", "dx = alpha·dy where 0 < alpha·x + beta < 1, else 0.",
      {{"alpha", &HardSigmoid::alpha, "The slope of the ramp."}, {"beta", &HardSigmoid::beta, "Its height at 0."}},
      [](const HardSigmoid& o, double x) { return hard_gate(o, x); },
      [](const HardSigmoid& o, double x) { return hard_gate(o, x) > 0 && hard_gate(o, x) < 1 ? o.alpha : 0; });

  add_activation<Swish, SwishBackward>(
      records, "y = x·sigmoid(alpha·x), which by default is SiLU.", "dx = swish′(x)·dy.",
      {{"alpha", &Swish::alpha, "The steepness of the sigmoid."}},
      [](const Swish& o, double x) { return gated(x, logistic(o.alpha * x)); },
      [](const Swish& o, double x) {
        const double t = o.alpha * x;
        return logistic(t) + gated(t, logistic(t) * logistic(-t));
      });

  add_activation<HardSwish, HardSwishBackward>(
      records, "y = x·hard_sigmoid(x).",
      "dx = (2·alpha·x + beta)·dy where 0 < alpha·x + beta < 1. It is 0 below that, and dy above.",
      {{"alpha", &HardSwish::alpha, "The slope of the ramp."}, {"beta", &HardSwish::beta, "Its height at 0."}},
      [](const HardSwish& o, double x) { return gated(x, hard_gate(o, x)); },
      [](const HardSwish& o, double x) {
        const double gate = hard_gate(o, x);
        return gate > 0 && gate < 1 ? gate + o.alpha * x : gate;
      });

  add_activation<Mish, MishBackward>(
      records, "y = x·tanh(softplus(x)).", "dx = mish′(x)·dy.", {},
      [](double x) { return gated(x, std::tanh(log_one_plus_exp(x))); },
      [](Mish, double x) {
        const double gate = std::tanh(log_one_plus_exp(x));
        return gate + gated(x, (1 - gate * gate) * logistic(x));
      });

  add_activation<Softplus, SoftplusBackward>(
      records, "y = log(1 + exp(beta·x)) / beta, which never overflows.", "dx = sigmoid(beta·x)·dy.",
      {{"beta", &Softplus::beta, "Not 0. With −1, this is the logarithm of the sigmoid."}},
      [](const Softplus& o, double x) { return log_one_plus_exp(o.beta * x) / o.beta; },
      [](const Softplus& o, double x) { return logistic(o.beta * x); });

  add_activation<Tanh, TanhBackward, from_output>(
      records, "y = tanh x.", "dx = (1 − y²)·dy.", {}, [](double x) { return std::tanh(x); },
      [](Tanh, double y) { return 1 - y * y; });

  add_activation<Clip, ClipBackward>(
      records, "y = x raised to min and then lowered to max. NaN stays NaN.", "dx = dy where min ≤ x ≤ max, else 0.",
      {{"min", &Clip::min, "The lower bound, if any."}, {"max", &Clip::max, "The upper bound, if any."}},
      [](const Clip& o, double x) { return std::min(std::max(x, o.min.value_or(x)), o.max.value_or(unbounded)); },
      [](const Clip& o, double x) { return x >= o.min.value_or(x) && x <= o.max.value_or(x) ? 1 : 0; });
}

}  // namespace ranvier::detail
