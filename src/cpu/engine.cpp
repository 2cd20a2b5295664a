// The CPU engine: a machine, and each op's planners.
#include "base/platform.hpp"
#include "base/settings.hpp"
#include "core/device.hpp"
#include "cpu/plans/conv/separable.hpp"

namespace ranvier {
namespace detail::cpu {
namespace {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const EngineOptions& options)
      : Device(options),
        level_(choose_level(options.max_isa)),
        machine_{level_.isa, level_.dots, cache_bytes(1), cache_bytes(2), {options.threads, options.executor}},
        planners_by_op_(op_records().size()) {
    for (const Planner& planner : planners()) planners_by_op_[record_of(Op(planner.op)).id].push_back(planner);
  }

  std::string_view kind() const noexcept override { return "cpu"; }
  std::string_view isa() const noexcept override { return level_.name; }
  int threads() const noexcept override { return machine_.threads(); }
  const Machine& machine() const { return machine_; }

  std::unique_ptr<Plan> plan_chain(std::span<const Problem> problems) override {
    return plan_separable_conv(problems, machine_);
  }

 private:
  std::unique_ptr<Plan> plan_kernel(const Problem& problem, DeclinedList* declined) const override {
    for (const Planner& planner : planners_by_op_[record_of(problem.op).id]) {
      Planned planned = planner.plan(problem, machine_);
      if (planned.plan) return std::move(planned.plan);
      if (declined) declined->push_back({std::string(planner.kernel), planned.reason});
    }
    return nullptr;
  }

  IsaLevel level_;
  Machine machine_;
  std::vector<std::vector<Planner>> planners_by_op_;
};

}  // namespace

const Machine& machine_of(const Engine& engine) { return dynamic_cast<const CpuDevice&>(device_of(engine)).machine(); }

}  // namespace detail::cpu

Engine Engine::cpu(EngineOptions options) {
  return Engine(std::make_shared<detail::cpu::CpuDevice>(detail::resolve_options(std::move(options))));
}

}  // namespace ranvier
