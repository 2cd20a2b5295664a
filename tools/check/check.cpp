#include "check/check.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/element.hpp"
#include "base/format.hpp"
#include "check/runs.hpp"
#include "core/access.hpp"
#include "core/reference.hpp"

namespace ranvier::check {

using namespace detail;

namespace {

constexpr double relative_error_limit = 1e-5;
/// Where an op's terms cancel, the L2 error is held to this share of the elements' bounds, which is two roundings.
constexpr double typical_share_of_bound = 1.0 / 16;

std::uint64_t digest_of(TensorList tensors) {
  std::uint64_t digest = 0;
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined()) continue;
    const auto* first = static_cast<const std::byte*>(tensor.data<const void>());
    for_each_run(tensor.spec(), [&](Index offset, Index bytes) {
      in_words(bytes, [&](Index at, auto word) {
        std::memcpy(&word, first + offset + at, sizeof word);
        digest = (digest ^ (digest >> 29) ^ word) * 0x9E37'79B9'7F4A'7C15 + 1;
      });
    });
  }
  return digest;
}

/// A handful of sums can all cancel by chance, and then their relative error says nothing about the kernel.
bool has_many_values(const Array& array) {
  constexpr std::size_t many = 16;
  std::vector<double> seen;
  for (const double value : array.values) {
    if (std::ranges::find(seen, value) == seen.end()) seen.push_back(value);
    if (seen.size() == many) return true;
  }
  return false;
}

double error_of(double found, double exact, DType dtype) {
  if (found == exact || (std::isnan(found) && std::isnan(exact))) return 0;
  if (std::isinf(found)) {
    double stored = 0;
    store_element(&stored, dtype, 0, exact);
    if (load_element(&stored, dtype, 0) == found) return 0;
  }
  const double error = std::abs(found - exact);
  return std::isnan(error) ? std::numeric_limits<double>::infinity() : error;
}

/// Adds one tensor's errors to the verdict.
void compare(const Tensor& tensor, const Answer& answer, Verdict& verdict) {
  const Array& exact = answer.exact;
  if (!exact.defined()) return;
  if (tensor.dtype() != exact.dtype || tensor.shape() != exact.shape) {
    verdict.failure = detail::formatted("{} is {}, not {}{}", answer.name, tensor.spec(), exact.dtype, exact.shape);
    return;
  }
  const bool winograd = verdict.kernel.find("winograd") != std::string::npos && !answer.allowed_for_winograd.empty();
  const std::vector<double>& allowed = winograd ? answer.allowed_for_winograd : answer.allowed;
  const Array found = to_array(tensor);

  std::size_t wrong = 0;
  std::size_t first_wrong = 0;
  double error_squares = 0;
  double exact_squares = 0;
  double allowed_squares = 0;
  for (std::size_t i = 0; i < allowed.size(); ++i) {
    const double error = error_of(found.values[i], exact.values[i], exact.dtype);
    const bool within_bound = error == 0 || (error <= allowed[i] && std::isfinite(error));
    if (!within_bound && wrong++ == 0) first_wrong = i;
    if (error > 0) verdict.worst_share = std::max(verdict.worst_share, error / allowed[i]);
    if (!std::isfinite(exact.values[i])) continue;
    // Rounding to a denormal of f16 costs half a step, however small the value.
    const bool denormal = exact.dtype == DType::f16 && std::abs(exact.values[i]) < 0x1p-14;
    if (!denormal || error > 0x1p-25) error_squares += error * error;
    exact_squares += exact.values[i] * exact.values[i];
    allowed_squares += allowed[i] * allowed[i];
  }
  const double relative_error = error_squares == 0 ? 0 : std::sqrt(error_squares / exact_squares);
  verdict.relative_error = std::max(verdict.relative_error, relative_error);
  if (!verdict.passed()) return;

  double limit = relative_error_limit + storage_rounding(exact.dtype);
  if (answer.may_cancel) limit = std::max(limit, typical_share_of_bound * std::sqrt(allowed_squares / exact_squares));
  if (wrong > 0) {
    verdict.failure =
        detail::formatted("{}{} is {:.9g}, not {:.9g} to within {:.2g}; {} of {} elements are wrong", answer.name,
                          unravel(static_cast<Index>(first_wrong), exact.shape), found.values[first_wrong],
                          exact.values[first_wrong], allowed[first_wrong], wrong, allowed.size());
  } else if (relative_error > limit && has_many_values(exact)) {
    verdict.failure =
        detail::formatted("{} has a relative L2 error of {:.2g}, above {:.2g}", answer.name, relative_error, limit);
  }
}

