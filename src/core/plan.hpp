// The seam between ops and engines. An engine turns a Problem, which has no data, into a Plan, which runs on pointers.
#pragma once

#include <cstddef>
#include <memory>
#include <ranvier/primitive.hpp>
#include <span>
#include <string>

#include "core/access.hpp"
#include "core/record.hpp"

namespace ranvier::detail {

class Constants;
class Queue;

struct EpilogueStep {
  const Op* op = nullptr;
  /// Where the step's second tensor is among the problem's inputs, or -1 if it has none.
  int operand = -1;
};

/// A call that has been validated. It and what it refers to live only while it is planned, `constants` apart.
struct Problem {
  const Op& op;
  /// The op's own inputs, then the epilogue's operands.
  Specs inputs;
  Specs outputs;
  std::span<const EpilogueStep> epilogue{};
  bool accumulate = false;
  /// Null if there are none. It outlives the plan.
  Constants* constants = nullptr;

  template <OpOptions Options>
  const Options& options() const {
    return options_of<Options>(op);
  }
  Specs own_inputs() const {
    std::size_t count = inputs.size();
    for (const EpilogueStep& step : epilogue) count -= step.operand >= 0 ? 1 : 0;
    return inputs.first(count);
  }
};

/// The first elements of a problem's tensors, in the same order; null for those that are absent.
struct Arguments {
  std::span<void* const> inputs;
  std::span<void* const> outputs;
  /// The plan's `scratch_bytes()`, aligned to a cache line.
  std::byte* scratch = nullptr;
  /// On an accelerator: where the work goes. The pointers are then not the host's.
  Queue* queue = nullptr;

  template <class T = float>
  T* input(std::size_t i) const {
    return static_cast<T*>(inputs[i]);
  }
  template <class T = float>
  T* output(std::size_t i = 0) const {
    return static_cast<T*>(outputs[i]);
  }
};

/// How one problem is computed. It is immutable, so that several threads can run it at once.
class Plan {
 public:
  Plan() = default;
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  virtual ~Plan() = default;

  /// Allocates nothing, except to pack constants the first time.
  virtual void run(const Arguments& arguments) const = 0;
  /// For people, such as "winograd_4x3".
  virtual std::string kernel() const = 0;
  virtual Index scratch_bytes() const { return 0; }
  /// Packs the constants that `run` will need.
  virtual void prepare() const {}
  /// Whether it takes this input, if that is constant, only in a packed form, so that the input itself may be freed.
  virtual bool needs_only_packed(std::size_t /*input*/) const { return false; }
  /// Whether this epilogue operand may be the output itself. If not, and it is, the plan is given a copy.
  virtual bool reads_before_writing(std::size_t /*input*/) const { return false; }
};

using DeclinedList = std::vector<Explanation::Declined>;

}  // namespace ranvier::detail
