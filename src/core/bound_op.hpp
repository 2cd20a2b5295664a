// The one path by which an op is applied: validate, plan, then run or queue. A one-off call is an op bound to nothing;
// a Primitive adds constants and an epilogue, and remembers its last few plans.
#pragma once

#include <array>
#include <memory>

#include "base/mutex.hpp"
#include "core/constants.hpp"
#include "core/launch.hpp"

namespace ranvier::detail {

/// A plan, and the tensors that it was made for.
struct PlannedCall {
  PlannedCall() noexcept {}  // NOLINT(modernize-use-equals-default): `= default` would zero the lists' spare room.

  SpecList inputs;
  std::size_t own_inputs = 0;
  SpecList outputs;
  /// Whether the outputs are those that the op would allocate.
  bool natural_outputs = true;
  std::shared_ptr<Constants> constants;
  std::unique_ptr<Plan> plan;
};

/// The most recent plans of a primitive. It never grows, and a miss costs only the microseconds of planning.
class RecentPlans {
 public:
  std::shared_ptr<const PlannedCall> find(std::span<const Tensor* const> inputs, TensorList outputs) const;
  void remember(std::shared_ptr<const PlannedCall> call);

 private:
  mutable BriefMutex mutex_;
  std::array<std::shared_ptr<const PlannedCall>, 8> calls_;
  std::size_t oldest_ = 0;
};

struct BoundOp {
  const Engine& engine;
  const Op& op;
  const std::shared_ptr<Constants>& constants;
  std::span<const Op> epilogue{};
  bool accumulate = false;
  RecentPlans* recent = nullptr;

  /// Runs on a stream of the engine, or at once if that is null. Absent outputs are allocated and all are put in
  /// `results`; if that is null, all must be given.
  void apply(const Stream* stream, TensorList inputs, TensorList outputs, const Tensor& scratch,
             std::vector<Tensor>* results) const;

  /// Validates a call that is given as the caller's specs, and fills in all of `call` but its plan.
  void resolve(Specs inputs, Specs outputs, PlannedCall& call) const;
  void plan(PlannedCall& call, DeclinedList* declined = nullptr) const;
};

/// Whether a step of an epilogue has a second tensor.
bool takes_operand(const Op& step);
/// How many tensors an epilogue takes from the end of a call's inputs.
std::size_t operand_count(std::span<const Op> epilogue);

/// What a caller must give as scratch for a plan, which leaves room to align it.
Index caller_scratch_bytes(const Plan& plan);

}  // namespace ranvier::detail
