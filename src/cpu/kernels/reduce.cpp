#include "cpu/kernels/reduce.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/reduce.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/folds-inl.hpp"
#include "cpu/kernels/stores-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace folds {
namespace {

/// The most terms that one f32 accumulator takes, which keeps its relative error below 5e-7.
constexpr Index run_length = 16;

template <class D>
using Wide = std::conditional_t<is_real<D>, Doubles, Integers>;

/// A vector of terms.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_terms(D tag, const T* from) {
  if constexpr (std::is_same_v<T, hn::TFromD<D>>) {
    return hn::LoadU(tag, from);
  } else if constexpr (NarrowFloat<T> && std::is_same_v<D, Floats>) {
    return load_streaming(from);
  } else if constexpr (NarrowFloat<T>) {
    return load_promoted(from);
  } else {
    return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<T, D>(), from));
  }
}

/// Its first `count` lanes, without touching the memory of the others.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_terms(D tag, const T* from, Index count) {
  if constexpr (std::is_same_v<D, Floats>) {
    return Partial(count).load(from);
  } else if constexpr (std::is_same_v<T, float>) {
    return promoted_half<0>(tag, Partial(count).load(from));
  } else {
    T buffer[hn::MaxLanes(D())] = {};
    if (count < std::ssize(buffer)) {
      std::memcpy(buffer, from, static_cast<std::size_t>(count) * sizeof(T));
      from = buffer;
    }
    return load_terms(tag, from);
  }
}

/// The loops around a fold, for terms of one type.
template <class F, class T = typename F::Element>
class Loops {
 public:
  /// Narrow floats are read in place by the loop for large inputs, and by the others too if the fold is `Common`.
  template <bool Common = false>
  static constexpr FoldKernels kernels() {
    constexpr bool narrow = can_stream && F::chains > 1;
    return {
        F::words, start, merge, by_type<narrow>([]<class Any>(Any) {
          return Loops<F, std::conditional_t<NarrowFloat<Any>, Any, T>>::template loops<Common || !NarrowFloat<Any>>();
        })};
  }
  template <bool All>
  static constexpr FoldLoops loops() {
    FoldLoops chosen{};
    if constexpr (All) chosen = {columns, rows};
    if constexpr (F::chains > 1) chosen.streams = streams;
    return chosen;
  }

 private:
  using D = typename F::Tag;
  using V = hn::Vec<D>;
  using Lane = hn::TFromD<D>;
  using W = Wide<D>;
  using Word = hn::TFromD<W>;
  static constexpr Index width = static_cast<Index>(hn::MaxLanes(D()));
  static constexpr Index strip = F::chains * width;
  /// Whether a state loses precision with each term that it takes.
  static constexpr bool rounds = F::words == 1 && std::is_same_v<D, Floats>;

  template <class Number>
  HWY_INLINE static V repeated(Number value) {
    return hn::Set(D(), static_cast<Lane>(value));
  }

  /// If no term beats the empty state, they are all equal, so its place is their first.
  HWY_INLINE static State<D> empty_at(Index place) {
    State<D> state = F::empty(D());
    if constexpr (F::context == Context::place) state.second = repeated(place);
    return state;
  }

  HWY_INLINE static State<W> load_state(FoldTotals totals) {
    return {hn::LoadU(W(), totals.word<Word>(0)), hn::LoadU(W(), totals.word<Word>(F::words - 1))};
  }
  HWY_INLINE static void store_state(State<W> state, FoldTotals totals) {
    hn::StoreU(state.first, W(), totals.word<Word>(0));
    if constexpr (F::words > 1) hn::StoreU(state.second, W(), totals.word<Word>(1));
  }

  /// Joins the first `count` lanes of a state to as many totals.
  HWY_INLINE static void join_wide(State<W> state, FoldTotals totals, Index count) {
    const State<W> old = load_state(totals);
    const State<W> joined = F::join(old, state);
    store_state(count >= double_lanes ? joined : chosen(hn::FirstN(W(), static_cast<std::size_t>(count)), joined, old),
                totals);
  }
  HWY_INLINE static void join_totals(State<D> state, FoldTotals totals, Index count) {
    if constexpr (sizeof(Lane) == sizeof(Word)) {
      join_wide(state, totals, count);
    } else {
      join_wide({promoted_half<0>(W(), state.first), promoted_half<0>(W(), state.second)}, totals, count);
      if (count <= double_lanes) return;
      join_wide({promoted_half<1>(W(), state.first), promoted_half<1>(W(), state.second)}, totals.from(double_lanes),
                count - double_lanes);
    }
  }

