// Every op against its record: on its samples and on random problems, in every layout, on every instruction set.
//
//   RANVIER_TEST_SCALE=10   ten times as many random problems
//   RANVIER_TEST_SCALE=0    for sanitizers and emulators: none, and a large sample in only a few of its forms
//   RANVIER_TEST_SEED=7     other problems, layouts and data
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <tuple>

#include "base/element.hpp"
#include "check/check.hpp"
#include "conformance/gradients.hpp"
#include "conformance/variants.hpp"
#include "cpu/plans/planner.hpp"

namespace ranvier::conformance {
namespace {

using namespace detail;
using check::Case;
using check::Placement;
using check::Verdict;

constexpr int random_problems = 12;
constexpr int most_failures_shown = 5;
/// Gradient rules do not depend on size, and each slope costs three runs of the reference.
constexpr double most_flops_for_gradients = 2e5;
/// With a scale of 0, what passes this gets the widest instruction set, its two plain layouts and one other family.
constexpr double most_flops_for_every_form = 2e5;

double setting(const char* name, double otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stod(text) : otherwise;
}

double flops_of(const Case& problem) {
  return record_of(problem.op).cost(problem.op, check::input_specs(problem), check::output_specs(problem)).flops;
}

/// An engine for each of 1, 2, 3 and 8 threads, on one instruction set.
using Engines = std::vector<Engine>;

std::vector<Engines> engines_for(const OpRecord& record) {
  const bool has_kernels = std::ranges::count(cpu::planners(), record.schema.name, &cpu::Planner::op) > 0;
  std::vector<Engines> engines;
  for (const cpu::IsaLevel& level : cpu::available_levels()) {
    engines.emplace_back();
    for (const int threads : {1, 2, 3, 8}) {
      engines.back().push_back(Engine::cpu({.threads = threads,
                                            .max_isa = std::string(level.name),
                                            .strict = has_kernels,
                                            .log = [](LogLevel, std::string_view) {}}));
    }
  }
  return engines;
}

/// A level that only adds a dot product matters only to operands of that product's type.
bool matters_to(const Case& problem, const Engine& engine) {
  const cpu::DotProducts dots = cpu::machine_of(engine).dots;
  return !dots.int8 || std::ranges::any_of(problem.inputs, [&](const check::Operand& input) {
    return dots.bf16 ? input.spec.dtype == DType::bf16 : bits_of(input.spec.dtype) == 8;
  });
}

std::string command_for(const Case& problem, const Engine& engine) {
  return "RANVIER_MAX_ISA=" + std::string(engine.isa()) + " RANVIER_NUM_THREADS=" + std::to_string(engine.threads()) +
         " ranvier bench --mode=C --op '" + to_string(problem) + "'\n";
}

/// A kernel that touches a guard page ends the process, which should still say what it was running.
Verdict run(const check::Expectation& expectation, const Case& problem, const Engine& engine, Placement placement) {
  static std::string last_words;
  last_words = "Crashed in:\n  " + command_for(problem, engine);
  const auto previous = std::signal(SIGSEGV, [](int signal) {
    std::signal(signal, SIG_DFL);
    std::ignore = write(STDERR_FILENO, last_words.data(), last_words.size());
  });
  Verdict verdict = expectation.check(problem, engine, placement);
  std::signal(SIGSEGV, previous);
  return verdict;
}

class Conformance : public testing::TestWithParam<std::string_view> {
 public:
  std::vector<Sample> problems() {
    std::vector<Sample> samples = record.samples();
    const auto count = static_cast<int>(random_problems * setting("RANVIER_TEST_SCALE", 1));
    for (int i = 0; i < count; ++i) samples.push_back(record.random_sample(random));
    return samples;
  }

  /// Runs on one thread with each instruction set, and with one of them on more threads and at other alignments.
  void expect_conforms(const Case& problem, const check::Expectation& expectation, const std::vector<Engines>& all,
                       bool widest_alone) {
    std::vector<const Engines*> some;
    for (const Engines& engines : all) {
      if (matters_to(problem, engines[0])) some.push_back(&engines);
    }
    if (widest_alone) some = {some.back()};
    const Engines* repeated = some[static_cast<std::size_t>(random.integer(0, std::ssize(some) - 1))];
    for (const Engines* level : some) {
      const Engines& engines = *level;
      const Placement placement = random.chance(0.7) ? Placement::before_guard : Placement::after_guard;
      const Verdict alone = run(expectation, problem, engines[0], placement);
      if (!alone.passed()) return report(problem, engines[0], alone);
      if (level != repeated) continue;
      std::size_t next = 1;
      for (const Placement other : {Placement::unaligned, Placement::after_guard, Placement::before_guard}) {
        const Engine& engine = engines[next++];
        Verdict verdict = run(expectation, problem, engine, other);
        if (verdict.passed() && verdict.digest != alone.digest) verdict.failure = "the bits differ from one thread's";
        if (!verdict.passed()) return report(problem, engine, verdict);
      }
    }
  }

