// A Case made real: its Primitive, and tensors full of its data.
#pragma once

#include <vector>

#include "check/case.hpp"
#include "check/data.hpp"
#include "check/guarded.hpp"
#include "check/mirror.hpp"

namespace ranvier::check {

/// Its tensors are always the host's. On a GPU, it runs on their twins.
struct Instance {
  /// In the engine's memory, for timing.
  Instance(const Case& problem, const Engine& engine);
  /// Outputs that the call does not read are full of NaN, and so is the scratch, which has exactly the size asked for.
  Instance(const Case& problem, const Data& data, const Engine& engine, Placement placement);

  void run() const { primitive.run(stream, engine_inputs, engine_outputs, engine_scratch); }
  /// The same, between copying the tensors to their twins and back.
  void run_and_fetch() const;
  /// Puts back what a run changes: the outputs and the inputs that the op updates.
  void reset(const Data& data) const;

  std::vector<Tensor> outputs;
  /// The op's own inputs, constants included.
  std::vector<Tensor> operands;
  /// One per op of the epilogue.
  std::vector<Tensor> epilogue_operands;
  /// What each run is given: the operands that are not constants, then those of the epilogue.
  std::vector<Tensor> inputs;
  Primitive primitive;
  /// The engine's default.
  Stream stream;
  Explanation explanation;
  Tensor scratch;

  Mirror mirror;
  std::vector<Tensor> engine_inputs;
  std::vector<Tensor> engine_outputs;
  Tensor engine_scratch;
};

/// The case's Primitive, whose constants are taken from `operands`, the op's own inputs.
Primitive make_primitive(const Case& problem, TensorList operands, const Engine& engine);
std::vector<TensorSpec> specs_of(TensorList tensors);

}  // namespace ranvier::check
