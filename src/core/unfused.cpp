#include "core/unfused.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "core/validate.hpp"

namespace ranvier::detail {
namespace {

class Unfused final : public Plan {
 public:
  Unfused(Device& device, const Problem& problem, DeclinedList* declined) : own_inputs_(problem.own_inputs().size()) {
    // Results that are to be added to the outputs wait at the front of the scratch memory.
    SpecList results;
    for (const TensorSpec& output : problem.outputs) {
      results.push_back(problem.accumulate ? spec_like(output) : output);
      if (!problem.accumulate) continue;
      result_offsets_.push_back(result_bytes_);
      result_bytes_ += round_up(element_count(output.shape) * bytes_of(output.dtype), cache_line_bytes);
    }
    main_ = device.plan({problem.op, problem.own_inputs(), results, {}, false, problem.constants}, declined);

    const auto plan_step = [&](const Op& op, const TensorSpec& target, const TensorSpec* operand) {
      SpecList inputs;
      inputs.push_back(target);
      if (operand) inputs.push_back(*operand);
      complete_inputs(record_of(op), inputs);
      return Step{device.plan({op, inputs, {&target, 1}}, declined), inputs.size()};
    };
    for (const EpilogueStep& step : problem.epilogue) {
      const TensorSpec* operand = step.operand >= 0 ? &problem.inputs[static_cast<std::size_t>(step.operand)] : nullptr;
      epilogue_.push_back(plan_step(*step.op, results[0], operand));
      epilogue_.back().operand = step.operand;
    }
    for (std::size_t i = 0; i < result_offsets_.size(); ++i) {
      if (results[i].dtype == DType::boolean) fail(ErrorCode::invalid_type, "booleans cannot be accumulated");
      additions_.push_back(plan_step(Op("add"), problem.outputs[i], &results[i]));
    }
  }

  void run(const Arguments& arguments) const override {
    SmallVector<void*, 6> results(arguments.outputs);
    for (std::size_t i = 0; i < result_offsets_.size(); ++i) results[i] = arguments.scratch + result_offsets_[i];
    std::byte* scratch = arguments.scratch + result_bytes_;
    main_->run({arguments.inputs.first(own_inputs_), results, scratch, arguments.queue});
    for (const Step& step : epilogue_) {
      step.run(results[0], step.operand >= 0 ? arguments.inputs[static_cast<std::size_t>(step.operand)] : nullptr,
               scratch, arguments.queue);
    }
    for (std::size_t i = 0; i < additions_.size(); ++i) {
      additions_[i].run(arguments.outputs[i], results[i], scratch, arguments.queue);
    }
  }

  std::string kernel() const override {
    std::string name = main_->kernel();
    for (const auto* steps : {&epilogue_, &additions_}) {
      for (const Step& step : *steps) name += ", then " + step.plan->kernel();
    }
    return name;
  }

  Index scratch_bytes() const override {
    Index most = main_->scratch_bytes();
    for (const auto* steps : {&epilogue_, &additions_}) {
      for (const Step& step : *steps) most = std::max(most, step.plan->scratch_bytes());
    }
    return result_bytes_ + most;
  }

  void prepare() const override { main_->prepare(); }
  bool reads_before_writing(std::size_t /*input*/) const override { return !additions_.empty(); }

 private:
  /// An element-wise op in place on its first input.
  struct Step {
    std::unique_ptr<Plan> plan;
    std::size_t input_count;
    int operand = -1;

    void run(void* target, void* second, std::byte* scratch, Queue* queue) const {
      SmallVector<void*, 6> inputs;
      for (std::size_t i = 0; i < input_count; ++i) inputs.push_back(i == 0 ? target : i == 1 ? second : nullptr);
      plan->run({inputs, {&target, 1}, scratch, queue});
    }
  };

  std::size_t own_inputs_;
  std::unique_ptr<Plan> main_;
  std::vector<Step> epilogue_;
  std::vector<Step> additions_;
  std::vector<Index> result_offsets_;
  Index result_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Plan> plan_unfused(Device& device, const Problem& problem, DeclinedList* declined) {
  return std::make_unique<Unfused>(device, problem, declined);
}

}  // namespace ranvier::detail
