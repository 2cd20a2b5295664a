// The arithmetic of a recurrent step between its products, for a few samples and one slice of the hidden units.
//
// The kernels work on the plan's own buffers, whose rows are padded to whole slices. Lanes never mix, so what the
// padding holds does not matter. Only the functions that copy rows touch the caller's tensors.
#pragma once

#include "base/math.hpp"
#include "cpu/kernels/any_floats.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::detail::cpu {

/// A row of a block has so many *fields*, each with a value for every unit of the slice. Going backward, the saved
/// values come first, and the last two are the state before the step and the gradient of the step's output.
constexpr Index cell_fields = 7;
constexpr Index earlier_state_field = 5;
constexpr Index grad_output_field = 6;

/// The rows of `CellBlock::vectors`: each bias has one for each gate.
constexpr Index bias_input_row = 0;
constexpr Index bias_hidden_row = 4;
constexpr Index peephole_row = 8;
constexpr Index cell_vector_rows = 11;

/// All pointers are at the block's first sample and the slice's first unit.
struct CellBlock {
  Index rows;
  /// A multiple of a cache line.
  Index units;
  /// [rows][cell_fields][units]
  float* fields;
  /// Between the rows of `vectors` and of the states.
  Index pitch;
  const float* vectors;
  /// Forward, the state that the kernel writes. Backward, its gradient, which the kernel replaces by what reaches the
  /// state before it other than through a product.
  float* state;
  /// A second state that is changed in place: an LSTM's cell or its gradient, or see the kernel.
  float* carried;
  /// Forward: the hidden state before the step.
  const float* previous = nullptr;
  /// Forward: the input's share of the gates as [rows][gates][units], and the same for the block that comes next.
  const float* projected = nullptr;
  const float* upcoming = nullptr;
  Index projected_pitch = 0;
  /// One value for each row, or null.
  const float* attention = nullptr;
  bool peepholes = false;
  bool has_grad_output = false;
};

/// Unit j of field f of row r is at `data[rows[r] + f·field_stride + j·unit_stride]`.
struct FieldRows {
  AnyFloats data;
  const Index* rows;
  Index field_stride;
  Index unit_stride = 1;

  FieldRows from_field(Index field) const { return {data + field * field_stride, rows, field_stride, unit_stride}; }
};

struct CellKernels {
  using Kernel = void (*)(const CellBlock& block);

  // Forward, the fields arrive with the hidden state's share of the gates, and leave with the values to save.

  Kernel tanh;
  Kernel relu;
  Kernel sigmoid;
  Kernel lstm;
  Kernel gru;
  /// The two halves of a GRU that resets first. The first gives r and z, writes r·h as its state and carries z. The
  /// second has n as its only field.
  Kernel reset_gates;
  Kernel reset_candidate;

  // Backward, the fields leave with the gradients of the gates' sums, in order.

  Kernel tanh_backward;
  Kernel relu_backward;
  Kernel sigmoid_backward;
  /// Only gathers the state's gradient, as its one field.
  Kernel identity_backward;
  /// With peepholes, the terms of their three gradients follow.
  Kernel lstm_backward;
  /// The input's share of the three gates, the hidden state's share, and the terms of the attention's gradient.
  Kernel gru_backward;
  /// Fields 1 and 2 are those of z and n, and the attention's terms follow.
  Kernel reset_candidate_backward;
  /// The state is r·h, and the hidden state's gradient is carried. Field 0 is that of r.
  Kernel reset_gates_backward;

  /// Copies exactly `units` values of each field. If both sides are narrow, they have one type.
  void (*move_rows)(const FieldRows& from, const FieldRows& to, Index rows, Index fields, Index units);
  /// The same past the caches, for f32 on both sides and a target whose fields are whole, aligned lines. Other cores
  /// may not see the values until `finish_streams`.
  void (*stream_rows)(const FieldRows& from, const FieldRows& to, Index rows, Index fields, Index units);
  void (*finish_streams)();
  /// Asks for all their lines of f32 at once. Stores, and a tile's loads, would wait for them nearly one by one.
  void (*prefetch_rows)(const FieldRows& place, Index rows, Index fields, Index units);
};

const CellKernels& cell_kernels(Isa isa);

}  // namespace ranvier::detail::cpu
