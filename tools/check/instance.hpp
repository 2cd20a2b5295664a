// A Case made real: its Primitive, and tensors full of its data.
#pragma once

#include <vector>

#include "check/case.hpp"
#include "check/guarded.hpp"

namespace ranvier::check {

/// What a case's tensors hold before it runs. It depends on the seed and the shapes, and on strides only where they are
/// 0.
struct Data {
  explicit Data(const Case& problem);

  /// Those of `input_specs`.
  std::vector<detail::Array> inputs;
  /// One per op of the epilogue.
  std::vector<detail::Array> epilogue_operands;
  /// Absent where the call does not read the output.
  std::vector<detail::Array> outputs;
};

struct Instance {
  /// In the engine's memory, for timing.
  Instance(const Case& problem, const Engine& engine);
  /// Outputs that the call does not read are full of NaN, and so is the scratch, which has exactly the size asked for.
  Instance(const Case& problem, const Data& data, const Engine& engine, Placement placement);

  void run() const { primitive.run(stream, inputs, outputs, scratch); }

  /// The op's own inputs, constants included.
  std::vector<Tensor> operands;
  /// What each run is given: the operands that are not constants, then those of the epilogue.
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  Primitive primitive;
  /// The engine's default.
  Stream stream;
  Explanation explanation;
  Tensor scratch;
};

/// The case's Primitive, whose constants are taken from `operands`, the op's own inputs.
Primitive make_primitive(const Case& problem, TensorList operands, const Engine& engine);
std::vector<TensorSpec> specs_of(TensorList tensors);

}  // namespace ranvier::check