  static void start(FoldTotals totals, Index results) {
    for (Index r = 0; r < results; r += double_lanes) store_state(F::empty(W()), totals.from(r));
  }

  static void merge(FoldTotals totals, FoldTotals others, Index results) {
    for (Index r = 0; r < results; r += double_lanes)
      join_wide(load_state(others.from(r)), totals.from(r), results - r);
  }

  /// Every `step`-th term from `begin` on, of `Vectors` whole vectors of results or of one vector that has `count`.
  template <int Vectors>
  HWY_INLINE static void fold_strip(const TermMatrix& matrix, Index begin, Index step, Index first, Index count,
                                    FoldTotals totals) {
    const V parameter = repeated(matrix.parameter);
    const Index place = matrix.first_place + begin * matrix.place_step;
    State<D> states[Vectors];
    V contexts[Vectors];
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      states[v] = empty_at(place);
      contexts[v] = repeated(place);
      if constexpr (F::context == Context::origin) contexts[v] = load_promoted(matrix.origins + first + v * width);
    }
    const T* x = static_cast<const T*>(matrix.data) + begin * matrix.stride + first;
    for (Index t = begin; t < matrix.terms; t += step, x += step * matrix.stride) {
      RANVIER_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const V values = Vectors > 1 ? load_terms(D(), x + v * width) : load_terms(D(), x, count);
        states[v] = F::add(states[v], values, contexts[F::context == Context::origin ? v : 0], parameter);
      }
      if constexpr (F::context == Context::place)
        contexts[0] = hn::Add(contexts[0], repeated(step * matrix.place_step));
    }
    RANVIER_UNROLL
    for (int v = 0; v < Vectors; ++v) join_totals(states[v], totals.from(first + v * width), count);
  }

  static void columns(const TermMatrix& given, FoldTotals totals) {
    const TermMatrix matrix = given;  // Vector stores may alias anything whose address is known outside.
    // A run's rows are far apart, so that each is a stream of its own. Prefetchers lose track of several in one page.
    const Index runs = (matrix.terms + run_length - 1) / run_length;
    for (Index run = 0; run < runs; ++run) {
      Index r = 0;
      if constexpr (F::chains > 1) {
        for (; r + strip <= matrix.results; r += strip) fold_strip<F::chains>(matrix, run, runs, r, width, totals);
      }
      for (; r < matrix.results; r += width)
        fold_strip<1>(matrix, run, runs, r, HWY_MIN(width, matrix.results - r), totals);
    }
  }

  /// The state of `count` adjacent terms, spread over the lanes.
  HWY_INLINE static State<D> fold_run(const T* x, Index count, State<D> empty, V context, V step, V parameter) {
    const auto next_context = [&]() HWY_ATTR {
      const V current = context;
      if constexpr (F::context == Context::place) context = hn::Add(context, step);
      return current;
    };
    State<D> state = empty;
    Index i = 0;
    if (F::chains > 1 && count >= strip) {
      State<D> states[F::chains];
      RANVIER_UNROLL
      for (State<D>& chain : states) chain = empty;
      for (; i + strip <= count; i += strip) {
        RANVIER_UNROLL
        for (int v = 0; v < F::chains; ++v) {
          states[v] = F::add(states[v], load_terms(D(), x + i + v * width), next_context(), parameter);
        }
      }
      state = states[0];
      RANVIER_UNROLL
      for (int v = 1; v < F::chains; ++v) state = F::join(state, states[v]);
    }
    for (; i + width <= count; i += width) state = F::add(state, load_terms(D(), x + i), next_context(), parameter);
    if (width == 1 || i == count) return state;
    return chosen(hn::FirstN(D(), static_cast<std::size_t>(count - i)),
                  F::add(state, load_terms(D(), x + i, count - i), context, parameter), state);
  }

  /// Makes lane r of the first state the join of all lanes of state r, in about one step for each state.
  HWY_INLINE static void join_lanes([[maybe_unused]] State<D>* states, [[maybe_unused]] Index count) {
#if HWY_TARGET != HWY_SCALAR
    RANVIER_KEEP_ROLLED
    for (Index spread = width; spread > 1; spread /= 2, count = (count + 1) / 2) {
      for (Index i = 0; i < count; i += 2) {
        const State<D> low = states[i];
        const State<D> high = states[HWY_MIN(i + 1, count - 1)];
        const State<D> even{hn::ConcatEven(D(), high.first, low.first), hn::ConcatEven(D(), high.second, low.second)};
        const State<D> odd{hn::ConcatOdd(D(), high.first, low.first), hn::ConcatOdd(D(), high.second, low.second)};
        keep(F::join(even, odd), states[i / 2]);
      }
    }
#endif
  }

  HWY_INLINE static void keep(State<D> state, State<D>& to) {
    to.first = state.first;
    if constexpr (F::words > 1) to.second = state.second;
  }

  HWY_INLINE static V places_of_lanes(Index place_step) {
    HWY_ALIGN Lane places[width];
    for (Index i = 0; i < width; ++i) places[i] = static_cast<Lane>(i * place_step);
    return hn::Load(D(), places);
  }

  static void rows(const TermMatrix& given, FoldTotals totals) {
    const TermMatrix matrix = given;
    const Index run = rounds ? run_length * strip : matrix.terms;
    const V parameter = repeated(matrix.parameter);
    const V step = repeated(width * matrix.place_step);
    const V lane_places = places_of_lanes(matrix.place_step);
    State<D> states[width];
    for (Index first = 0; first < matrix.results; first += width) {
      const Index count = HWY_MIN(width, matrix.results - first);
      for (Index t = 0; t < matrix.terms; t += run) {
        const Index place = matrix.first_place + t * matrix.place_step;
        V context = hn::Add(lane_places, repeated(place));
        for (Index r = 0; r < count; ++r) {
          if constexpr (F::context == Context::origin) context = repeated(matrix.origins[first + r]);
          const T* x = static_cast<const T*>(matrix.data) + (first + r) * matrix.stride + t;
          keep(fold_run(x, HWY_MIN(run, matrix.terms - t), empty_at(place), context, step, parameter), states[r]);
        }
        join_lanes(states, count);
        join_totals(states[0], totals.from(first), count);
      }
    }
  }

  static void streams(const TermMatrix& given, FoldTotals totals) {
    const TermMatrix matrix = given;
    const Index run = rounds ? run_length * width : matrix.terms;
    const V parameter = repeated(matrix.parameter);
    const V step = repeated(width * matrix.place_step);
    V places = hn::Add(places_of_lanes(matrix.place_step), repeated(matrix.first_place));
    const Index to_next_rows = read_streams * matrix.stride - matrix.terms;
    const T* x[read_streams];
    V origins[read_streams];
    RANVIER_UNROLL
    for (int r = 0; r < read_streams; ++r) {
      const Index result = HWY_MIN(r, matrix.results - 1);  // Spare streams repeat the last.
      x[r] = static_cast<const T*>(matrix.data) + result * matrix.stride;
      origins[r] = repeated(F::context == Context::origin ? matrix.origins[result] : 0);
    }
    for (Index t = 0; t < matrix.terms;) {
      State<D> states[read_streams];
      RANVIER_UNROLL
      for (State<D>& state : states) state = empty_at(matrix.first_place);
      for (const Index end = HWY_MIN(t + run, matrix.terms); t < end;) {
        // The rows after these are likely to be next.
        constexpr Index lookahead = stream_lookahead / line_floats * line_elements<T>;
        const Index ahead = t + lookahead + (t + lookahead < matrix.terms ? 0 : to_next_rows);
        RANVIER_UNROLL
        for (const T* row : x) __builtin_prefetch(row + ahead);
        RANVIER_KEEP_ROLLED
        for (Index i = 0; i < line_elements<T>; i += width, t += width, places = hn::Add(places, step)) {
          RANVIER_UNROLL
          for (int r = 0; r < read_streams; ++r) {
            const V context = F::context == Context::origin ? origins[r] : places;
            states[r] = F::add(states[r], load_terms(D(), x[r] + t), context, parameter);
          }
        }
      }
      State<D> spread[read_streams];
      RANVIER_UNROLL
      for (int r = 0; r < read_streams; ++r) spread[r] = states[r];
      for (Index first = 0; first < matrix.results; first += width) {
        const Index count = HWY_MIN(width, matrix.results - first);
        join_lanes(spread + first, count);
        join_totals(spread[first], totals.from(first), count);
      }
    }
  }
};

