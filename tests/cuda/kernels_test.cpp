// Our kernels, compiled as CUDA. An entry that has compiled leaves ptxas's report in the build folder, and is not
// compiled again until its source changes.
//
//   RANVIER_TEST_SCALE=0   the default: one entry of each kernel function, and of generated code one for each op
//   RANVIER_TEST_SCALE=1   every entry
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <set>

#include "base/format.hpp"
#include "conformance/variants.hpp"
#include "cuda/planning.hpp"
#include "gpu/coverage.hpp"
#include "gpu/cuda/compiler.hpp"
#include "gpu/runtime/kernel_files.hpp"

namespace ranvier::cuda_tests {
namespace {

using namespace detail;

constexpr int cuda_13 = 13000;

struct Entry {
  std::string function;
  std::string text;
  /// The first that launches it.
  std::string problem;
};

/// The last statement of an entry calls it.
std::string function_of(const std::string& entry) {
  const std::size_t begin = entry.rfind("\n  ") + 3;
  return entry.substr(begin, entry.find('(', begin) - begin);
}

/// Several files may include one function, each with its own definitions.
std::string file_of(const std::string& entry) {
  const std::size_t end = entry.rfind(".cl\"");
  const std::size_t begin = entry.rfind('"', end) + 1;
  return entry.substr(begin, end - begin);
}

bool has_generated_code(const std::string& entry) {
  return entry.find(".cl\"\n\ntypedef struct { long at[") == std::string::npos;
}

struct Survey {
  /// By their texts, or by what they stand for.
  std::map<std::string, Entry> entries;
  std::vector<std::string> unplanned;

  Survey() {
    Random random{0};
    for (const std::string_view name : gpu_tests::covered_ops()) {
      for (const Sample& sample : gpu_tests::covered_samples(record_of(Op(name)), 0, random)) {
        for (const conformance::Family& family : conformance::families_of(sample, random)) {
          // After the first two, a family has odd strides.
          for (std::size_t i = 0; i < (everything_ ? family.size() : 2); ++i) add(family[i]);
        }
      }
    }
  }

 private:
  void add(const check::Case& problem) {
    if (!gpu_tests::is_covered(problem)) return;
    // The core parts such a problem into the op alone and element-wise ops.
    if ((!problem.epilogue.empty() || problem.accumulate) && check::output_specs(problem).size() > 1) return;
    const std::optional<gpu::Recipe> recipe = recipe_for(problem, target_);
    if (!recipe) return unplanned.push_back(to_string(problem));
    for (const gpu::Step& step : recipe->steps()) {
      const std::string function = function_of(step.entry);
      const bool of_its_own = has_generated_code(step.entry) && recipe->steps().size() == 1;
      const std::string key = everything_  ? step.entry
                              : of_its_own ? formatted("{} for {}", function, problem.op.name())
                                           : formatted("{} in {}", function, file_of(step.entry));
      if (!entries.contains(key)) entries[key] = {function, step.entry, to_string(problem)};
    }
  }

  const bool everything_ = test_scale() > 0;
  const gpu::Target target_ = cuda_target();
};

const Survey& survey() {
  static const Survey* const all = new Survey;
  return *all;
}

TEST(CudaKernels, EveryCoveredProblemHasARecipe) {
  const std::vector<std::string>& unplanned = survey().unplanned;
  EXPECT_TRUE(unplanned.empty()) << unplanned.size() << " have none, such as " << unplanned[0];
}

TEST(CudaKernels, EveryFileIsReached) {
  std::set<std::string_view> unreached;
  for (const gpu::KernelFile& file : gpu::kernel_files()) unreached.insert(file.name);
  for (const auto& [key, entry] : survey().entries) {
    const std::string source = gpu::with_includes(entry.text);
    std::erase_if(unreached, [&](std::string_view name) {
      return source.find(formatted("#line 1 \"{}\"", name)) != std::string::npos;
    });
  }
  EXPECT_EQ(unreached, std::set<std::string_view>());
}

class CudaKernelsFor : public testing::TestWithParam<int> {};

TEST_P(CudaKernelsFor, AllCompile) {
  std::optional<gpu::cuda::Compiler> compiler;
  try {
    compiler.emplace(GetParam(), cuda_13);
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  const std::filesystem::path folder = RANVIER_COMPILED_FOLDER;
  std::filesystem::create_directories(folder);
  ASSERT_FALSE(survey().entries.empty());
  for (const auto& [key, entry] : survey().entries) {
    const std::string source = gpu::with_includes(entry.text);
    const std::size_t digest = std::hash<std::string>()(compiler->description() + source);
    const std::filesystem::path record = folder / formatted("{}.sm_{}.{:016x}", entry.function, GetParam(), digest);
    if (std::filesystem::exists(record)) continue;
    try {
      std::string report;
      ASSERT_TRUE(compiler->compile(source, &report).starts_with("\177ELF"));
      std::ofstream(record) << entry.problem << '\n' << report;
    } catch (const Error& error) {
      ADD_FAILURE() << entry.function << ", for " << entry.problem << ": " << error.what();
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, CudaKernelsFor, testing::Values(80, 90),
                         [](const auto& test) { return formatted("sm_{}", test.param); });

TEST(CudaEngine, SaysThatThereIsNoDriver) {
  if (dlopen("libcuda.so.1", RTLD_LAZY)) GTEST_SKIP() << "there is one";
  try {
    Engine::cuda();
    ADD_FAILURE() << "an engine was made";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::unsupported);
    EXPECT_TRUE(std::string_view(error.what()).starts_with("engine: NVIDIA's driver is not installed")) << error.what();
  }
}

}  // namespace
}  // namespace ranvier::cuda_tests
