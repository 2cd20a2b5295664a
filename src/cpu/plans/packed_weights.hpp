#pragma once

#include "core/constants.hpp"
#include "cpu/kernels/any_floats.hpp"
#include "cpu/plans/planner.hpp"

namespace ranvier::detail::cpu {

/// The packed form of a problem's second input: kept by the primitive if that input is constant, else made in scratch
/// memory on each call.
class PackedWeights {
 public:
  static constexpr std::size_t input = 1;
  static bool constant(const Problem& problem) { return problem.constants && problem.constants->has(input); }

  using Pack = FunctionRef<void(AnyFloats weights, float* packed)>;

  PackedWeights() = default;
  /// `format` and `parameters` tell this form from the others of the same weights.
  PackedWeights(const Problem& problem, ScratchLayout& scratch, std::string_view format, const Dims& parameters,
                Index floats);

  const float* get(const Arguments& arguments, Pack pack) const;
  void prepare(Pack pack) const {
    if (kept_) get({}, pack);
  }
  /// For a plan's `needs_only_packed`.
  bool stands_for(std::size_t place) const { return kept_ && place == input; }

  /// For the end of a `Pack` whose form has every element as it was.
  bool may_release_source() const { return kept_ && constants_->releases_sources() && dtype_ == DType::f32; }
  void release_source(Constants::Rebuild rebuild) const { constants_->release(input, std::move(rebuild)); }

 private:
  Constants* constants_ = nullptr;
  Constants::Packed* kept_ = nullptr;
  DType dtype_ = DType::f32;
  Index bytes_ = 0;
  ScratchLayout::Piece<float> piece_;
};

}  // namespace ranvier::detail::cpu