void round_totals(const double* from, double factor, float* to, Index count) {
  Index i = 0;
  for (; i + double_lanes <= count; i += double_lanes) {
    store_demoted(hn::Mul(hn::LoadU(Doubles(), from + i), hn::Set(Doubles(), factor)), to + i);
  }
  for (; i < count; ++i) to[i] = static_cast<float>(from[i] * factor);
}

template <class T, bool Boolean = false>
void widen_typed(const void* data, Index stride, std::int64_t* to, Index count) {
  const auto* from = static_cast<const T*>(data);
  Index i = 0;
  if constexpr (sizeof(T) < sizeof(std::int64_t)) {
    const hn::Rebind<std::int32_t, Integers> narrow;
    for (; stride == 1 && i + double_lanes <= count; i += double_lanes) {
      const auto values =
          term<Boolean ? Term::nonzero : Term::plain>(narrow, load_terms(narrow, from + i), hn::Zero(narrow));
      hn::StoreU(hn::PromoteTo(Integers(), values), Integers(), to + i);
    }
  }
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): these are numbers.
  for (; i < count; ++i) to[i] = Boolean ? from[i * stride] != 0 : from[i * stride];
}

void widen_integers(const void* from, DType dtype, Index stride, std::int64_t* to, Index count) {
  switch (dtype) {
    case DType::boolean: return widen_typed<std::uint8_t, true>(from, stride, to, count);
    case DType::u8: return widen_typed<std::uint8_t>(from, stride, to, count);
    case DType::i8: return widen_typed<std::int8_t>(from, stride, to, count);
    case DType::i16: return widen_typed<std::int16_t>(from, stride, to, count);
    case DType::i32: return widen_typed<std::int32_t>(from, stride, to, count);
    default: return widen_typed<std::int64_t>(from, stride, to, count);
  }
}

