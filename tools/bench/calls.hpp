// A workload made real: its tensors full of data, and a Primitive for each step.
#pragma once

#include <map>
#include <ranvier/primitive.hpp>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "bench/workload.hpp"

namespace ranvier::tools {

struct Call {
  /// The op's own inputs, constants included.
  std::vector<Tensor> operands;
  /// One per op of the epilogue.
  std::vector<Tensor> epilogue_operands;
  std::vector<Tensor> outputs;
  Primitive primitive;
  /// What each run is given: the operands that are not constants, then those of the epilogue.
  std::vector<Tensor> inputs{};
  Explanation explanation{};
  Tensor scratch{};
};

class Calls {
 public:
  /// Runs the steps that come before the clock. What is written without being read starts as NaN.
  Calls(const Workload& workload, const Engine& engine);

  void run() const { run(copies_.empty() ? timed_ : copies_[runs_++ % copies_.size()]); }
  /// From now on, each run takes the next of so many copies of the weights.
  void rotate_weights(const Workload& workload, std::size_t copies);
  /// Runs the steps that come after the clock.
  void finish() const { run(after_); }

  const std::vector<Call>& timed() const { return timed_; }
  /// Those that a step uses.
  const std::map<std::string, Tensor>& tensors() const { return tensors_; }
  /// The names that `run` and `finish` write.
  const std::set<std::string>& results() const { return results_; }

 private:
  Call make_call(const Workload& workload, const Step& step);
  void run(std::span<const Call> calls) const {
    for (const Call& call : calls) call.primitive.run(stream_, call.inputs, call.outputs, call.scratch);
  }

  Engine engine_;
  Stream stream_;
  std::map<std::string, Tensor> tensors_;
  std::set<std::string> results_;
  std::vector<Call> timed_;
  std::vector<Call> after_;
  std::vector<std::vector<Call>> copies_;
  mutable std::size_t runs_ = 0;
};

}  // namespace ranvier::tools
