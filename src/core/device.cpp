#include "core/device.hpp"

#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "base/lasting.hpp"
#include "base/text.hpp"
#include "base/version.hpp"
#include "core/constants.hpp"
#include "core/reference.hpp"
#include "core/unfused.hpp"

namespace ranvier {
namespace detail {
namespace {

class NoWork final : public Plan {
 public:
  void run(const Arguments& /*arguments*/) const override {}
  std::string kernel() const override { return "none"; }
};

bool writes_nothing(const Problem& problem) {
  const auto has_elements = [](const TensorSpec& spec) { return spec.defined() && element_count(spec.shape) > 0; };
  if (std::ranges::any_of(problem.outputs, has_elements)) return false;
  const OpRecord& record = record_of(problem.op);
  const Specs inputs = problem.own_inputs();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (record.input_at(i, inputs.size()).mutated && has_elements(inputs[i])) return false;
  }
  return true;
}

/// No machine could hold or finish a larger call, and these leave a planner's arithmetic room inside 64 bits.
void require_plannable(const Problem& problem) {
  constexpr double most_elements = 0x1p44;
  constexpr double most_flops = 0x1p56;
  for (const Specs specs : {problem.inputs, problem.outputs}) {
    for (const TensorSpec& spec : specs) {
      double count = 1;
      double span = 0;
      for (int axis = 0; axis < spec.strides.size(); ++axis) {
        const auto size = static_cast<double>(std::max<Index>(spec.shape[axis], 1));
        count *= size;
        span = std::max(span, size * std::abs(static_cast<double>(spec.strides[axis])));
      }
      require(std::max(count, span) <= most_elements,
              "{} with strides {} is too large: its elements, and each size times its stride, may number 2^44",
              spec.shape, spec.strides);
    }
  }
  const auto& flops = record_of(problem.op).flops;
  const double work = flops ? flops(problem.op, problem.own_inputs(), problem.outputs) : 0;
  require(work <= most_flops, "the call is too large: it takes {:.3g} operations, and the most is 2^56", work);
}

std::unique_ptr<Plan> keeping_sources(const Problem& problem, std::unique_ptr<Plan> plan) {
  for (std::size_t i = 0; problem.constants && i < problem.constants->tensors().size(); ++i) {
    if (problem.constants->has(i) && !plan->needs_only_packed(i)) problem.constants->keep(i);
  }
  return plan;
}

}  // namespace

Device::Device(const EngineOptions& options, Accelerator* accelerator)
    : accelerator_(accelerator),
      memory_(options.allocator, options.memory_limit),
      strict_(options.strict.value_or(false)),
      verbose_(options.verbose.value_or(false)),
      log_(options.log),
      warned_(op_records().size()) {}

std::unique_ptr<Plan> Device::plan(const Problem& problem, DeclinedList* declined) {
  if (writes_nothing(problem)) return std::make_unique<NoWork>();
  require_plannable(problem);
  const bool alone = problem.epilogue.empty() && !problem.accumulate;
  if (alone || record_of(problem.op).traits.fusion != Fusion::none) {
    if (std::unique_ptr<Plan> plan = plan_kernel(problem, declined)) return keeping_sources(problem, std::move(plan));
  }
  if (alone) return keeping_sources(problem, fall_back(problem, declined != nullptr));
  return plan_unfused(*this, problem, declined);
}

std::unique_ptr<Plan> Device::fall_back(const Problem& problem, bool explaining) {
  // An explanation is how a user finds out why, so it neither fails nor warns.
  if (accelerator_ || (!explaining && (strict_ || !warned_[record_of(problem.op).id].exchange(true)))) {
    DeclinedList declined;
    plan_kernel(problem, &declined);
    std::string text = formatted("the {} engine has no kernel for {}", kind(), describe(problem.inputs));
    for (const Explanation::Declined& entry : declined) text += formatted("; {}: {}", entry.kernel, entry.reason);
    if (accelerator_) fail(ErrorCode::unsupported, "{}", text);
    if (strict_) fail(ErrorCode::unsupported, "{}, and a strict engine never uses the slow reference", text);
    log(LogLevel::warning, formatted("{}: {}, so it uses the slow reference", problem.op.name(), text));
  }
  return plan_reference(problem);
}

const Engine& default_engine() {
  return lasting_value([] { return Engine::cpu(); });
}

}  // namespace detail

Engine Engine::of_kind(std::string_view kind) {
  if (kind == "opencl") return opencl();
  if (kind == "cuda") return cuda();
  detail::require(kind == "cpu", "engine: there is no kind '{}'; there are cpu, opencl and cuda",
                  detail::plain_text(kind));
  return cpu();
}

std::string_view Engine::kind() const noexcept { return impl_->kind(); }
std::string_view Engine::isa() const noexcept { return impl_->isa(); }
int Engine::threads() const noexcept { return impl_->threads(); }
MemoryUsage Engine::memory_usage() const { return impl_->memory().usage(); }
void Engine::release_cached_memory() const { impl_->memory().release_cached(); }

std::string_view version() noexcept { return detail::version_text; }

}  // namespace ranvier
