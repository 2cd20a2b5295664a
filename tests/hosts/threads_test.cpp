// The host's threads beside the library's.
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <future>
#include <latch>
#include <limits>
#include <map>
#include <ranvier/nn/loader.hpp>
#include <stdexcept>
#include <thread>
#include <tuple>

#include "base/platform.hpp"
#include "hosts/host.hpp"

namespace ranvier::test {
namespace {

namespace fs = std::filesystem;

/// More than a primitive or a program keeps plans for.
constexpr int size_count = 11;

std::int64_t size_for(int turn) { return 1 + 3 * (turn % size_count); }

std::vector<std::uint64_t> digests_on_one_thread() {
  const Service alone(Engine::cpu({.threads = 1}));
  std::vector<std::uint64_t> digests;
  for (int turn = 0; turn < size_count; ++turn) digests.push_back(alone.run(size_for(turn)));
  return digests;
}

TEST(ManyThreads, ShareAnEngineAPrimitiveAProgramAndALeaf) {
  const std::vector<std::uint64_t> expected = digests_on_one_thread();
  const Service service(Engine::cpu({.threads = 3}));
  constexpr int callers = 40;
  std::latch everyone(callers);
  std::vector<std::thread> threads;
  for (int caller = 0; caller < callers; ++caller) {
    threads.emplace_back([&, caller] {
      everyone.arrive_and_wait();
      for (int turn = caller; turn < caller + 4; ++turn)
        EXPECT_EQ(service.run(size_for(turn)), expected[static_cast<std::size_t>(turn % size_count)]);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST(ManyThreads, MayAllBeTheFirstToUseTheLibrary) {
  expect_in_a_new_process([] {
    constexpr int callers = 8;
    std::latch everyone(callers);
    const auto first_use = [&] {
      everyone.arrive_and_wait();
      return std::tuple(&Op("conv").schema(), Engine(), Service(Engine()).run(5));
    };
    std::vector<std::future<decltype(first_use())>> results;
    for (int caller = 0; caller < callers; ++caller) results.push_back(std::async(std::launch::async, first_use));
    const auto first = results.back().get();
    results.pop_back();
    return std::ranges::all_of(results, [&](auto& result) { return result.get() == first; });
  });
}

TEST(ManyThreads, CallFromInsideAnOpenMpRegion) {
#ifdef _OPENMP
  if (thread_sanitizer) GTEST_SKIP() << "the sanitizer cannot see OpenMP's barriers";
  const Executor on_openmp = [](int count, const std::function<void(int)>& work) {
#pragma omp parallel for num_threads(3)
    for (int i = 0; i < count; ++i) work(i);
  };
  const std::vector<std::uint64_t> expected = digests_on_one_thread();
  for (const Executor& executor : {Executor(), on_openmp}) {
    const Service service(Engine::cpu({.threads = 3, .executor = executor}));
    std::vector<std::uint64_t> found(expected.size());
#pragma omp parallel for num_threads(4) schedule(static, 1)
    for (int turn = 0; turn < size_count; ++turn) found[static_cast<std::size_t>(turn)] = service.run(size_for(turn));
    EXPECT_EQ(found, expected);
  }
#else
  GTEST_SKIP() << "this compiler has no OpenMP";
#endif
}

TEST(ManyThreads, MeetAStreamsErrorByEventByStreamAndByReading) {
  const Engine engine = Engine::cpu({.threads = 2});
  const Stream stream(engine);
  const Stream follower(engine);
  std::promise<void> go;
  stream.submit([&] {
    go.get_future().wait();
    throw std::domain_error("the host's");
  });
  const Tensor input = noise({4}, engine);
  const Tensor skipped = [&] {
    const StreamScope scope(stream);
    return relu(input);
  }();
  const Event event = stream.record();
  follower.wait_for(event);
  std::future<void> on_event = std::async(std::launch::async, [&] { event.wait(); });
  go.set_value();
  EXPECT_THROW(on_event.get(), std::domain_error);
  EXPECT_THROW(follower.wait(), std::domain_error);
  EXPECT_TRUE(throws(ErrorCode::invalid_data, "has no values", [&] { skipped.to_vector(); }));
  const StreamScope scope(stream);
  EXPECT_EQ(abs(input).to_vector(), abs(negate(input)).to_vector());
}

TEST(HostsExecutor, ThatThrowsFailsOneCallAlone) {
  int loops_left = 0;
  const Executor failing = [&](int count, const std::function<void(int)>& work) {
    if (loops_left-- == 0) throw std::domain_error("the host's");
    for (int i = 0; i < count; ++i) work(i);
  };
  const std::uint64_t expected = Service(Engine::cpu({.threads = 1})).run(32);
  int failures = 0;
  for (bool failed = true; failed; failures += failed ? 1 : 0) {
    loops_left = -1;
    const Service service(Engine::cpu({.threads = 3, .executor = failing}));
    loops_left = failures;
    try {
      service.run(32);
      failed = false;
    } catch (const std::domain_error&) {
      ASSERT_EQ(service.run(32), expected) << "after loop " << failures;
    }
  }
  EXPECT_GT(failures, 3);
}

#ifdef __linux__
/// By thread: whether it is asleep, and how often it has run.
std::map<std::string, std::string> activity_of_other_threads() {
  std::map<std::string, std::string> activity;
  for (const fs::directory_entry& task : fs::directory_iterator("/proc/self/task")) {
    if (task.path().filename() == std::to_string(gettid())) continue;
    std::string& text = activity[task.path().filename()];
    std::ifstream status(task.path() / "status");
    for (std::string line; std::getline(status, line);) {
      if (line.starts_with("State:") || line.find("ctxt_switches") != std::string::npos) text += line;
    }
  }
  return activity;
}

TEST(IdleLibrary, HasEveryThreadAsleepAndWakesNone) {
  if (thread_sanitizer) GTEST_SKIP() << "the sanitizer has a thread that polls";
  const Engine engine = Engine::cpu({.threads = 4});
  Service(engine).run(48);
  const Stream stream(engine);
  stream.submit([] {});
  nn::Loader loader({noise({8, 2}, engine)});
  loader.next();
  for (int attempt = 0; attempt < 40; ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    const auto before = activity_of_other_threads();
    ASSERT_GE(before.size(), 5U);
    if (!std::ranges::all_of(before, [](const auto& thread) { return thread.second.starts_with("State:\tS"); }))
      continue;
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
    if (activity_of_other_threads() == before) return;
  }
  FAIL() << testing::PrintToString(activity_of_other_threads());
}

TEST(AffinityMask, SetsTheThreadCountAndHoldsForEveryWorker) {
  expect_in_a_new_process([] {
    cpu_set_t one{};
    CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one);
    unsetenv("RANVIER_NUM_THREADS");  // NOLINT(concurrency-mt-unsafe)
    if (sched_setaffinity(0, sizeof one, &one) != 0 || Engine().threads() != 1) return false;
    const Service crowded(Engine::cpu({.threads = 8}));
    if (crowded.run(48) != Service(Engine()).run(48)) return false;
    const auto threads = activity_of_other_threads();
    return threads.size() >= 7 && std::ranges::all_of(threads, [&](const auto& thread) {
             cpu_set_t mask{};
             return sched_getaffinity(std::stoi(thread.first), sizeof mask, &mask) == 0 && CPU_EQUAL(&mask, &one);
           });
  });
}
#endif

detail::Index quota_with(const std::string& groups, const std::map<std::string, std::string>& files) {
  const fs::path root = testing::TempDir() + "ranvier-quota-" + std::to_string(getpid());
  const auto write = [&](const fs::path& file, const std::string& text) {
    fs::create_directories((root / file).parent_path());
    std::ofstream(root / file) << text << '\n';
  };
  write("proc/self/cgroup", groups);
  for (const auto& [file, text] : files) write("sys/fs/cgroup/" + file, text);
  const detail::Index cores = detail::quota_cores(root);
  fs::remove_all(root);
  return cores;
}

TEST(CpuQuota, IsTheTightestOfAGroupAndItsAncestorsRoundedUp) {
  EXPECT_EQ(quota_with("0::/a/b", {{"a/b/cpu.max", "250000 100000"}}), 3);
  EXPECT_EQ(quota_with("0::/a/b", {{"a/b/cpu.max", "max 100000"}, {"a/cpu.max", "200000 100000"}}), 2);
  EXPECT_EQ(quota_with("0::/a/b", {{"a/b/cpu.max", "1000 100000"}, {"a/cpu.max", "800000 100000"}}), 1);
  // A container sees its own group at the root, under whichever name.
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "400000 100000"}}), 4);
  EXPECT_EQ(quota_with("5:cpuset:/other\n4:cpu,cpuacct:/docker/1", {{"cpu/cpu.cfs_quota_us", "300000"},
                                                                    {"cpu/cpu.cfs_period_us", "50000"},
                                                                    {"cpu/other/cpu.cfs_quota_us", "1000"},
                                                                    {"cpu/other/cpu.cfs_period_us", "1000"}}),
            6);
}

TEST(CpuQuota, IsNoLimitIfAbsentOrUnreadable) {
  constexpr int none = std::numeric_limits<int>::max();
  EXPECT_EQ(quota_with("", {}), none);
  EXPECT_EQ(quota_with("nonsense\n0::/a", {{"a/cpu.max", "100000 0"}, {"cpu.max", "nonsense"}}), none);
  EXPECT_EQ(quota_with("1:cpu:/", {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}}), none);
}

}  // namespace
}  // namespace ranvier::test
