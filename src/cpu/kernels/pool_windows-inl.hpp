// Walking a row of pooling windows, and the taps of each. Compiled once per target, hence the toggling guard.
#if defined(RANVIER_POOL_WINDOWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef RANVIER_POOL_WINDOWS_INL
#undef RANVIER_POOL_WINDOWS_INL
#else
#define RANVIER_POOL_WINDOWS_INL
#endif

#include "cpu/kernels/pool.hpp"
#include "cpu/kernels/stores-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE::pooling {

using TapStrides = std::array<Index, 3>;

struct Tap {
  Index depth;
  Index height;
  Index width;
  /// Its place in the window's order.
  Index number;
  HWY_INLINE Index offset(const TapStrides& strides) const {
    return depth * strides[0] + height * strides[1] + width * strides[2];
  }
};

/// The commonest windows, unrolled. They are so short that neighbours overlap in the pipeline, so one vector will do.
/// Their loops would also feel the tests for a row's `mode` and `leap`, so only `Large` ones make those.
template <int Size, bool Large>
struct SquareWindow {
  static constexpr bool large = Large;
  static constexpr int size = Size;
  static constexpr int vectors = 1;
  static constexpr bool is_long() { return false; }
  template <class Visit>
  HWY_INLINE static void for_each_tap(const Visit& visit) {
    RANVIER_UNROLL
    for (int tap = 0; tap < Size * Size; ++tap) visit(Tap{0, tap / Size, tap % Size, tap});
  }
};

template <int Vectors = strip_vectors>
struct AnyWindow {
  static constexpr bool large = true;
  static constexpr int vectors = Vectors;
  std::array<Index, 3> taps;
  /// Whether a plain sum of its taps would lose precision.
  HWY_INLINE bool is_long() const { return taps[0] * taps[1] * taps[2] > 2 * plain_terms; }
  template <class Visit>
  HWY_INLINE void for_each_tap(const Visit& visit) const {
    Index number = 0;
    for (Index depth = 0; depth < taps[0]; ++depth) {
      for (Index height = 0; height < taps[1]; ++height) {
        for (Index width = 0; width < taps[2]; ++width) visit(Tap{depth, height, width, number++});
      }
    }
  }
};

/// Not inlined, so that a short row does not wait for what the other shapes of window would prepare.
template <class Window, class Body>
HWY_NOINLINE HWY_FLATTEN void walk_windows(const WindowRow& row, const Window window, const Body& given) {
  const Body body = given;
  const Index channels = row.channels;
  const Index windows = row.windows;
  const Index leap = Window::large ? row.leap : 1;
  const StoreMode mode = Window::large ? row.mode : StoreMode::plain;
  for (Index first = 0; first < leap; ++first) {
    for (Index index = first; index < windows; index += leap) {
      for_each_strip<Window::vectors>({0, channels},
                                      [&](const auto strip) HWY_ATTR { body(window, index, strip, mode); });
    }
  }
}

/// Calls `body(window, index, strip, mode)` for each window of the row and each strip of its channels. Bodies copy the
/// operands that they use, since a vector store might otherwise have changed them for all that the compiler knows.
template <class T, class Body>
HWY_INLINE void for_each_window(const WindowRow& row, const Body& body) {
  const Index square = row.taps[0] == 1 && row.taps[1] == row.taps[2] ? row.taps[1] : 0;
  // Narrow floats have more arithmetic to hide the tests under.
  const bool large = NarrowFloat<T> || row.mode == StoreMode::streamed || row.leap > 1;
  if (square == 2 && large) return walk_windows(row, SquareWindow<2, can_stream>{}, body);
  if (square == 3 && large) return walk_windows(row, SquareWindow<3, can_stream>{}, body);
  if constexpr (!NarrowFloat<T>) {
    if (square == 2) return walk_windows(row, SquareWindow<2, false>{}, body);
    if (square == 3) return walk_windows(row, SquareWindow<3, false>{}, body);
  }
  walk_windows(row, AnyWindow<>{row.taps}, body);
}

/// The same for a body that writes each tap. Lines that are streamed side by side are slow unless each is written at
/// once.
template <class T, class Body>
HWY_INLINE void for_each_scattered_window(const WindowRow& row, const Body& body) {
  constexpr int line_vectors = static_cast<int>(line_elements<T>) / lanes;
  if constexpr (NarrowFloat<T>) {
    walk_windows(row, AnyWindow<line_vectors>{row.taps}, body);
  } else if (can_stream && line_vectors > 1 && row.mode == StoreMode::streamed) {
    walk_windows(row, AnyWindow<>{row.taps}, body);
  } else {
    for_each_window<T>(row, body);
  }
}

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE::pooling
HWY_AFTER_NAMESPACE();

#endif
