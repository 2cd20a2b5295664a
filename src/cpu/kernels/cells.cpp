#include "cpu/kernels/cells.hpp"

#include <hwy/cache_control.h>

#include "cpu/kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/cells.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

/// One vector of units of one sample.
struct CellLanes {
  const CellBlock& block;
  Index row;
  Index unit;

  HWY_INLINE float* at_field(Index number) const {
    return block.fields + (row * cell_fields + number) * block.units + unit;
  }
  HWY_INLINE Vector field(Index number) const { return load(at_field(number)); }
  HWY_INLINE Vector keep(Index number, Vector value) const {
    store(value, at_field(number));
    return value;
  }
  HWY_INLINE Vector of(const float* state) const { return load(state + row * block.pitch + unit); }
  HWY_INLINE void set(float* state, Vector value) const { store(value, state + row * block.pitch + unit); }
  HWY_INLINE Vector vector(Index number) const { return load(block.vectors + number * block.pitch + unit); }

  HWY_INLINE Vector from_input(Index gate) const {
    const Vector product = load(block.projected + row * block.projected_pitch + gate * block.units + unit);
    return hn::Add(product, vector(bias_input_row + gate));
  }
  HWY_INLINE Vector from_hidden(Index gate, Index number) const {
    return hn::Add(field(number), vector(bias_hidden_row + gate));
  }
  HWY_INLINE Vector sum(Index gate) const { return hn::Add(from_input(gate), from_hidden(gate, gate)); }
  /// `total` plus `value` seen through a peephole.
  HWY_INLINE Vector peep(Index number, Vector value, Vector total) const {
    return block.peepholes ? hn::MulAdd(vector(peephole_row + number), value, total) : total;
  }
  /// What the attention leaves of an update gate.
  HWY_INLINE Vector unattended(Vector z) const {
    return block.attention ? hn::Mul(z, splat(1 - block.attention[row])) : z;
  }
  /// The state's whole gradient, which starts again from zero.
  HWY_INLINE Vector take_gradient() const {
    const Vector gradient = of(block.state);
    set(block.state, zero());
    return block.has_grad_output ? hn::Add(gradient, field(grad_output_field)) : gradient;
  }
};

/// Where one nonlinearity feeds another, the second has a loop of its own: the chain would be too long for the
/// processor to overlap rows.
template <void (*step)(CellLanes), void (*... later_steps)(CellLanes)>
HWY_FLATTEN void over_block(const CellBlock& given) {
  const CellBlock block = given;  // Vector stores may alias anything whose address is known outside.
  for (Index row = 0; row < block.rows; ++row) {
    for (Index i = 0; i < block.projected_pitch; i += line_floats) {
      __builtin_prefetch(block.upcoming + row * block.projected_pitch + i, 0, 2);
    }
    for (Index unit = 0; unit < block.units; unit += lanes) step({block, row, unit});
  }
  if constexpr (sizeof...(later_steps) > 0) {
    for (Index row = 0; row < block.rows; ++row) {
      for (Index unit = 0; unit < block.units; unit += lanes) (later_steps({block, row, unit}), ...);
    }
  }
}

// A gradient on its way back through a function whose result was y.
HWY_INLINE Vector through_sigmoid(Vector dy, Vector y) { return hn::Mul(dy, hn::Mul(y, hn::Sub(splat(1), y))); }
HWY_INLINE Vector through_tanh(Vector dy, Vector y) { return hn::Mul(dy, hn::NegMulAdd(y, y, splat(1))); }
HWY_INLINE Vector through_relu(Vector dy, Vector y) { return hn::IfThenZeroElse(hn::Le(y, zero()), dy); }
HWY_INLINE Vector through_identity(Vector dy, Vector /*y*/) { return dy; }

template <Vector (*nonlinearity)(Vector)>
HWY_INLINE void rnn_step(CellLanes at) {
  at.set(at.block.state, nonlinearity(at.sum(0)));
}

template <Vector (*through)(Vector, Vector)>
HWY_INLINE void rnn_step_backward(CellLanes at) {
  at.keep(0, through(at.take_gradient(), at.field(0)));
}

HWY_INLINE void lstm_gates_step(CellLanes at) {
  const Vector before = at.of(at.block.carried);
  const Vector i = at.keep(0, sigmoid(at.peep(0, before, at.sum(0))));
  const Vector f = at.keep(1, sigmoid(at.peep(1, before, at.sum(1))));
  const Vector g = at.keep(2, hyperbolic_tangent(at.sum(2)));
  const Vector c = at.keep(4, hn::MulAdd(f, before, hn::Mul(i, g)));
  at.keep(3, at.peep(2, c, at.sum(3)));
  at.set(at.block.carried, c);
}