  void report(const Case& problem, const Engine& engine, const Verdict& verdict) {
    ++failures;
    ADD_FAILURE() << verdict.failure << " (" << verdict.kernel << ")\n  " << command_for(problem, engine);
  }

  const OpRecord& record = record_of(Op(GetParam()));
  Random random{static_cast<std::uint64_t>(setting("RANVIER_TEST_SEED", 0))};
  int failures = 0;
};

TEST_P(Conformance, KernelsMatchTheReference) {
  const std::vector<Engines> engines = engines_for(record);
  for (const Sample& sample : problems()) {
    SCOPED_TRACE(to_string(check::case_of(sample)));
    std::vector<Family> families = families_of(sample, random);
    const bool abridged = setting("RANVIER_TEST_SCALE", 1) == 0 && flops_of(families[0][0]) > most_flops_for_every_form;
    if (abridged) {
      const Family& other = families[static_cast<std::size_t>(random.integer(1, std::ssize(families) - 1))];
      families = {{families[0][0], families[0][1]}, {other.back()}};
    }
    for (const Family& family : families) {
      const check::Expectation expectation(family[0]);
      for (const Case& problem : family) {
        // By way of its text, so that what a failure prints is this very case.
        expect_conforms(check::parse_case(to_string(problem)), expectation, engines, abridged);
        if (failures >= most_failures_shown) return;
      }
    }
  }
}

TEST_P(Conformance, ShapeRuleAcceptsOpenDimensions) {
  for (const Sample& sample : problems()) {
    const Case problem = check::case_of(sample);
    SCOPED_TRACE(to_string(problem));
    const Primitive primitive(Engine(), problem.op);
    const std::vector<TensorSpec> closed = check::input_specs(problem);
    const std::vector<TensorSpec> expected = primitive.output_specs(closed);

    // Each axis of each input on its own, and then all together.
    std::vector<std::vector<TensorSpec>> trials;
    std::vector<TensorSpec> all_open = closed;
    for (std::size_t i = 0; i < closed.size(); ++i) {
      for (int axis = 0; axis < closed[i].rank(); ++axis) {
        for (TensorSpec* spec : {&trials.emplace_back(closed)[i], &all_open[i]}) {
          spec->shape[axis] = open_dim;
          spec->strides = {};
        }
      }
    }
    trials.push_back(all_open);

    for (const std::vector<TensorSpec>& inputs : trials) {
      std::vector<TensorSpec> outputs;
      ASSERT_NO_THROW(outputs = primitive.output_specs(inputs));
      ASSERT_EQ(outputs.size(), expected.size());
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        ASSERT_EQ(outputs[i].dtype, expected[i].dtype);
        ASSERT_TRUE(may_equal(outputs[i].shape, expected[i].shape)) << outputs[i].shape << " for " << expected[i].shape;
        ASSERT_TRUE(!has_open_dim(outputs[i].shape) || outputs[i].strides.empty());
      }
    }
  }
}

class Gradient : public Conformance {};

TEST_P(Gradient, MatchesFiniteDifferences) {
  int compared = 0;
  for (const Sample& sample : problems()) {
    const Case problem = check::case_of(sample);
    const std::vector<TensorSpec> outputs = check::output_specs(problem);
    if (!is_floating(outputs[0].dtype)) continue;
    if (flops_of(problem) > most_flops_for_gradients) continue;
    compared += expect_gradients_match(problem, random);
    if (HasFailure()) return;
  }
  EXPECT_GT(compared, 0);
}

std::vector<std::string_view> ops_with_gradients() {
  std::vector<std::string_view> names;
  for (const OpRecord& record : op_records()) {
    if (record.gradient) names.push_back(record.schema.name);
  }
  return names;
}

std::string name_of(const testing::TestParamInfo<std::string_view>& info) { return std::string(info.param); }

INSTANTIATE_TEST_SUITE_P(, Conformance, testing::ValuesIn(op_names().begin(), op_names().end()), name_of);
INSTANTIATE_TEST_SUITE_P(, Gradient, testing::ValuesIn(ops_with_gradients()), name_of);

}  // namespace
}  // namespace ranvier::conformance