constexpr ReduceKernels table{
    .sum = Loops<Total<float, Floats, Term::plain, 4>>::kernels<true>(),
    .absolute_sum = Loops<Total<float, Floats, Term::absolute, 4>>::kernels(),
    .square_sum = Loops<Total<float, Doubles, Term::square, 4>>::kernels(),
    .power_sum = Loops<Total<float, Doubles, Term::power, 1>>::kernels(),
    .count = Loops<Total<float, Floats, Term::nonzero, 1>>::kernels(),
    .product = Loops<Multiplying<float, Doubles>>::kernels(),
    .extremes = Loops<Extremes<float, Floats, Term::plain, 4>>::kernels<true>(),
    .absolute_extremes = Loops<Extremes<float, Floats, Term::absolute, 4>>::kernels(),
    .moments = Loops<Moments>::kernels(),
    .place = Loops<Place<float, Doubles, 2>>::kernels(),
    .integer_sum = Loops<Total<std::int64_t, Integers, Term::plain, 1>>::kernels(),
    .integer_count = Loops<Total<std::int64_t, Integers, Term::nonzero, 1>>::kernels(),
    .integer_product = Loops<Multiplying<std::int64_t, Integers>>::kernels(),
    .integer_extremes = Loops<Extremes<std::int64_t, Integers, Term::plain, 1>>::kernels(),
    .integer_place = Loops<Place<std::int64_t, Integers, 1>>::kernels(),
    .boolean_count = Loops<Total<std::uint8_t, hn::RebindToSigned<Floats>, Term::nonzero, 1>>::kernels(),
    .round = round_totals,
    .widen = widen_integers};

}  // namespace
}  // namespace folds

constexpr ReduceKernels reduce_table = folds::table;

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {

const ReduceKernels& reduce_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, reduce_table); }

}  // namespace ranvier::detail::cpu
#endif
