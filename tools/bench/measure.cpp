#include "bench/measure.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <limits>
#include <set>
#include <span>
#include <thread>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "bench/calls.hpp"
#include "bench/timing.hpp"
#include "check/check.hpp"
#include "core/access.hpp"
#include "core/placement.hpp"
#include "cpu/runtime/machine.hpp"
#include "drivers/quantized.hpp"

namespace ranvier::tools {
namespace {

/// Longer than our workers spin.
constexpr std::chrono::microseconds pool_rest{1500};

/// Names each kernel once.
void join(std::string& kernels, const std::string& kernel) {
  if (("+" + kernels + "+").find("+" + kernel + "+") == std::string::npos) {
    kernels += (kernels.empty() ? "" : "+") + kernel;
  }
}

std::size_t bytes_of(const Tensor& tensor) {
  return static_cast<std::size_t>(tensor.element_count() * detail::bytes_of(tensor.dtype()));
}

/// The elements of a gapless tensor, as they lie in memory.
Tensor floats_of(const Tensor& tensor) {
  Tensor flat = tensor.as_strided(tensor.element_count(), 1);
  if (flat.dtype() == DType::f32) return flat;
  return Tensor::from_values(flat.to_vector(), flat.shape(), flat.engine());
}

/// All of a timing that does not need the calls to run.
Timing describe(const Calls& calls) {
  Timing timing;
  std::set<const void*> counted;
  for (const Call& call : calls.timed()) {
    const std::vector<TensorSpec> inputs = check::specs_of(call.inputs);
    const std::vector<TensorSpec> outputs = check::specs_of(call.outputs);
    // Unlike a run, which may find a plan that was kept, `explain` always makes one.
    timing.create_seconds += time_block([&] { call.primitive.explain(inputs, outputs); }, 0, 2e-4);
    const Op& op = call.primitive.op();
    const detail::Cost cost = detail::record_of(op).cost(op, check::specs_of(call.operands), outputs);
    timing.flops += cost.flops;
    timing.bytes += cost.bytes;
    for (const Tensor& operand : call.epilogue_operands) {
      if (operand.defined()) timing.bytes += static_cast<double>(bytes_of(operand));
    }
    // What an earlier call has touched does not count again, and neither does an element that is repeated.
    std::set<const void*> touched;
    for (const std::vector<Tensor>* group : {&call.operands, &call.outputs}) {
      for (const Tensor& tensor : *group) {
        if (!tensor.defined()) continue;
        const detail::Index count = tensor.element_count();
        const detail::Index distinct = counted.contains(detail::raw_data(tensor))
                                           ? 0
                                           : std::min(count, detail::offset_range(tensor.spec()).size());
        timing.bytes -= static_cast<double>((count - distinct) * detail::bytes_of(tensor.dtype()));
        touched.insert(detail::raw_data(tensor));
      }
    }
    counted.merge(touched);
    timing.scratch_bytes = std::max(timing.scratch_bytes, call.explanation.scratch_bytes);
  }
  return timing;
}

/// How many copies of the weights no cache holds.
std::size_t cold_copies(const Calls& calls) {
  constexpr double most_copies = 4096;
  const auto bytes = static_cast<double>(bytes_of(calls.tensors().at("weights")));
  detail::require(bytes * most_copies >= memory_working_set_bytes(),
                  "--cold-cache needs at least {:.0f} bytes of weights", memory_working_set_bytes() / most_copies);
  return static_cast<std::size_t>(std::ceil(memory_working_set_bytes() / bytes));
}

using PeerPlans = std::vector<std::unique_ptr<PeerPlan>>;

bool is_8_bit_product(const Job& job) { return is_quantized(job) && job.words.contains("weight-bits"); }

/// What an element of an 8-bit result may differ by. Two orders of scaling can round to neighbouring integers. And
/// without a dot product, oneDNN saturates pairs of full-range products, and halves the weights under a signed source.
double allowed_in_integers(const Job& job, const Engine& engine) {
  if (!is_8_bit_product(job)) {
    const bool rescales = has_scale_options(job) || (job.driver == "pool" && job.algorithm() != "max");
    return rescales && detail::bytes_of(job.types.destination) == 1 ? 1 : 0;
  }
  const bool loses_bits = job.words.at("weight-bits") == "8" || job.types.source() == DType::i8;
  if (loses_bits && !detail::cpu::machine_of(engine).dots.int8) return std::numeric_limits<double>::infinity();
  return detail::bytes_of(job.types.destination) == 1 ? 1 : 0;
}

/// The peer's side of a job: our inputs, and results of its own.
class Rival {
 public:
  Rival(Peer& peer, const Workload& workload, const Calls& calls, const Engine& engine) : calls_(calls) {
    const Job& job = workload.job();
    allowed_ = allowed_in_integers(job, engine);
    reads_results_ = std::ranges::count(job.post_ops, PostOp::Kind::sum, &PostOp::kind) != 0;
    PeerTensors tensors;
    for (const auto& [name, ours] : calls.tensors()) {
      const bool is_result = calls.results().contains(name);
      const Tensor& tensor = is_result ? results_[name] = Tensor::from_spec(ours.spec(), ours.engine()) : ours;
      tensors[name] = {const_cast<void*>(tensor.data<const void>()),
                       tensor.dtype(),
                       {tensor.shape().begin(), tensor.shape().end()},
                       {tensor.strides().begin(), tensor.strides().end()},
                       workload.tensor(name).any_layout,
                       is_result};
    }
    reset_results();
    plans = peer.plan(job, tensors);
  }