/// The tensors that a run may not change.
std::vector<Tensor> read_only_tensors(const Case& problem, const Instance& instance) {
  std::vector<Tensor> tensors;
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    const bool mutated = record_of(problem.op).input_at(i, instance.operands.size()).mutated;
    if (!mutated && !problem.inputs[i].is_output) tensors.push_back(instance.operands[i]);
  }
  for (std::size_t i = 0; i < problem.epilogue.size(); ++i) {
    if (!problem.epilogue[i].operand.is_output) tensors.push_back(instance.epilogue_operands[i]);
  }
  return tensors;
}

/// The kind of tensor beside whose elements the run wrote, if any.
const char* find_stray_write(const Instance& instance, Placement placement) {
  const auto untouched = [&](const Tensor& tensor) { return surroundings_untouched(tensor, placement); };
  if (!std::ranges::all_of(instance.outputs, untouched)) return "an output";
  if (!std::ranges::all_of(instance.inputs, untouched)) return "an input";
  return untouched(instance.scratch) ? nullptr : "the scratch";
}

std::vector<Tensor> results_of(const Answers& answers, TensorList operands, TensorList outputs) {
  std::vector<Tensor> results(outputs.begin(), outputs.end());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (answers.inputs[i].exact.defined()) results.push_back(operands[i]);
  }
  return results;
}

}  // namespace

Expectation::Expectation(const Case& problem) : data_(problem), answers_(problem, data_) {}

Verdict Expectation::judge(TensorList operands, TensorList outputs, std::string_view kernel) const {
  require(operands.size() <= answers_.inputs.size() && outputs.size() == answers_.outputs.size(),
          "expected {} inputs and {} outputs to judge, but found {} and {}", answers_.inputs.size(),
          answers_.outputs.size(), operands.size(), outputs.size());
  Verdict verdict{.kernel = std::string(kernel), .digest = digest_of(results_of(answers_, operands, outputs))};
  for (std::size_t i = 0; i < outputs.size(); ++i) compare(outputs[i], answers_.outputs[i], verdict);
  for (std::size_t i = 0; i < answers_.inputs.size(); ++i) {
    compare(i < operands.size() ? operands[i] : Tensor(), answers_.inputs[i], verdict);
  }
  return verdict;
}

Verdict Expectation::check(const Case& problem, const Engine& engine, Placement placement) const {
  try {
    const Instance instance(problem, data_, engine, placement);
    // The primitive has its own snapshot of the constants, and must not look at ours again.
    for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
      if (problem.inputs[i].constant && instance.operands[i].defined()) poison(instance.operands[i]);
    }
    const std::vector<Tensor> read_only = read_only_tensors(problem, instance);
    const std::uint64_t read_only_digest = digest_of(read_only);
    instance.run_and_fetch();
    Verdict verdict = judge(instance.operands, instance.outputs, instance.explanation.kernel);
    if (!verdict.passed()) return verdict;

    instance.reset(data_);
    instance.run_and_fetch();
    if (digest_of(results_of(answers_, instance.operands, instance.outputs)) != verdict.digest) {
      verdict.failure = "a second run gave different bits";
    } else if (digest_of(read_only) != read_only_digest) {
      verdict.failure = "an input was changed";
    } else if (const char* tensor = find_stray_write(instance, placement)) {
      verdict.failure = detail::formatted("memory between or beside the elements of {} was written", tensor);
    }
    return verdict;
  } catch (const Error& error) {
    return {.failure = error.what()};
  }
}

Verdict check_case(const Case& problem, const Engine& engine) {
  const Expectation expectation(problem);
  Verdict first = expectation.check(problem, engine, Placement::before_guard);
  if (!first.passed()) return first;
  for (const Placement placement : {Placement::after_guard, Placement::unaligned}) {
    Verdict verdict = expectation.check(problem, engine, placement);
    if (verdict.passed() && verdict.digest != first.digest) verdict.failure = "the bits depend on alignment";
    if (!verdict.passed()) return verdict;
  }
  return first;
}

}  // namespace ranvier::check
