// Small problems for Oclgrind, which reports races and stray accesses. tests/gpu/under-oclgrind runs them there.
//
//   RANVIER_TEST_SCALE=1   every op, and not only a few whose kernels share local memory
#include <algorithm>

#include "check/check.hpp"
#include "gpu/coverage.hpp"
#include "gpu/support.hpp"

namespace ranvier::gpu_tests {
namespace {

/// The cheapest sample that gives a work-group something to share, or else the dearest.
check::Case smallest_case(const detail::OpRecord& record) {
  constexpr double least_work = 2000;
  detail::Random random(0);
  std::vector<std::pair<double, check::Case>> cases;
  for (const detail::Sample& sample : covered_samples(record, 0, random)) {
    check::Case problem = check::case_of(sample);
    const detail::Cost cost = record.cost(problem.op, check::input_specs(problem), check::output_specs(problem));
    cases.emplace_back(cost.flops + cost.bytes, std::move(problem));
  }
  std::ranges::stable_sort(cases, {}, [](const auto& entry) { return entry.first; });
  const auto found = std::ranges::find_if(cases, [](const auto& entry) { return entry.first >= least_work; });
  return (found == cases.end() ? cases.back() : *found).second;
}

TEST(Oclgrind, SmallProblemsMatchTheReference) {
  if (setting("RANVIER_TEST_OCLGRIND", 0) == 0) GTEST_SKIP() << "tests/gpu/under-oclgrind runs it";
  const Engine engine = Engine::opencl({.libraries = false, .cache_folder = ""});
  ASSERT_NE(engine.isa().find("Oclgrind"), std::string_view::npos) << engine.isa();
  const std::vector<std::string_view> few{"conv", "layer_norm", "matmul", "softmax", "sum", "top_k"};
  for (const std::string_view name : setting("RANVIER_TEST_SCALE", 0) > 0 ? covered_ops() : few) {
    const check::Case problem = smallest_case(detail::record_of(Op(name)));
    const check::Verdict verdict = check::Expectation(problem).check(problem, engine, check::Placement::engine);
    EXPECT_TRUE(verdict.passed()) << verdict.failure << ": " << to_string(problem);
  }
}

}  // namespace
}  // namespace ranvier::gpu_tests
