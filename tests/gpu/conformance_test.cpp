// Every op against its record, on a GPU engine. Compiling kernels takes most of the time.
//
//   RANVIER_TEST_SCALE=1   every sample in every layout, and three random problems; above 1, more of those, and
//   epilogues RANVIER_TEST_SCALE=0   the default: one sample, in one layout, of one op in eight RANVIER_TEST_SEED=7
//   other ops, problems, layouts and data
#include <climits>

#include "check/check.hpp"
#include "conformance/variants.hpp"
#include "gpu/coverage.hpp"
#include "gpu/support.hpp"

namespace ranvier::gpu_tests {
namespace {

using namespace detail;

constexpr int random_problems = 3;
constexpr int most_failures_shown = 3;
constexpr std::size_t quick_share = 8;

class GpuConformance : public GpuTest, public testing::WithParamInterface<std::string_view> {
 public:
  /// Where a vendor's library takes the case, our own kernel is checked too.
  void expect_conforms(const check::Case& problem, const check::Expectation& expectation) {
    static const Engine* const own = new Engine(new_engine({.libraries = false}));
    const auto placement = random.pick({check::Placement::before_guard, check::Placement::unaligned});
    const check::Verdict verdict = expect_conforms(problem, expectation, engine(), placement);
    const auto names = [&](std::string_view library) { return verdict.kernel.find(library) != std::string::npos; };
    if (names("clblast") || names("cudnn") || names("cublas")) expect_conforms(problem, expectation, *own, placement);
  }

  check::Verdict expect_conforms(const check::Case& problem, const check::Expectation& expectation, const Engine& on,
                                 check::Placement placement) {
    check::Verdict verdict = expectation.check(problem, on, placement);
    failures += verdict.passed() ? 0 : 1;
    EXPECT_TRUE(verdict.passed()) << verdict.failure << " (" << verdict.kernel
                                  << ")\n  ranvier bench --engine=" << on.kind() << " --mode=C --op '"
                                  << to_string(problem) << "'";
    return verdict;
  }

  const OpRecord& record = record_of(Op(GetParam()));
  const std::uint64_t seed = static_cast<std::uint64_t>(setting("RANVIER_TEST_SEED", 0));
  Random random{seed};
  int failures = 0;
};

TEST_P(GpuConformance, KernelsMatchTheReference) {
  const double scale = setting("RANVIER_TEST_SCALE", 0);
  std::vector<Sample> samples = covered_samples(record, static_cast<int>(random_problems * scale), random);
  ASSERT_FALSE(samples.empty());
  if (scale == 0) {
    if ((record.id + seed) % quick_share != 0) GTEST_SKIP() << "RANVIER_TEST_SCALE=1 runs it";
    const check::Case problem = check::case_of(samples[0]);
    return expect_conforms(problem, check::Expectation(problem));
  }
  // Each epilogue is a kernel of its own.
  int epilogues = scale > 1 ? INT_MAX : record.traits.fusion == Fusion::takes_epilogue || (record.id + seed) % 4 == 0;
  for (const Sample& sample : samples) {
    for (const conformance::Family& family : conformance::families_of(sample, random)) {
      if (!is_covered(family[0])) continue;
      if ((!family[0].epilogue.empty() || family[0].accumulate) && epilogues-- <= 0) continue;
      const check::Expectation expectation(family[0]);
      for (const check::Case& problem : family) {
        expect_conforms(check::parse_case(to_string(problem)), expectation);
        if (failures >= most_failures_shown) return;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, GpuConformance, testing::ValuesIn(covered_ops()),
                         [](const auto& test) { return std::string(test.param); });

}  // namespace
}  // namespace ranvier::gpu_tests