HWY_INLINE void lstm_output_step(CellLanes at) {
  at.set(at.block.state, hn::Mul(at.keep(3, sigmoid(at.field(3))), hyperbolic_tangent(at.field(4))));
}

HWY_INLINE void lstm_step_backward(CellLanes at) {
  const Vector i = at.field(0);
  const Vector f = at.field(1);
  const Vector g = at.field(2);
  const Vector o = at.field(3);
  const Vector c = at.field(4);
  const Vector before = at.field(earlier_state_field);
  const Vector dm = at.take_gradient();
  const Vector squashed = hyperbolic_tangent(c);
  const Vector d_output = at.keep(3, through_sigmoid(hn::Mul(dm, squashed), o));
  const Vector dc = at.peep(2, d_output, hn::Add(at.of(at.block.carried), through_tanh(hn::Mul(dm, o), squashed)));
  const Vector d_input = at.keep(0, through_sigmoid(hn::Mul(dc, g), i));
  const Vector d_forget = at.keep(1, through_sigmoid(hn::Mul(dc, before), f));
  at.keep(2, through_tanh(hn::Mul(dc, i), g));
  at.set(at.block.carried, at.peep(1, d_forget, at.peep(0, d_input, hn::Mul(dc, f))));
  if (!at.block.peepholes) return;
  at.keep(4, hn::Mul(d_input, before));
  at.keep(5, hn::Mul(d_forget, before));
  at.keep(6, hn::Mul(d_output, c));
}

HWY_INLINE void gru_update(CellLanes at, Vector z, Vector n) {
  const Vector u = at.unattended(z);
  at.set(at.block.state, hn::MulAdd(u, at.of(at.block.previous), hn::Mul(hn::Sub(splat(1), u), n)));
}

/// Leaves the gradients of z and n in their fields, and returns the latter.
HWY_INLINE Vector gru_update_backward(CellLanes at, Index attention_field) {
  const Vector z = at.field(1);
  const Vector n = at.field(2);
  const Vector u = at.unattended(z);
  const Vector dh = at.take_gradient();
  const Vector du = hn::Mul(dh, hn::Sub(at.field(earlier_state_field), n));
  at.set(at.block.state, hn::Mul(dh, u));
  at.keep(1, through_sigmoid(at.unattended(du), z));
  at.keep(attention_field, hn::Neg(hn::Mul(du, z)));
  return at.keep(2, through_tanh(hn::Mul(dh, hn::Sub(splat(1), u)), n));
}

HWY_INLINE void gru_gates_step(CellLanes at) {
  const Vector r = at.keep(0, sigmoid(at.sum(0)));
  at.keep(1, sigmoid(at.sum(1)));
  at.keep(2, hn::MulAdd(r, at.keep(3, at.from_hidden(2, 2)), at.from_input(2)));
}

HWY_INLINE void gru_output_step(CellLanes at) {
  gru_update(at, at.field(1), at.keep(2, hyperbolic_tangent(at.field(2))));
}

HWY_INLINE void gru_step_backward(CellLanes at) {
  const Vector r = at.field(0);
  const Vector q = at.field(3);
  const Vector d_new = gru_update_backward(at, 6);
  at.keep(3, at.keep(0, through_sigmoid(hn::Mul(d_new, q), r)));
  at.keep(4, at.field(1));
  at.keep(5, hn::Mul(d_new, r));
}

HWY_INLINE void reset_gates_step(CellLanes at) {
  at.set(at.block.state, hn::Mul(at.keep(0, sigmoid(at.sum(0))), at.of(at.block.previous)));
  at.set(at.block.carried, at.keep(1, sigmoid(at.sum(1))));
}

HWY_INLINE void reset_gates_step_backward(CellLanes at) {
  const Vector r = at.field(0);
  const Vector dq = at.take_gradient();
  at.keep(0, through_sigmoid(hn::Mul(dq, at.field(earlier_state_field)), r));
  at.set(at.block.carried, hn::MulAdd(dq, r, at.of(at.block.carried)));
}

