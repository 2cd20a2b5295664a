#include <cstdlib>
#include <map>
#include <optional>
#include <string>

#include "core/support.hpp"

namespace ranvier::test {
namespace {

/// Sets an environment variable until the end of the scope.
class Setting {
 public:
  Setting(const char* name, const char* value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value, 1);
  }
  ~Setting() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

struct Log {
  std::vector<std::string> warnings;
  std::vector<std::string> calls;

  Engine engine(EngineOptions options) {
    options.log = [this](LogLevel level, std::string_view line) {
      (level == LogLevel::warning ? warnings : calls).emplace_back(line);
    };
    return Engine::cpu(std::move(options));
  }
};

/// Only the reference computes in f64.
Tensor call_without_a_kernel(const Engine& engine) {
  const Tensor matrix = Tensor::full({2, 2}, 3, DType::f64, Layout::contiguous, engine);
  return matmul(matrix, matrix);
}

TEST(Engine, TakesAllMemoryFromItsAllocatorAndGivesItBack) {
  std::map<void*, std::size_t> live;
  const Allocator allocator{[&](std::size_t bytes, std::size_t alignment) {
                              return live.emplace(std::aligned_alloc(alignment, bytes), bytes).first->first;
                            },
                            [&](void* memory, std::size_t bytes) {
                              EXPECT_EQ(live.extract(memory).mapped(), bytes);
                              std::free(memory);
                            }};
  {
    const Engine engine = Engine::cpu({.allocator = allocator});
    const Primitive layer(engine, Matmul{}, {.constants = {noise({64, 64})}});
    const Tensor result = layer({noise({64, 64})})[0];
    EXPECT_TRUE(live.contains(result.data()));
    std::size_t bytes = 0;
    for (const auto& block : live) bytes += block.second;
    EXPECT_EQ(bytes, engine.memory_usage().in_use + engine.memory_usage().cached);
    EXPECT_GE(engine.memory_usage().in_use, 2 * sizeof(float[64][64]));
  }
  EXPECT_TRUE(live.empty());
}

TEST(Engine, ReportsAnAllocatorThatFails) {
  const Allocator allocator{[](std::size_t, std::size_t) -> void* { return nullptr; }, [](void*, std::size_t) {}};
  EXPECT_TRUE(throws(ErrorCode::out_of_memory, "bytes", [&] { counting({4}, Engine::cpu({.allocator = allocator})); }));
  EXPECT_TRUE(rejects("both", [&] { Engine::cpu({.allocator = {allocator.allocate}}); }));
}

TEST(Engine, StaysWithinItsOwnMemoryLimit) {
  const Engine engine = Engine::cpu({.memory_limit = 1 << 20});
  Tensor first = noise({150'000}, engine);
  EXPECT_TRUE(throws(ErrorCode::out_of_memory, "limit", [&] { relu(first); }));
  EXPECT_NO_THROW(noise({1'000'000}));
  first = {};
  EXPECT_NO_THROW(noise({250'000}, engine));
  EXPECT_EQ(engine.memory_usage().in_use, 0);
  EXPECT_LE(engine.memory_usage().cached, 1 << 20);
  EXPECT_GE(engine.memory_usage().peak, 1'000'000);
  engine.release_cached_memory();
  EXPECT_EQ(engine.memory_usage().cached, 0);
}

TEST(Engine, LivesAsLongAsItsTensors) {
  const Tensor tensor = counting({3}, Engine::cpu({.threads = 3}));
  EXPECT_EQ(tensor.engine().threads(), 3);
  EXPECT_EQ((tensor + counting({3})).to_vector(), (Floats{0, 2, 4}));
}

TEST(Engine, RunsOnTheHostsExecutorWithTheSameBits) {
  int loops = 0;
  const Executor backwards = [&](int count, const std::function<void(int)>& work) {
    ++loops;
    while (count > 0) work(--count);
  };
  const Tensor hosted = noise({300, 300}, Engine::cpu({.threads = 4, .executor = backwards}));
  const Tensor own = noise({300, 300});
  EXPECT_EQ(matmul(hosted, hosted).to_vector(), matmul(own, own).to_vector());
  EXPECT_GT(loops, 0);
}

TEST(Engine, LogsOneLinePerCallWhenVerbose) {
  Log log;
  const Engine engine = log.engine({.verbose = true});
  const Tensor matrix = noise({5, 7}, engine);
  matmul(matrix, noise({7, 3}));
  ASSERT_EQ(log.calls.size(), 1);
  const std::string kernel = Primitive(engine, Matmul{}).explain({matrix.spec(), {DType::f32, {7, 3}}}).kernel;
  for (const std::string& part : std::vector<std::string>{"matmul", "f32[5,7]", "f32[5,3]", kernel, " ms"}) {
    EXPECT_NE(log.calls[0].find(part), std::string::npos) << part << " is not in " << log.calls[0];
  }
}

TEST(Engine, WarnsOnceAboutTheSlowReference) {
  Log log;
  const Engine engine = log.engine({.strict = false});
  EXPECT_EQ(call_without_a_kernel(engine).to_vector(), Floats(4, 18));
  call_without_a_kernel(engine);
  ASSERT_EQ(log.warnings.size(), 1);
  EXPECT_TRUE(log.warnings[0].starts_with("matmul: ")) << log.warnings[0];
}

TEST(Engine, RefusesTheSlowReferenceWhenStrict) {
  EXPECT_TRUE(throws(ErrorCode::unsupported, "f64", [] { call_without_a_kernel(Engine::cpu({.strict = true})); }));
}

TEST(Settings, GiveTheDefaults) {
  const Setting threads("RANVIER_NUM_THREADS", "5");
  const Setting isa("RANVIER_MAX_ISA", "portable");
  const Setting strict("RANVIER_STRICT", "1");
  const Setting verbose("RANVIER_VERBOSE", "1");
  Log log;
  const Engine engine = log.engine({});
  EXPECT_EQ(engine.threads(), 5);
  EXPECT_EQ(engine.isa(), "portable");
  EXPECT_THROW(call_without_a_kernel(engine), Error);
  relu(counting({2}, engine));
  EXPECT_EQ(log.calls.size(), 1);

  const Engine chosen = log.engine({.threads = 2, .strict = false, .verbose = false});
  EXPECT_EQ(chosen.threads(), 2);
  EXPECT_NO_THROW(call_without_a_kernel(chosen));
  EXPECT_EQ(log.calls.size(), 1);
}

TEST(Settings, ThatMakeNoSenseAreNamed) {
  for (const char* name : {"RANVIER_NUM_THREADS", "RANVIER_MAX_ISA", "RANVIER_STRICT", "RANVIER_VERBOSE"}) {
    const Setting setting(name, "2many");
    EXPECT_TRUE(rejects("'2many'", [] { Engine::cpu(); })) << name;
  }
  EXPECT_TRUE(rejects("threads", [] { Engine::cpu({.threads = -1}); }));
}

}  // namespace
}  // namespace ranvier::test
