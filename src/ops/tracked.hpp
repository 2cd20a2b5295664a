// A number for references that carries its magnitude along, so that one formula gives both members of a Definition.
#pragma once

#include <cmath>

namespace ranvier::detail {

struct Tracked {
  double value;
  /// The size of the terms that the value was computed from, to which its rounding error is proportional.
  double magnitude;

  Tracked(double exact = 0) : value(exact), magnitude(std::abs(exact)) {}
  Tracked(double computed, double size) : value(computed), magnitude(size) {}

  friend Tracked operator-(Tracked a) { return {-a.value, a.magnitude}; }
  friend Tracked operator+(Tracked a, Tracked b) { return {a.value + b.value, a.magnitude + b.magnitude}; }
  friend Tracked operator-(Tracked a, Tracked b) { return a + -b; }
  friend Tracked operator*(Tracked a, Tracked b) { return {a.value * b.value, a.magnitude * b.magnitude}; }
  friend Tracked operator/(Tracked a, Tracked b) {
    return {a.value / b.value, a.magnitude / std::abs(b.value) * (b.magnitude / std::abs(b.value))};
  }
  friend Tracked square_root(Tracked a) {
    return {std::sqrt(a.value), a.value > 0 ? a.magnitude / std::sqrt(a.value) : std::sqrt(a.magnitude)};
  }
  /// The larger, or NaN if either is.
  friend Tracked larger(Tracked a, Tracked b) {
    return {a.value > b.value || std::isnan(a.value) ? a.value : b.value, std::fmax(a.magnitude, b.magnitude)};
  }
};

/// Which of the two a reference stores.
using Facet = double Tracked::*;

}  // namespace ranvier::detail