  /// Runs both sides once, and returns the largest relative difference. Throws if rounding does not explain it.
  double compare(PeerPlan& plan) {
    reset_results();
    calls_.run();
    calls_.finish();
    const std::vector<std::string> written = plan.run_and_store();
    detail::require(!written.empty(), "the peer's {} gives nothing to compare", plan.kernel());
    double worst = 0;
    for (const std::string& name : written) {
      const Difference difference = difference_between(calls_.tensors().at(name), results_.at(name));
      detail::require(difference.acceptable || (allowed_ > 0 && difference.largest <= allowed_),
                      "we and the peer's {} disagree on {}, with a relative L2 difference of {:.2g}", plan.kernel(),
                      name, difference.relative_error);
      worst = std::max(worst, difference.relative_error);
    }
    return worst;
  }

  /// The copies come from our engine, so that both sides have pages of one size.
  void rotate_weights(std::size_t copies, const Engine& engine) {
    for (const std::unique_ptr<PeerPlan>& plan : plans) {
      plan->rotate_weights(copies, [&](std::size_t bytes) {
        const auto size = static_cast<std::int64_t>(bytes);
        return copies_.emplace_back(Tensor::empty(size, DType::u8, Layout::contiguous, engine)).data();
      });
    }
  }

  PeerPlans plans;

 private:
  void reset_results() {
    for (const auto& [name, theirs] : results_) {
      if (theirs.element_count() == 0) continue;
      if (reads_results_) {
        std::memcpy(theirs.data(), calls_.tensors().at(name).data(), bytes_of(theirs));
      } else {
        std::memset(theirs.data(), 0xff, bytes_of(theirs));  // NaN in every floating type.
      }
    }
  }