HWY_INLINE void reset_candidate_step(CellLanes at) {
  const Vector n = hyperbolic_tangent(hn::Add(at.from_input(2), at.from_hidden(2, 0)));
  gru_update(at, at.of(at.block.carried), at.keep(0, n));
}

HWY_INLINE void reset_candidate_step_backward(CellLanes at) { gru_update_backward(at, 3); }

template <class From, class To, class Move>
HWY_INLINE void for_each_field(const FieldRows& from, const FieldRows& to, Index rows, Index fields, const Move& move) {
  const From* const first_source = from.data.as<From>();
  To* const first_target = to.data.as<To>();
  const Index from_stride = from.field_stride;
  const Index to_stride = to.field_stride;
  for (Index row = 0; row < rows; ++row) {
    const From* source = first_source + from.rows[row];
    To* target = first_target + to.rows[row];
    for (Index left = fields; left > 0; --left, source += from_stride, target += to_stride) move(source, target);
  }
}

template <class From, class To>
HWY_FLATTEN void move_typed_rows(const FieldRows& from, const FieldRows& to, Index rows, Index fields, Index units) {
  if (from.unit_stride != 1 || to.unit_stride != 1) {
    for_each_field<From, To>(from, to, rows, fields, [&](const From* source, To* target) HWY_ATTR {
      for (Index j = 0; j < units; ++j) store_one(load_one(source + j * from.unit_stride), target + j * to.unit_stride);
    });
    return;
  }
  const Index whole = units / lanes * lanes;
  const Partial rest(units - whole);
  for_each_field<From, To>(from, to, rows, fields, [&](const From* source, To* target) HWY_ATTR {
    for (Index j = 0; j < whole; j += lanes) store(load(source + j), target + j);
    if (whole < units) rest.store(rest.load(source + whole), target + whole);
  });
}

void move_field_rows(const FieldRows& from, const FieldRows& to, Index rows, Index fields, Index units) {
  with_type(from.data, [&]<class From>(From* /*from*/) HWY_ATTR {
    with_type(to.data, [&]<class To>(To* /*to*/) HWY_ATTR {
      if constexpr (!NarrowFloat<From> || !NarrowFloat<To> || std::is_same_v<From, To>) {
        move_typed_rows<From, To>(from, to, rows, fields, units);
      }
    });
  });
}

HWY_FLATTEN void stream_field_rows(const FieldRows& from, const FieldRows& to, Index rows, Index fields, Index units) {
  for_each_field<float, float>(from, to, rows, fields, [&](const float* source, float* target) HWY_ATTR {
    for (Index j = 0; j < units; j += lanes) hn::Stream(load(source + j), floats, target + j);
  });
}

void finish_field_streams() { hwy::FlushStream(); }

void prefetch_field_rows(const FieldRows& place, Index rows, Index fields, Index units) {
  for (Index row = 0; place.unit_stride == 1 && row < rows; ++row) {
    for (Index field = 0; field < fields; ++field) {
      const float* const first = place.data.as() + place.rows[row] + field * place.field_stride;
      for (Index unit = 0; unit < units; unit += line_floats) __builtin_prefetch(first + unit, 0, 2);
    }
  }
}

}  // namespace

constexpr CellKernels cell_table{
    .tanh = over_block<rnn_step<hyperbolic_tangent>>,
    .relu = over_block<rnn_step<rectified>>,
    .sigmoid = over_block<rnn_step<sigmoid>>,
    .lstm = over_block<lstm_gates_step, lstm_output_step>,
    .gru = over_block<gru_gates_step, gru_output_step>,
    .reset_gates = over_block<reset_gates_step>,
    .reset_candidate = over_block<reset_candidate_step>,
    .tanh_backward = over_block<rnn_step_backward<through_tanh>>,
    .relu_backward = over_block<rnn_step_backward<through_relu>>,
    .sigmoid_backward = over_block<rnn_step_backward<through_sigmoid>>,
    .identity_backward = over_block<rnn_step_backward<through_identity>>,
    .lstm_backward = over_block<lstm_step_backward>,
    .gru_backward = over_block<gru_step_backward>,
    .reset_candidate_backward = over_block<reset_candidate_step_backward>,
    .reset_gates_backward = over_block<reset_gates_step_backward>,
    .move_rows = move_field_rows,
    .stream_rows = stream_field_rows,
    .finish_streams = finish_field_streams,
    .prefetch_rows = prefetch_field_rows,
};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {
const CellKernels& cell_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, cell_table); }
}  // namespace ranvier::detail::cpu
#endif
