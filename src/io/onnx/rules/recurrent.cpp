// RNN, GRU and LSTM. With activations or a clip that the ops lack, the steps are taken one by one when the graph runs.
#include <algorithm>
#include <ranvier/ops/activation.hpp>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/ops/math.hpp>
#include <ranvier/ops/matmul.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/ops/recurrent.hpp>

#include "base/shape.hpp"
#include "base/text.hpp"
#include "io/onnx/rules/elements.hpp"
#include "io/onnx/rules/families.hpp"

namespace ranvier::detail::onnx {
namespace {

struct Activation {
  std::string_view name;
  Tensor (*apply)(const Tensor& x, double alpha, double beta);
  /// The defaults of the parameters that it has.
  std::optional<double> alpha{};
  std::optional<double> beta{};

  Tensor operator()(const Tensor& x) const { return apply(x, alpha.value_or(0), beta.value_or(0)); }
};

constexpr Activation activations[] = {
    {"affine", [](const Tensor& x, double a, double b) { return x * a + b; }, 1, 0},
    {"elu", [](const Tensor& x, double a, double) { return elu(x, {a}); }, 1},
    {"hardsigmoid", [](const Tensor& x, double a, double b) { return hard_sigmoid(x, {a, b}); }, 0.2, 0.5},
    {"leakyrelu", [](const Tensor& x, double a, double) { return leaky_relu(x, {a}); }, 0.01},
    {"relu", [](const Tensor& x, double, double) { return relu(x); }},
    {"scaledtanh", [](const Tensor& x, double a, double b) { return tanh(x * b) * a; }, 1, 1},
    {"sigmoid", [](const Tensor& x, double, double) { return sigmoid(x); }},
    {"softplus", [](const Tensor& x, double, double) { return softplus(x); }},
    {"softsign", [](const Tensor& x, double, double) { return x / (abs(x) + 1); }},
    {"tanh", [](const Tensor& x, double, double) { return tanh(x); }},
    {"thresholdedrelu",
     [](const Tensor& x, double a, double) { return where(x > scalar(a, x.dtype()), x, scalar(0, x.dtype())); }, 1},
};

enum class Cell { plain, gru, lstm };

/// A node in the ops' terms: time first, and the gates in their order.
class Recurrence {
 public:
  Recurrence(Context& node, Cell cell, const Tensor& weight_input, const Tensor& weight_hidden)
      : node_(node),
        cell_(cell),
        direction_(static_cast<RecurrentDirection>(node.choice("direction", {"forward", "reverse", "bidirectional"}))),
        directions_(direction_ == RecurrentDirection::bidirectional ? 2 : 1),
        batch_first_(node.flag("layout")),
        input_(swapped(node.input(0))),
        lengths_(node.optional_input(4)),
        hidden_(swapped(node.optional_input(5))),
        cell_state_(swapped(node.optional_input(6))) {
    require(input_.rank() == 3 && weight_input.rank() == 3 && weight_hidden.rank() == 3 &&
                may_equal(with_open_dims(weight_hidden.shape())[0], directions_),
            "X {}, W {} and R {} must have three axes, of which the weights' first is {}",
            with_open_dims(input_.shape()), with_open_dims(weight_input.shape()), with_open_dims(weight_hidden.shape()),
            directions_);
    units_ = weight_hidden.size(2);
    read_activations();
    const Dims gates = cell == Cell::lstm ? Dims{0, 2, 3, 1} : cell == Cell::gru ? Dims{1, 0, 2} : Dims{0};
    for (Index d = 0; d < directions_; ++d) {
      parameters_.push_back(reordered(weight_input.select(0, d), gates));
      parameters_.push_back(reordered(weight_hidden.select(0, d), gates));
      for (const Index part : {0, 1}) {
        parameters_.push_back(
            node.has(3) ? reordered(node.input(3).select(0, d).reshape({2, -1}).select(0, part), gates) : Tensor());
      }
      if (node.has(7)) parameters_.push_back(reordered(node.input(7).select(0, d), {0, 2, 1}));
    }
  }

