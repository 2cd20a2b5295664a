// What a CPU planner is. Each op has an ordered list of them in planners.cpp, and the first that accepts is used.
#pragma once

#include <memory>
#include <string_view>

#include "core/plan.hpp"
#include "cpu/runtime/machine.hpp"

namespace ranvier::detail::cpu {

/// A plan, or the reason why there is none.
struct Planned {
  template <class Concrete>
  Planned(std::unique_ptr<Concrete> accepted) : plan(std::move(accepted)) {}
  /// `why` is a literal, so that declining costs nothing.
  Planned(const char* why) : reason(why) {}

  std::unique_ptr<Plan> plan;
  const char* reason = nullptr;
};

/// A planner is never given a problem that writes nothing, though inputs may be empty. If its op's fusion trait is
/// `none`, it never sees an epilogue or accumulation: the engine adds those around its plan, as it does if all decline.
struct Planner {
  std::string_view op;
  std::string_view kernel;
  Planned (*plan)(const Problem& problem, const Machine& machine);
};

std::span<const Planner> planners();

/// Whether no tensor of the problem is f64, so that kernels can compute on all its floats in f32.
bool computes_in_f32(const Problem& problem);
inline constexpr const char* f64_has_no_kernel = "it does not take f64";

/// Lays out a plan's scratch memory. Each piece starts on a cache line.
class ScratchLayout {
 public:
  template <class T>
  struct Piece {
    Index offset = 0;
    Index worker_stride = 0;
    T* in(const Arguments& arguments, int worker = 0) const {
      return reinterpret_cast<T*>(arguments.scratch + offset + worker * worker_stride);
    }
  };

  /// `count` elements for each of `workers`.
  template <class T = float>
  Piece<T> add(Index count, int workers = 1) {
    const Piece<T> piece{bytes_, round_up(checked_multiply(count, sizeof(T)), cache_line_bytes)};
    bytes_ = checked_add(bytes_, checked_multiply(piece.worker_stride, workers));
    return piece;
  }
  Index bytes() const { return bytes_; }

 private:
  Index bytes_ = 0;
};

}  // namespace ranvier::detail::cpu