  const Calls& calls_;
  bool reads_results_ = false;
  double allowed_ = 0;
  std::map<std::string, Tensor> results_;
  std::vector<Tensor> copies_;
};

/// Each round drops the plans that are clearly behind, so that little time goes on the hopeless ones.
std::unique_ptr<PeerPlan> fastest_of(PeerPlans plans) {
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

}  // namespace

Difference difference_between(const Tensor& ours, const Tensor& theirs) {
  if (ours.element_count() == 0) return {};
  const Tensor our_floats = floats_of(ours);
  const Tensor their_floats = floats_of(theirs);
  const std::span a(our_floats.data<const float>(), static_cast<std::size_t>(ours.element_count()));
  const std::span b(their_floats.data<const float>(), a.size());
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
  return {relative_error, relative_error <= tolerance && worst <= 10 * tolerance * typical, worst};
}

Result Bench::run(const Job& job) {
  Result result;
  try {
    job.check ? check(job, result) : detail::is_gpu(engine_) ? time_on_gpu(job, result) : time(job, result);
  } catch (const std::bad_alloc&) {
    result.failure = "its tensors do not fit in memory";
  } catch (const std::exception& error) {
    result.failure = error.what();
  }
  engine_.release_cached_memory();
  return result;
}

void Bench::check(const Job& job, Result& result) const {
  const Workload workload = workload_of(job);
  double worst = 0;
  for (const Step& step : workload.steps()) {
    if (step.phase != Phase::timed) continue;
    const check::Verdict verdict = check::check_case(step.call, engine_);
    join(result.kernel, verdict.kernel);
    detail::require(verdict.passed(), "{}", verdict.failure);
    worst = std::max(worst, verdict.relative_error);
  }
  if (peer_ != nullptr) {
    const Calls calls(workload, engine_);
    Rival rival(*peer_, workload, calls, engine_);
    for (const std::unique_ptr<PeerPlan>& plan : rival.plans) rival.compare(*plan);
    peer_->rest();
  }
  result.relative_error = worst;
}

void Bench::time(const Job& job, Result& result) {
  const Workload workload = workload_of(job);
  Calls calls(workload, engine_);
  if (job.cold_weights()) calls.rotate_weights(workload, cold_copies(calls));
  const Side ours{[&] { calls.run(); }, [] { std::this_thread::sleep_for(pool_rest); }};
  for (const Call& call : calls.timed()) join(result.kernel, call.explanation.kernel);
  Timing timing = describe(calls);
  if (peer_ != nullptr) peer_->rest();
  const double operations = timing.flops / (is_8_bit_product(job) ? ceilings_.byte_products_per_float() : 1);
  const double read_seconds = job.cold_weights() ? timing.bytes / ceilings_.memory_read_rate() : 0;
  const double least_seconds = job.cold_weights() ? std::max(read_seconds, operations / ceilings_.flops())
                                                  : ceilings_.least_seconds(operations, timing.bytes);

  if (copier_ != nullptr) {
    const Copier::Way copy = copier_->fastest(timing.bytes);
    const Comparison comparison = time_in_turns(ours, {copy.run, ours.rest}, job.budget_seconds);
    timing.seconds = comparison.seconds;
    result.peer = {copy.name, comparison.peer_seconds, 0, comparison.speedup};
  } else if (job.against_f32) {
    const Job wide_job = in_f32(job);
    const Workload wide_workload = workload_of(wide_job);
    Calls wide(wide_workload, engine_);
    if (job.cold_weights()) wide.rotate_weights(wide_workload, cold_copies(wide));
    const Comparison comparison = time_in_turns(ours, {[&] { wide.run(); }, ours.rest}, job.budget_seconds);
    timing.seconds = comparison.seconds;
    result.peer = {"", comparison.peer_seconds, 0, comparison.speedup};
    for (const Call& call : wide.timed()) join(result.peer->kernel, call.explanation.kernel);
  } else if (peer_ == nullptr) {
    timing.seconds = time_alone(ours.run, job.budget_seconds);
  } else {
    ours.rest();
    Rival rival(*peer_, workload, calls, engine_);
    if (job.cold_weights()) rival.rotate_weights(cold_copies(calls), engine_);
    const std::unique_ptr<PeerPlan> fastest = fastest_of(std::move(rival.plans));
    PeerPlan& plan = *fastest;
    result.relative_error = rival.compare(plan);
    const Comparison comparison =
        time_in_turns(ours, {[&] { plan.run(); }, [&] { peer_->rest(); }}, job.budget_seconds);
    timing.seconds = comparison.seconds;
    result.peer = {plan.kernel(), comparison.peer_seconds, time_block([&] { plan.create_again(); }, 0, 5e-3),
                   comparison.speedup};
  }
  timing.ceiling_share = least_seconds / timing.seconds;
  timing.read_share = read_seconds / timing.seconds;
  result.timing = timing;
}

// Calls are queued in groups, with one wait after each, which hides the time from queueing a call to its start.
void Bench::time_on_gpu(const Job& job, Result& result) {
  constexpr double group_seconds = 2e-3;
  constexpr double most_in_group = 64;
  const Stream stream = Stream::default_for(engine_);
  int group = 1;
  const auto side = [&](const std::function<void()>& run) {
    const auto run_group = [&, run] {
      for (int i = 0; i < group; ++i) run();
      stream.wait();
    };
    return Side{run_group, [] {}};
  };
  const auto ready = [&](const Workload& workload, std::string& kernels) {
    Calls calls(workload, engine_);
    if (job.cold_weights()) calls.rotate_weights(workload, cold_copies(calls));
    for (const Call& call : calls.timed()) join(kernels, call.explanation.kernel);
    return calls;
  };
  const Calls calls = ready(workload_of(job), result.kernel);
  Timing timing = describe(calls);
  const Side ours = side([&] { calls.run(); });
  group = static_cast<int>(std::clamp(group_seconds / time_block(ours.run, 0, 0), 1.0, most_in_group));

  const auto time_against = [&](const std::string& kernel, const std::function<void()>& run) {
    const Comparison comparison = time_in_turns(ours, side(run), job.budget_seconds);
    timing.seconds = comparison.seconds / group;
    result.peer = {kernel, comparison.peer_seconds / group, 0, comparison.speedup};
  };
  if (copier_ != nullptr) {
    const Copier::Way copy = copier_->fastest(timing.bytes);
    time_against(copy.name, copy.run);
  } else if (job.against_f32) {
    std::string kernels;
    const Job wide_job = in_f32(job);
    const Calls wide = ready(workload_of(wide_job), kernels);
    time_against(kernels, [&] { wide.run(); });
  } else {
    timing.seconds = time_alone(ours.run, job.budget_seconds) / group;
  }
  result.timing = timing;
}

}  // namespace ranvier::tools