  Results results() {
    const Index steps = input_.size(0);
    const Index samples = input_.size(1);
    const Dims state = batch_first_ ? Dims{samples, directions_, units_} : Dims{directions_, samples, units_};
    node_.promise(0, input_.dtype(),
                  batch_first_ ? Dims{samples, steps, directions_, units_} : Dims{steps, directions_, samples, units_});
    for (int i = 1; i < node_.output_count(); ++i) node_.promise(i, input_.dtype(), state);
    const RecurrentResult result = is_standard() ? by_op() : by_steps();
    const Tensor output = result.output.reshape({steps, samples, directions_, units_});
    return {batch_first_ ? output.transpose(0, 1) : output.transpose(1, 2), swapped(result.final_hidden),
            swapped(result.final_cell)};
  }

 private:
  Tensor swapped(const Tensor& x) const { return x.defined() && batch_first_ ? x.transpose(0, 1) : x; }
  /// With the equal parts of its first axis in another order.
  Tensor reordered(const Tensor& x, const Dims& order) const {
    if (order.size() == 1) return x;
    const Tensor parts = x.reshape(joined({order.size(), units_}, part_of(x.shape(), 1, x.rank())));
    return index_select(parts, Tensor::from_values(order, order.size())).reshape(x.shape());
  }
  std::vector<std::string> usual_activations() const {
    if (cell_ == Cell::plain) return {"tanh"};
    if (cell_ == Cell::gru) return {"sigmoid", "tanh"};
    return {"sigmoid", "tanh", "tanh"};
  }

  void read_activations() {
    std::vector<std::string> names = node_.texts("activations");
    if (names.empty()) names = usual_activations();
    const std::size_t each = usual_activations().size();
    require(names.size() == each || names.size() == 2 * each, "it has {} activations, but needs {} for each direction",
            names.size(), each);
    std::vector<double> alphas = node_.reals("activation_alpha");
    std::vector<double> betas = node_.reals("activation_beta");
    const auto take = [](std::optional<double>& parameter, std::vector<double>& values) {
      if (!parameter || values.empty()) return;
      parameter = values.front();
      values.erase(values.begin());
    };
    for (std::string& name : names) {
      for (char& c : name) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
      const Activation* found = std::ranges::find(activations, name, &Activation::name);
      require(found != std::end(activations), "there is no activation '{}'", plain_text(name));
      take(activations_.emplace_back(*found).alpha, alphas);
      take(activations_.back().beta, betas);
    }
  }

  bool is_standard() const {
    std::vector<std::string> usual = usual_activations();
    if (cell_ == Cell::plain && (activations_[0].name == "relu" || activations_[0].name == "sigmoid")) {
      usual[0] = activations_[0].name;
    }
    for (std::size_t i = 0; i < activations_.size(); ++i) {
      if (activations_[i].name != usual[i % usual.size()]) return false;
    }
    return !node_.has("clip") && !node_.flag("input_forget");
  }

  RecurrentResult by_op() const {
    if (cell_ == Cell::lstm) {
      return lstm(input_, parameters_, hidden_, cell_state_, lengths_,
                  {.direction = direction_, .peepholes = node_.has(7)});
    }
    if (cell_ == Cell::gru) {
      return gru(input_, parameters_, hidden_, lengths_, {},
                 {.direction = direction_, .linear_before_reset = node_.flag("linear_before_reset")});
    }
    using enum RnnNonlinearity;
    const std::string_view name = activations_[0].name;
    return rnn(input_, parameters_, hidden_, lengths_,
               {.direction = direction_,
                .nonlinearity = name == "tanh"   ? tanh
                                : name == "relu" ? relu
                                                 : sigmoid});
  }

  struct State {
    Tensor hidden;
    Tensor cell;
  };

  /// `x` is the input's share of the gates. `own` are the direction's parameters, and `f` its activations.
  State step(const Tensor& x, const State& state, std::span<const Tensor> own, const Activation* f) const {
    const auto part = [&](const Tensor& gates, Index i) { return gates.slice(-1, i * units_, (i + 1) * units_); };
    const auto clipped = [&](const Tensor& a) {
      return node_.has("clip") ? clip(a, {-node_.real("clip"), node_.real("clip")}) : a;
    };
    const Tensor recurrent = linear(state.hidden, own[1], own[3]);
    const Tensor a = x + recurrent;
    if (cell_ == Cell::plain) return {f[0](clipped(a)), state.cell};
    if (cell_ == Cell::gru) {
      const Tensor reset = f[0](clipped(part(a, 0)));
      const Tensor update = f[0](clipped(part(a, 1)));
      const Tensor carried = node_.flag("linear_before_reset") ? reset * part(recurrent, 2)
                                                               : part(linear(reset * state.hidden, own[1], own[3]), 2);
      return {(1 - update) * f[1](clipped(part(x, 2) + carried)) + update * state.hidden, state.cell};
    }
    const auto gate = [&](Index i, Index peephole, const Tensor& cell) {
      return f[0](clipped(node_.has(7) ? part(a, i) + part(own[4], peephole) * cell : part(a, i)));
    };
    const Tensor input = gate(0, 0, state.cell);
    const Tensor forget = node_.flag("input_forget") ? 1 - input : gate(1, 1, state.cell);
    const Tensor cell = forget * state.cell + input * f[1](clipped(part(a, 2)));
    return {gate(3, 2, cell) * f[2](cell), cell};
  }

