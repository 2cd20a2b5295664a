#include <algorithm>
#include <ranvier/primitive.hpp>

#include "core/bound_op.hpp"
#include "core/queue.hpp"
#include "core/storage.hpp"

namespace ranvier {
namespace detail {
namespace {

std::shared_ptr<Constants> take_snapshot(const Engine& engine, const Op& op, std::span<const Tensor> given) {
  if (std::ranges::none_of(given, &Tensor::defined)) return nullptr;
  const OpRecord& record = record_of(op);
  const std::vector<OperandSchema>& inputs = record.schema.inputs;
  // Where several lists begin and end is not known until the call.
  const bool ends_in_one_list = record.list_count() == 1 && inputs.size() > 1;
  const auto singles = static_cast<std::size_t>(std::ranges::find(inputs, true, &OperandSchema::list) - inputs.begin());
  require(ends_in_one_list || given.size() < singles,
          "{} constants were given, but it has fewer single inputs after the first", given.size());
  std::vector<Tensor> copies(given.size() + 1);
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!given[i].defined()) continue;
    const OperandSchema& input = inputs[std::min(i + 1, inputs.size() - 1)];
    require(!input.mutated, "{} is changed by the op, so it cannot be constant", input.name);
    require(!is_traced(given[i]), "{} is being traced, so it cannot be constant", input.name);
    copies[i + 1] = snapshot_of(given[i], engine);
  }
  return std::make_shared<Constants>(engine, std::move(copies));
}

void check_can_be_epilogue(const Op& op, const Op& step) {
  require(!op.schema().outputs.empty(), "it has no output for an epilogue to work on");
  require(record_of(step).traits.fusion == Fusion::elementwise, "{} is not element-wise, so it cannot be an epilogue",
          step.name());
}

/// The caller's specs, checked and with their strides filled in, except where a size is open.
SpecList checked_specs(Specs specs, bool may_be_open) {
  SpecList checked;
  for (const TensorSpec& spec : specs) {
    if (spec.defined() && has_open_dim(spec.shape)) {
      require(may_be_open, "{} has an open size, but only known sizes can be planned", spec);
      require(std::ranges::min(spec.shape) == open_dim, "shape {} has a negative size", spec.shape);
      Dims least = spec.shape;
      std::ranges::replace(least, open_dim, 1);
      checked_spec({spec.dtype, least});
      checked.push_back({spec.dtype, spec.shape});
    } else {
      checked.push_back(spec.defined() ? checked_spec(spec) : TensorSpec());
    }
  }
  return checked;
}

}  // namespace

class PrimitiveState {
 public:
  PrimitiveState(Engine engine, Op op, PrimitiveOptions options)
      : engine_(std::move(engine)),
        op_(std::move(op)),
        epilogue_(std::move(options.epilogue)),
        accumulate_(options.accumulate) {
    naming_errors(op_, [&] {
      for (const Op& step : epilogue_) check_can_be_epilogue(op_, step);
      require(!accumulate_ || !op_.schema().outputs.empty(), "it has no output to accumulate into");
      constants_ = take_snapshot(engine_, op_, options.constants);
    });
  }

  BoundOp bound() { return {engine_, op_, constants_, epilogue_, accumulate_, &recent_}; }

  std::shared_ptr<PlannedCall> plan(Specs inputs, Specs outputs, DeclinedList* declined) {
    return naming_errors(op_, [&] {
      auto call = std::make_shared<PlannedCall>();
      bound().resolve(checked_specs(inputs, false), checked_specs(outputs, false), *call);
      bound().plan(*call, declined);
      return call;
    });
  }

 private:
  Engine engine_;
  Op op_;
  std::vector<Op> epilogue_;
  bool accumulate_;
  std::shared_ptr<Constants> constants_;
  RecentPlans recent_;
};

}  // namespace detail

Primitive::Primitive(const Engine& engine, Op op, PrimitiveOptions options)
    : impl_(std::make_shared<detail::PrimitiveState>(engine, std::move(op), std::move(options))) {}

const Engine& Primitive::engine() const noexcept { return impl_->bound().engine; }
const Op& Primitive::op() const noexcept { return impl_->bound().op; }

void Primitive::run(const Stream& stream, TensorList inputs, TensorList outputs, const Tensor& scratch) const {
  detail::require(stream.engine() == engine(), "{}: the stream belongs to another engine than the primitive",
                  op().name());
  impl_->bound().apply(&stream, inputs, outputs, scratch, nullptr);
}

std::vector<Tensor> Primitive::operator()(TensorList inputs, TensorList outputs) const {
  const Stream* stream = detail::scoped_stream();
  std::vector<Tensor> results;
  impl_->bound().apply(stream && stream->engine() == engine() ? stream : nullptr, inputs, outputs, {}, &results);
  return results;
}

std::vector<TensorSpec> Primitive::output_specs(const std::vector<TensorSpec>& inputs) const {
  detail::PlannedCall call;
  detail::naming_errors(op(), [&] { impl_->bound().resolve(detail::checked_specs(inputs, true), {}, call); });
  return {call.outputs.begin(), call.outputs.end()};
}

Explanation Primitive::explain(const std::vector<TensorSpec>& inputs, const std::vector<TensorSpec>& outputs) const {
  Explanation explanation;
  const auto call = impl_->plan(inputs, outputs, &explanation.declined);
  explanation.outputs.assign(call->outputs.begin(), call->outputs.end());
  explanation.scratch_bytes = static_cast<std::size_t>(detail::caller_scratch_bytes(*call->plan));
  explanation.kernel = call->plan->kernel();
  return explanation;
}

void Primitive::prepare(const std::vector<TensorSpec>& inputs, const std::vector<TensorSpec>& outputs) const {
  const auto call = impl_->plan(inputs, outputs, nullptr);
  detail::naming_errors(op(), [&] { call->plan->prepare(); });
  impl_->bound().recent->remember(call);
}

std::string to_string(const Explanation& explanation) {
  std::string text = detail::formatted("kernel: {}\noutputs: {}\nscratch: {} bytes", explanation.kernel,
                                       detail::describe(explanation.outputs), explanation.scratch_bytes);
  for (const Explanation::Declined& entry : explanation.declined) {
    text += detail::formatted("\nnot {}: {}", entry.kernel, entry.reason);
  }
  return text;
}

}  // namespace ranvier
