#include "bench/measure.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <limits>
#include <thread>

#include "base/format.hpp"
#include "bench/timing.hpp"
#include "bench/workload.hpp"
#include "check/check.hpp"
#include "core/access.hpp"

namespace ranvier::tools {
namespace {

using check::Instance;

/// Longer than our workers spin.
constexpr std::chrono::microseconds pool_rest{1500};

using Tensors = std::map<Role, Tensor>;

void join(std::string& kernels, const std::string& kernel) { kernels += (kernels.empty() ? "" : "+") + kernel; }

std::size_t bytes_of(const Tensor& tensor) {
  return static_cast<std::size_t>(tensor.element_count() * detail::bytes_of(tensor.dtype()));
}

/// A job's calls, with their tensors, ready to run.
struct Calls {
  Calls(const Job& job, const Engine& engine) {
    for (const Step& step : steps_of(job)) {
      Instance& instance = instances.emplace_back(step.call, engine);
      // A later step reads the very tensor that the first did, as in a real backward pass.
      if (instances.size() > 1) instance.inputs[0] = inputs.at(step.inputs[0].role);
      name(step.inputs, instance.operands, inputs);
      name(step.outputs, instance.outputs, outputs);
      for (std::size_t i = 0; i < step.call.epilogue.size(); ++i) {
        const Tensor& operand = instance.epilogue_operands[i];
        if (!operand.defined()) continue;
        epilogue_bytes += static_cast<double>(bytes_of(operand));
        if (!step.call.epilogue[i].operand.is_output) inputs.emplace(post_op_role(i), operand);
      }
    }
  }

  static void name(const std::vector<Binding>& bindings, const std::vector<Tensor>& tensors, Tensors& named) {
    for (std::size_t i = 0; i < bindings.size(); ++i) {
      if (tensors[i].defined())
        named.emplace(bindings[i].role, bindings[i].transposed ? tensors[i].transpose() : tensors[i]);
    }
  }

  void run() const {
    for (const Instance& instance : instances) instance.run();
  }

  std::vector<Instance> instances;
  Tensors inputs;
  Tensors outputs;
  double epilogue_bytes = 0;
};

/// All of a timing that does not need the calls to run.
Timing describe(const Calls& calls) {
  Timing timing{.bytes = calls.epilogue_bytes};
  for (const Instance& instance : calls.instances) {
    const std::vector<TensorSpec> inputs = check::specs_of(instance.inputs);
    const std::vector<TensorSpec> outputs = check::specs_of(instance.outputs);
    // Unlike a run, which may find a plan that was kept, `explain` always makes one.
    timing.create_seconds += time_block([&] { instance.primitive.explain(inputs, outputs); }, 0, 2e-4);
    const Op& op = instance.primitive.op();
    const detail::Cost cost = detail::record_of(op).cost(op, check::specs_of(instance.operands), outputs);
    timing.flops += cost.flops;
    // A later step reads nothing that the first has not.
    const bool is_first = &instance == calls.instances.data();
    timing.bytes += is_first ? cost.bytes : static_cast<double>(bytes_of(instance.outputs[0]));
    timing.scratch_bytes = std::max(timing.scratch_bytes, instance.explanation.scratch_bytes);
  }
  return timing;
}

bool allows_any_layout(const Job& job, Role role) {
  if (role == Role::weights || role == Role::bias) return has_constant_weights(job);
  if (job.driver == Driver::pool) return job.tags.source == "any" && job.tags.destination == "any";
  if (role == Role::source || role == Role::grad_source) return job.tags.source == "any";
  return (role == Role::destination || role == Role::grad_destination) && job.tags.destination == "any";
}

/// The peer's side of a job: our inputs, outputs of its own, and the fastest of its plans.
class Rival {
 public:
  Rival(Peer& peer, const Job& job, const Calls& calls) : calls_(calls) {
    reads_output_ = std::ranges::count(job.post_ops, Algorithm::sum, &PostOp::algorithm) != 0;
    for (const auto& [role, ours] : calls.outputs)
      outputs_.emplace(role, Tensor::from_spec(ours.spec(), ours.engine()));
    for (const Tensors* group : {&calls.inputs, &std::as_const(outputs_)}) {
      for (const auto& [role, tensor] : *group) {
        tensors_[role] = {const_cast<void*>(tensor.data<const void>()),
                          tensor.dtype(),
                          {tensor.shape().begin(), tensor.shape().end()},
                          {tensor.strides().begin(), tensor.strides().end()},
                          allows_any_layout(job, role)};
      }
    }
    reset_outputs();
    plan_ = fastest_of(peer.plan(job, tensors_));
  }

  PeerPlan& plan() const { return *plan_; }

  /// Runs both sides once, before ours has run at all.
  Difference compare() {
    reset_outputs();
    calls_.run();
    Difference worst;
    for (const Role role : plan_->run_and_store()) {
      const Difference difference = difference_between(calls_.outputs.at(role), outputs_.at(role));
      if (!difference.acceptable) return difference;
      worst.relative_error = std::max(worst.relative_error, difference.relative_error);
    }
    return worst;
  }

