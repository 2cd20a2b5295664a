// A recurrent op as its references and plans see it: one description for rnn, lstm and gru, forward and backward.
#pragma once

#include <array>
#include <cstddef>
#include <ranvier/ops/recurrent.hpp>

#include "core/record.hpp"

namespace ranvier::detail {

/// `gru` multiplies the hidden state by its weights and then resets it; `reset_gru` resets it first.
enum class RecurrentCell { tanh, relu, sigmoid, lstm, gru, reset_gru };

/// The parameters of one pass, in the order of the list.
enum class RecurrentParameter { weight_input, weight_hidden, bias_input, bias_hidden, weight_projection, peepholes };
inline constexpr std::array recurrent_parameters{
    RecurrentParameter::weight_input, RecurrentParameter::weight_hidden,     RecurrentParameter::bias_input,
    RecurrentParameter::bias_hidden,  RecurrentParameter::weight_projection, RecurrentParameter::peepholes};

/// A *pass* is one direction of one layer. Passes are numbered as the states' first axis is.
struct Recurrence {
  Recurrence() = default;
  /// Without sizes.
  explicit Recurrence(const Op& op);
  /// With the sizes of valid inputs, which are specs or arrays.
  template <class Operand>
  Recurrence(const Op& op, std::span<Operand> inputs) : Recurrence(op) {
    measure(inputs[input()].shape, inputs[parameter(0, RecurrentParameter::weight_hidden)].shape);
  }
  void measure(const Dims& input, const Dims& weight_hidden);

  RecurrentCell cell = RecurrentCell::tanh;
  Index layers = 1;
  RecurrentDirection direction = RecurrentDirection::forward;
  bool bias = true;
  bool training = false;
  bool projection = false;
  bool peepholes = false;
  bool backward = false;

  Index steps = 0;
  Index batch = 0;
  Index input_size = 0;
  Index hidden_size = 0;
  /// Of a hidden state, after any projection.
  Index state_size = 0;

  bool is_lstm() const { return cell == RecurrentCell::lstm; }
  bool is_gru() const { return cell == RecurrentCell::gru || cell == RecurrentCell::reset_gru; }
  Index gates() const { return is_lstm() ? 4 : is_gru() ? 3 : 1; }
  Index directions() const { return direction == RecurrentDirection::bidirectional ? 2 : 1; }
  Index passes() const { return layers * directions(); }
  Index layer_of(Index pass) const { return pass / directions(); }
  /// Which half of its layer's output a pass writes.
  Index side_of(Index pass) const { return pass % directions(); }
  bool reversed(Index pass) const { return direction == RecurrentDirection::reverse || side_of(pass) == 1; }
  Index output_size() const;
  Index input_size_of(Index pass) const { return layer_of(pass) == 0 ? input_size : output_size(); }
  /// A row of `saved` has so many *fields* of `hidden_size` values, and then the hidden state.
  Index saved_fields() const { return is_lstm() ? 5 + Index{projection} : is_gru() ? 4 : 0; }
  Index saved_state_offset() const { return saved_fields() * hidden_size; }
  /// The hidden state is state 0, and an LSTM's cell is state 1.
  std::size_t states() const { return is_lstm() ? 2 : 1; }
  Index size_of_state(std::size_t state) const { return state == 0 ? state_size : hidden_size; }

  Dims output_shape() const { return {steps, batch, output_size()}; }
  Dims state_shape(std::size_t state) const { return {passes(), batch, size_of_state(state)}; }
  Dims saved_shape() const;
  bool has(RecurrentParameter which) const;
  Dims parameter_shape(Index pass, RecurrentParameter which) const;
  Index parameters_per_pass() const { return 2 + 2 * Index{bias} + Index{projection} + Index{peepholes}; }
  double flops() const;

  // Places among the inputs.

  std::size_t input() const { return backward ? saved() + 1 : 0; }
  std::size_t initial_state(std::size_t state) const { return input() + 1 + state; }
  std::size_t lengths() const { return input() + 1 + states(); }
  std::size_t attention() const { return lengths() + 1; }
  std::size_t first_parameter() const { return lengths() + (is_gru() ? 2 : 1); }
  std::size_t parameter(Index pass, RecurrentParameter which) const { return first_parameter() + in_list(pass, which); }

  // These are both the places of the forward op's outputs, and those of the backward op's first inputs. The backward
  // op's outputs start likewise, with the gradients of the input and of the initial states.

  static std::size_t outer_state(std::size_t state) { return 1 + state; }
  std::size_t saved() const { return 1 + states(); }

  // Places among the backward op's later outputs.

  std::size_t grad_attention() const { return 1 + states(); }
  std::size_t grad_parameter(Index pass, RecurrentParameter which) const {
    return grad_attention() + (is_gru() ? 1 : 0) + in_list(pass, which);
  }

 private:
  std::size_t in_list(Index pass, RecurrentParameter which) const;
};

/// The shape rule of all six ops.
void infer_recurrent(const Op& op, Specs inputs, SpecList& outputs);

/// Throws unless a sample can have this length.
Index checked_length(Index length, Index sample, Index steps);

void recurrent_reference(const Op& op, Arrays inputs, Arrays outputs);
void recurrent_magnitude(const Op& op, Arrays inputs, Arrays outputs);

}  // namespace ranvier::detail