  RecurrentResult by_steps() const {
    node_.need_real_tensors();
    const RecorderScope at_once(nullptr);
    const DType dtype = input_.dtype();
    const Index steps = input_.size(0);
    const Index samples = input_.size(1);
    const auto initial = [&](const Tensor& given) {
      const Dims shape{directions_, samples, units_};
      return given.defined() ? copy(given.broadcast_to(shape)) : Tensor::zeros(shape, dtype);
    };
    const RecurrentResult result{
        Tensor::empty({steps, samples, directions_, units_}, dtype), initial(hidden_), initial(cell_state_), {}};
    const std::size_t each = parameters_.size() / static_cast<std::size_t>(directions_);
    for (Index d = 0; d < directions_; ++d) {
      const std::span own = d == 0 ? std::span(parameters_).first(each) : std::span(parameters_).last(each);
      const Activation* f = &activations_[d == 0 ? 0 : activations_.size() - usual_activations().size()];
      const Tensor x = linear(input_, own[0], own[2]);
      const State state{result.final_hidden.select(0, d), result.final_cell.select(0, d)};
      for (Index i = 0; i < steps; ++i) {
        const Index t = d == 1 || direction_ == RecurrentDirection::reverse ? steps - 1 - i : i;
        const State next = step(x.select(0, t), state, own, f);
        const Tensor live = lengths_.defined()
                                ? lengths_.unsqueeze(1) > scalar(static_cast<double>(t), lengths_.dtype())
                                : scalar(1, DType::boolean);
        call(Where{}, {live, next.hidden, scalar(0, dtype)}, {result.output.select(0, t).select(1, d)});
        call(Where{}, {live, next.hidden, state.hidden}, {state.hidden});
        call(Where{}, {live, next.cell, state.cell}, {state.cell});
      }
    }
    return result;
  }

  Context& node_;
  Cell cell_;
  RecurrentDirection direction_;
  Index directions_;
  bool batch_first_;
  Tensor input_;
  Tensor lengths_;
  Tensor hidden_;
  Tensor cell_state_;
  Index units_ = 0;
  std::vector<Tensor> parameters_;
  std::vector<Activation> activations_;
};

Results layer(Context& node, Cell cell, const Tensor& weight_input, const Tensor& weight_hidden) {
  for (const int input : {0, 5, 6}) node.expect(input, weight_input.dtype(), 3);
  return Recurrence(node, cell, weight_input, weight_hidden).results();
}

template <Cell Kind>
Results recurrent(Context& node) {
  return layer(node, Kind, node.input(1), node.input(2));
}

/// Its weights are [D,inputs,4H], with a scale and a zero point for each direction, or for each of their columns. They
/// become floats once, and the states are never quantised.
Results quantized_lstm(Context& node) {
  const auto weights = [&](int values, int scale) {
    const auto of_columns = [&](int i) {
      return as_type(node.input(i), DType::f32).reshape({node.input(values).size(0), 1, -1});
    };
    return ((as_type(node.input(values), DType::f32) - of_columns(scale + 1)) * of_columns(scale)).transpose();
  };
  return layer(node, Cell::lstm, weights(1, 8), weights(2, 10));
}

}  // namespace

std::span<const Rule> recurrent_rules() {
  static constexpr Rule rules[] = {{"GRU", recurrent<Cell::gru>},
                                   {"LSTM", recurrent<Cell::lstm>},
                                   {"RNN", recurrent<Cell::plain>},
                                   {"com.microsoft.DynamicQuantizeLSTM", quantized_lstm}};
  return rules;
}

}  // namespace ranvier::detail::onnx