 private:
  void reset_outputs() {
    for (const auto& [role, theirs] : outputs_) {
      if (theirs.element_count() == 0) continue;
      if (reads_output_) {
        std::memcpy(theirs.data(), calls_.outputs.at(role).data(), bytes_of(theirs));
      } else {
        std::memset(theirs.data(), 0xff, bytes_of(theirs));  // NaN in every floating type.
      }
    }
  }

  /// Each round drops the plans that are clearly behind, so that little time goes on the hopeless ones.
  static std::unique_ptr<PeerPlan> fastest_of(std::vector<std::unique_ptr<PeerPlan>> plans) {
    std::vector<double> best(plans.size(), std::numeric_limits<double>::infinity());
    for (const double margin : {2.0, 1.3, 1.0}) {
      if (std::count(plans.begin(), plans.end(), nullptr) + 1 == std::ssize(plans)) break;
      for (std::size_t i = 0; i < plans.size(); ++i) {
        if (plans[i]) best[i] = std::min(best[i], time_block([&] { plans[i]->run(); }, 1e-3, 3e-3));
      }
      const double limit = margin * std::ranges::min(best);
      for (std::size_t i = 0; i < plans.size(); ++i) {
        if (best[i] > limit) plans[i].reset();
      }
    }
    std::erase(plans, nullptr);
    return std::move(plans.front());
  }

  const Calls& calls_;
  bool reads_output_ = false;
  Tensors outputs_;
  PeerTensors tensors_;
  std::unique_ptr<PeerPlan> plan_;
};

}  // namespace

Difference difference_between(const Tensor& ours, const Tensor& theirs) {
  if (ours.element_count() == 0) return {};
  const std::vector<float> a = ours.as_strided(ours.element_count(), 1).to_vector();
  const std::vector<float> b = theirs.as_strided(theirs.element_count(), 1).to_vector();
  double squared_error = 0;
  double squared_size = 0;
  double worst = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double error = std::abs(double{a[i]} - b[i]);
    squared_error += error * error;
    squared_size += double{b[i]} * b[i];
    worst = std::max(worst, error);
  }
  if (squared_error == 0) return {};

  // Wider than a check's, as neither side is exact. An element is judged by the size of a typical one.
  const double tolerance = ours.dtype() == DType::bf16 ? 1e-2 : ours.dtype() == DType::f16 ? 2e-3 : 1e-4;
  const double relative_error = std::sqrt(squared_error / squared_size);
  const double typical = std::sqrt(squared_size / static_cast<double>(b.size()));
  return {relative_error, relative_error <= tolerance && worst <= 10 * tolerance * typical};
}

Result Bench::run(const Job& job) {
  Result result;
  try {
    result = job.check ? check(job) : time(job);
  } catch (const std::bad_alloc&) {
    result.failure = "its tensors do not fit in memory";
  } catch (const std::exception& error) {
    result.failure = error.what();
  }
  engine_.release_cached_memory();
  return result;
}

Result Bench::check(const Job& job) const {
  Result result{.relative_error = 0};
  for (const Step& step : steps_of(job)) {
    const check::Verdict verdict = check::check_case(step.call, engine_);
    join(result.kernel, verdict.kernel);
    result.relative_error = std::max(*result.relative_error, verdict.relative_error);
    if (!verdict.passed()) return {verdict.failure, result.kernel};
  }
  return result;
}

Result Bench::time(const Job& job) {
  const Calls calls(job, engine_);
  const Side ours{[&] { calls.run(); }, [] { std::this_thread::sleep_for(pool_rest); }};
  Result result;
  for (const Instance& instance : calls.instances) join(result.kernel, instance.explanation.kernel);
  Timing timing = describe(calls);
  if (peer_ != nullptr) peer_->rest();
  const double least_seconds = ceilings_.least_seconds(timing.flops, timing.bytes);

  if (peer_ == nullptr) {
    timing.seconds = time_alone(ours.run, job.budget_seconds);
  } else {
    ours.rest();
    Rival rival(*peer_, job, calls);
    PeerPlan& plan = rival.plan();
    const Difference difference = rival.compare();
    result.relative_error = difference.relative_error;
    if (!difference.acceptable) {
      result.failure = detail::format("{} and the peer's {} disagree, with a relative L2 difference of {:.2g}",
                                      result.kernel, plan.kernel(), difference.relative_error);
      return result;
    }
    const Comparison comparison =
        time_in_turns(ours, {[&] { plan.run(); }, [&] { peer_->rest(); }}, job.budget_seconds);
    timing.seconds = comparison.seconds;
    result.peer = {plan.kernel(), comparison.peer_seconds, time_block([&] { plan.create_again(); }, 0, 5e-3),
                   comparison.speedup};
  }
  timing.ceiling_share = least_seconds / timing.seconds;
  result.timing = timing;
  return result;
}

}  // namespace ranvier::tools
