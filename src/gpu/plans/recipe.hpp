// How a GPU computes one problem: a list of launches and library calls, on operands that have places but no memory.
//
// A planner is a function that adds steps to a recipe. It touches no device, so the same planners serve OpenCL and
// CUDA, and a test can compile all that they would launch on a machine that has neither. A planner may call other ops,
// which are planned into the same recipe.
#pragma once

#include <optional>

#include "core/plan.hpp"
#include "gpu/plans/launch.hpp"

namespace ranvier::detail::gpu {

class Recipe;
struct Chain;

/// A valid call that writes something, though inputs may be empty. It has every optional input, absent or not.
struct Call {
  const Op& op;
  std::span<const Operand> inputs;
  std::span<const Operand> outputs;
  /// The pass over the output that follows, if any. A planner that accepts may leave it some of its own work, as first
  /// links that use no temporary. Or it may do the first links itself, drop them, and set `start` to where it writes.
  Chain* epilogue = nullptr;

  template <OpOptions Options>
  const Options& options() const {
    return options_of<Options>(op);
  }
  /// Absent past the end, as optional outputs are.
  Operand output(std::size_t i) const { return i < outputs.size() ? outputs[i] : Operand(); }
};

/// Null if the planner accepts, else a literal that says why not. Any steps that it added are then dropped.
using Declined = const char*;
constexpr Declined accepted = nullptr;

struct Planner {
  std::string_view op;
  std::string_view kernel;
  Declined (*plan)(Recipe& recipe, const Call& call);
  /// Others are never asked about f64, in which no kernel computes.
  bool moves_f64 = false;
};

/// What recipes are made for.
struct Target {
  /// `libraries` is null if only our own kernels are to be used.
  Target(DeviceFacts device, bool allow_tf32, Driver* libraries);

  DeviceFacts facts;
  bool tf32;
  Driver* driver;
  /// By the op's id, in order of preference.
  std::vector<std::vector<Planner>> planners;
};

class Recipe {
 public:
  /// Nothing if every planner declines. The target must outlive the recipe.
  static std::optional<Recipe> make(const Problem& problem, const Target& target, DeclinedList* declined);

  const Target& target() const { return *target_; }

  /// Scratch memory without gaps, which lasts until the planner that asks for it returns.
  Operand temporary(DType dtype, const Dims& shape, Layout layout = Layout::contiguous);
  /// The same, with its axes in the order of those of `model`.
  Operand temporary_like(const Operand& model, DType dtype);

  /// A grid without groups adds nothing. A launch that writes one of the problem's inputs is skipped after an error in
  /// the stream, and so cannot report one itself.
  void launch(const Kernel& kernel, Grid grid, std::span<const Argument> arguments);
  void launch(const Kernel& kernel, Grid grid, std::initializer_list<Argument> arguments) {
    launch(kernel, grid, std::span(arguments.begin(), arguments.size()));
  }
  /// `tensors` are from `in` and `out`, and the function gets an address for each, null if it is absent or empty.
  void call_library(std::span<const Argument> tensors, Step::LibraryCall function);
  void call_library(std::initializer_list<Argument> tensors, Step::LibraryCall function) {
    call_library(std::span(tensors.begin(), tensors.size()), std::move(function));
  }

  /// Plans another op, and returns its outputs: those given, and temporaries for the rest.
  std::vector<Operand> call(const Op& op, std::span<const Operand> inputs, std::span<const Operand> outputs = {});
  std::vector<Operand> call(const Op& op, std::initializer_list<Operand> inputs,
                            std::initializer_list<Operand> outputs = {}) {
    return call(op, std::span(inputs.begin(), inputs.size()), std::span(outputs.begin(), outputs.size()));
  }
  /// Broadcasts and converts as need be.
  void copy(const Operand& from, const Operand& to);
  /// The operand itself if it has this layout and type, and otherwise a temporary copy.
  Operand in_layout(const Operand& operand, Layout layout, DType dtype);
  /// A view, or one of a contiguous copy.
  Operand reshaped(const Operand& operand, const Dims& shape);

  const std::vector<Step>& steps() const { return steps_; }
  Index scratch_bytes() const { return most_scratch_; }
  const std::string& name() const { return name_; }
  std::string_view op_name() const { return op_name_; }
  /// Whether the problem is element-wise throughout.
  bool is_chain() const { return is_chain_; }

 private:
  explicit Recipe(const Target& target) : target_(&target) {}
  Operand temporary(const TensorSpec& spec);
  /// The kernel's name, or nothing.
  std::optional<std::string_view> plan(const Call& call, DeclinedList* declined);
  bool plan_with_epilogue(const Problem& problem, std::span<const Operand> inputs, std::span<const Operand> outputs,
                          DeclinedList* declined);

  const Target* target_;
  std::vector<Step> steps_;
  Index scratch_ = 0;
  Index most_scratch_ = 0;
  std::string name_;
  std::string_view op_name_;
  bool is_chain_ = false;
};

}  // namespace ranvier::detail::gpu
