// The plans of quantize, dequantize and quantized_add, which differ in their kernel and in its table of parameters.
#include <algorithm>
#include <array>

#include "cpu/plans/blocking.hpp"
#include "cpu/plans/quantized/byte_map.hpp"
#include "cpu/plans/quantized/quantization_operand.hpp"

namespace ranvier::detail::cpu {
namespace {

class MapPlan : public Plan {
 public:
  void run(const Arguments& arguments) const override {
    float* table = table_.in(arguments);
    const auto fill = [&](Index task, int /*worker*/) {
      fill_table(arguments, even_part(lines_, fills_, task), table);
    };
    machine_.pool.parallel_for(fills_, fill);
    machine_.pool.parallel_for(blocking_.tasks(), [&](Index task, int worker) {
      blocking_.for_each_block(task, [&](const Blocking::Block& block) {
        ByteMapRectangle rectangle{
            {}, blocking_.locate(block, tensors_, static_cast<const float*>(table)), lines_, block.rows, block.columns};
        for (std::size_t i = 0; i < tensors_; ++i) {
          void* first = i == 0 ? arguments.outputs[0] : arguments.inputs[i - 1];
          rectangle.tensors[i] = blocking_.locate(block, i, static_cast<std::byte*>(first));
          rectangle.tensors[i].data = map_.at(i, first, block.offsets[i]);
        }
        map_.run(rectangle, arguments, blocking_.tasks() == 1 ? 0 : worker);
      });
    });
  }

  std::string kernel() const override { return "blocks"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 protected:
  /// The result and the first inputs, then a stand-in that is laid out like a row of the table.
  class Operands {
   public:
    Operands(const Problem& problem, std::size_t inputs, Index axis) {
      const TensorSpec& output = problem.outputs[0];
      list.push_back(&output);
      for (const TensorSpec& input : problem.inputs.first(inputs)) list.push_back(&input);
      if (std::ranges::any_of(problem.inputs.subspan(inputs), runs_along_axis)) {
        const int along = checked_axis(axis, output.rank());
        table_.shape = table_.strides = Dims::filled(output.rank() - along, 1);
        table_.shape[0] = output.shape[along];
      }
      list.push_back(&table_);
    }
    Operands(const Operands&) = delete;
    Operands& operator=(const Operands&) = delete;

    SmallVector<const TensorSpec*, max_operands> list;

   private:
    TensorSpec table_;
  };

  MapPlan(const Operands& operands, QuantizeKernels::Map map, int parameters, const Machine& machine)
      : machine_(machine),
        tensors_(operands.list.size() - 1),
        lines_(element_count(operands.list[tensors_]->shape)),
        fills_(streaming_tasks(lines_ * line_cost)),
        blocking_(operands.list),
        map_(map, {operands.list.begin(), tensors_}, parameters, blocking_.tasks() == 1 ? 1 : machine.threads(),
             scratch_, machine),
        table_(scratch_.add(parameters * lines_)) {}

  /// Parameter p of a line goes to `table[p * lines() + line]`.
  virtual void fill_table(const Arguments& arguments, Range lines, float* table) const = 0;
  Index lines() const { return lines_; }

 private:
  /// Filling in a line takes as long as mapping this many elements.
  static constexpr Index line_cost = 16;

  const Machine& machine_;
  std::size_t tensors_;
  Index lines_;
  Index fills_;
  Blocking blocking_;
  ScratchLayout scratch_;
  ByteMap map_;
  ScratchLayout::Piece<float> table_;
};

class AffinePlan final : public MapPlan {
 public:
  AffinePlan(const Problem& problem, Index axis, QuantizeKernels::Map map, DType dtype, const Machine& machine)
      : MapPlan({problem, 1, axis}, map, AffineParameter::count, machine), quantization_(problem, 1, dtype) {}

 private:
  void fill_table(const Arguments& arguments, Range range, float* table) const override {
    for (Index line = range.begin; line < range.end; ++line) {
      table[AffineParameter::scale * lines() + line] = quantization_.scale(arguments, line);
      table[AffineParameter::zero_point * lines() + line] =
          static_cast<float>(quantization_.zero_point(arguments, line));
    }
  }

  QuantizationOperand quantization_;
};

class SumPlan final : public MapPlan {
 public:
  SumPlan(const Problem& problem, const QuantizedAdd& options, const Machine& machine)
      : MapPlan({problem, 2, options.axis}, quantize_kernels(machine.isa).add, SumParameter::count, machine),
        result_(options),
        a_(problem, 2, problem.inputs[0].dtype),
        b_(problem, 4, problem.inputs[1].dtype),
        output_(problem, 6, problem.outputs[0].dtype) {
    result_.dtype = DType::u8;  // Zero points count from the least value.
  }

 private:
  void fill_table(const Arguments& arguments, Range range, float* table) const override {
    StepBounds bounds{};
    for (Index line = range.begin; line < range.end; ++line) {
      const float scale = output_.scale(arguments, line);
      const int zero_point = output_.zero_point(arguments, line);
      if (line == range.begin || output_.varies()) bounds = step_bounds(result_, scale, zero_point);
      const auto set = [&](int parameter, auto value) {
        table[parameter * lines() + line] = static_cast<float>(value);
      };
      set(SumParameter::a_multiplier, in_steps(a_.scale(arguments, line), scale));
      set(SumParameter::a_zero_point, a_.zero_point(arguments, line));
      set(SumParameter::b_multiplier, in_steps(b_.scale(arguments, line), scale));
      set(SumParameter::b_zero_point, b_.zero_point(arguments, line));
      set(SumParameter::low, bounds.low);
      set(SumParameter::high, bounds.high);
      set(SumParameter::zero_point, zero_point);
    }
  }

  QuantizedResult result_;
  QuantizationOperand a_;
  QuantizationOperand b_;
  QuantizationOperand output_;
};

}  // namespace

Planned plan_quantize(const Problem& problem, const Machine& machine) {
  return std::make_unique<AffinePlan>(problem, problem.options<Quantize>().axis, quantize_kernels(machine.isa).quantize,
                                      problem.outputs[0].dtype, machine);
}

Planned plan_dequantize(const Problem& problem, const Machine& machine) {
  return std::make_unique<AffinePlan>(problem, problem.options<Dequantize>().axis,
                                      quantize_kernels(machine.isa).dequantize, problem.inputs[0].dtype, machine);
}

Planned plan_quantized_add(const Problem& problem, const Machine& machine) {
  return std::make_unique<SumPlan>(problem, problem.options<QuantizedAdd>(), machine);
}

}  // namespace ranvier::detail::cpu
