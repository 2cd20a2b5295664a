// Recurrent layers, with the formulas and shapes of ops/recurrent.hpp. Their parameters are PyTorch's: "weight_ih_l0",
// "weight_hh_l0", "bias_ih_l0", "bias_hh_l0" and "weight_hr_l0", and so for each layer, and again with "_reverse".
#pragma once

#include <ranvier/nn/module.hpp>
#include <ranvier/ops/recurrent.hpp>

namespace ranvier::nn {

struct RecurrentOptions {
  std::int64_t layers = 1;
  bool bias = true;
  /// Whether the input and the output are [N,T,...], and not [T,N,...]. The state is the same either way.
  bool batch_first = false;
  /// In training, on the output of each layer but the last.
  double dropout = 0;
  bool bidirectional = false;
  /// For an Lstm: the size to which its hidden state is projected, or 0.
  std::int64_t projection = 0;
  /// For an Rnn.
  RnnNonlinearity nonlinearity = RnnNonlinearity::tanh;
};

/// Each is f32 [layers·directions,N,size] in any precision, or absent for zeros. Only an Lstm has a `cell`.
struct RecurrentState {
  Tensor hidden{};
  Tensor cell{};
};

struct RecurrentOutput {
  Tensor output;
  RecurrentState state;
};

class Rnn;
class Lstm;
class Gru;

/// What Rnn, Lstm and Gru share. With one argument it starts from zeros, and returns only the output.
class RANVIER_API Recurrent : public Module {
 public:
  Tensor forward(const Tensor& input) override { return (*this)(input, {}).output; }
  using Module::operator();
  /// `lengths`, i32 or i64 [N], says how many steps of each sample are real.
  RecurrentOutput operator()(const Tensor& input, const RecurrentState& state, const Tensor& lengths = {}) const;

 private:
  friend class Rnn;
  friend class Lstm;
  friend class Gru;
  enum class Kind { rnn, lstm, gru };
  Recurrent(Kind kind, std::int64_t inputs, std::int64_t hidden, const RecurrentOptions& options);

  std::string_view name() const noexcept;
  int directions() const noexcept { return options_.bidirectional ? 2 : 1; }
  RecurrentOutput run_with_dropout(const Tensor& input, const RecurrentState& state, const Tensor& lengths) const;
  RecurrentOutput run_layers(std::int64_t first, std::int64_t count, const Tensor& input, const RecurrentState& state,
                             const Tensor& lengths) const;

  Kind kind_;
  RecurrentOptions options_;
  std::vector<Tensor> weights_;
};

class RANVIER_API Rnn : public Recurrent {
 public:
  Rnn(std::int64_t inputs, std::int64_t hidden, const RecurrentOptions& options = {})
      : Recurrent(Kind::rnn, inputs, hidden, options) {}
};

class RANVIER_API Lstm : public Recurrent {
 public:
  Lstm(std::int64_t inputs, std::int64_t hidden, const RecurrentOptions& options = {})
      : Recurrent(Kind::lstm, inputs, hidden, options) {}
};

class RANVIER_API Gru : public Recurrent {
 public:
  Gru(std::int64_t inputs, std::int64_t hidden, const RecurrentOptions& options = {})
      : Recurrent(Kind::gru, inputs, hidden, options) {}
};

}  // namespace ranvier::nn
