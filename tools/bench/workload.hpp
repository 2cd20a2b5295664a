// A job in Ranvier's terms: named tensors, and the calls that together do what one oneDNN primitive does.
#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "bench/job.hpp"
#include "check/case.hpp"

namespace ranvier::tools {

/// A tensor of the job, as one call sees it. An input whose name has not been declared is absent.
struct Binding {
  Binding(const char* tensor) : name(tensor) {}
  Binding(std::string tensor = {}) : name(std::move(tensor)) {}

  std::string name;
  /// Absent if the call sees the tensor as it is. `offset` counts elements.
  TensorSpec view{};
  std::int64_t offset = 0;
};
using Bindings = std::vector<Binding>;

/// An op of an epilogue, with its second tensor if it takes one.
struct Stage {
  Op op;
  Binding operand{};
};

enum class Phase {
  /// Runs once beforehand: a forward pass whose results a backward pass needs, say.
  before,
  timed,
  /// Puts the results into the form in which they are compared.
  after
};

struct Step {
  check::Case call;
  Bindings inputs{};
  /// One per op of the epilogue.
  Bindings epilogue_operands{};
  Bindings outputs{};
  Phase phase = Phase::timed;
};

class Workload {
 public:
  struct Declared : check::Operand {
    /// Whether a peer may keep it in a layout of its own, and convert it outside the clock.
    bool any_layout = false;
  };

  explicit Workload(const Job& job) : job_(job) {}

  const Job& job() const { return job_; }
  const std::vector<Step>& steps() const { return steps_; }

  /// A tensor that no call writes first holds random values. Its gradient, `diff_NAME`, comes with it.
  Declared& declare(const std::string& name, const TensorSpec& spec);
  /// Weights, which are constant and in any layout if `constant`.
  Declared& declare_weights(const std::string& name, const TensorSpec& spec, bool constant);
  /// The job's sources and its destination. `any` means `usual_tag`, or for a destination that `follows`, the source's.
  void declare_data(std::string_view usual_tag, bool follows = true);
  bool has(const std::string& name) const;
  Declared tensor(const std::string& name) const;
  Declared& change(const std::string& name) { return tensors_.at(name); }
  TensorSpec spec(const Binding& binding) const;
  Bindings sources() const;

  Binding view(const Binding& binding, const Dims& shape, const Dims& strides, std::int64_t offset = 0) const;
  Binding transposed(const Binding& binding, int axis_a = 0, int axis_b = 1) const;
  Binding select(const Binding& binding, int axis, std::int64_t index) const;
  Binding slice(const Binding& binding, int axis, std::int64_t start, std::int64_t count) const;

  /// An output that has not been declared, or is left off the end, is as the op gives it. Throws if the op refuses.
  void call(Op op, Bindings inputs, Bindings outputs, const std::vector<Stage>& epilogue = {},
            Phase phase = Phase::timed);
  void prepare(Op op, Bindings inputs, Bindings outputs, const std::vector<Stage>& epilogue = {}) {
    call(std::move(op), std::move(inputs), std::move(outputs), epilogue, Phase::before);
  }
  /// A call whose tensors are its own.
  void call(const check::Case& problem);
  /// A name that no tensor has.
  std::string temporary() { return "temporary " + std::to_string(temporaries_++); }

 private:
  check::Operand operand_of(const Binding& binding, const Bindings& outputs) const;

  const Job& job_;
  std::map<std::string, Declared> tensors_;
  std::vector<Step> steps_;
  int temporaries_ = 0;
};

/// A gapless tensor in the layout of a plain tag, or of `usual_tag` if that is `any`.
TensorSpec spec_of(DType dtype, const Sizes& sizes, std::string_view tag, std::string_view usual_tag = "abx");

/// Drivers name ops and options in text, so that a new op recompiles none of them.
Op op_named(std::string_view name, std::initializer_list<std::pair<std::string_view, OptionValue>> options = {});

}  // namespace ranvier::tools
