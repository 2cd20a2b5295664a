// A fork that comes while another thread is inside the library.
#include <ranvier/ranvier.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <new>
#include <ranvier/nn/module.hpp>
#include <ranvier/onnx.hpp>
#include <thread>

#include "hosts/host.hpp"

namespace ranvier::test {
namespace {

class Fork : public testing::Test {
  void SetUp() override {
    if (thread_sanitizer) GTEST_SKIP() << "the sanitizer allows no threads in the child of a process that has some";
  }
};

/// Stops its thread at allocations, where that may hold any lock, while another forks a child to check something.
class Interrupter {
 public:
  Interrupter(int interval, std::function<bool()> check) : interval_(interval), check_(std::move(check)) {}

  /// Whether all the children of one run of `work` passed, and there were `least` of them.
  bool passes_during(const std::function<void()>& work, std::size_t least) {
    current = this;
    before_each_allocation(interrupt);
    work();
    before_each_allocation(nullptr);
    current = nullptr;
    return children_.size() >= least && std::ranges::all_of(children_, [](auto& child) { return child.get(); });
  }

  static void interrupt() {
    Interrupter* const self = current;
    if (!self || self->allocations_++ % self->interval_ != 0) return;
    current = nullptr;
    self->children_.push_back(
        std::async(std::launch::async, [self] { return static_cast<bool>(holds_in_a_child(self->check_)); }));
    // The fork may be waiting for this thread.
    self->children_.back().wait_for(std::chrono::milliseconds(address_sanitizer ? 200 : 20));
    current = self;
  }

 private:
  static inline thread_local Interrupter* current = nullptr;
  int interval_;
  std::function<bool()> check_;
  int allocations_ = 0;
  std::vector<std::future<bool>> children_;
};

TEST_F(Fork, ChildUsesWhatAnotherThreadWasPlanningOrPacking) {
  const Allocator interrupted{
      [](std::size_t bytes, std::size_t alignment) { return operator new(bytes, std::align_val_t{alignment}); },
      [](void* memory, std::size_t /*bytes*/) {
        Interrupter::interrupt();
        operator delete(memory, std::align_val_t{64});
      }};
  const std::uint64_t expected = Service(Engine::cpu({.threads = 1})).run(4);
  const Service service(Engine::cpu({.threads = 2, .allocator = interrupted}));
  Interrupter interrupter(1, [&] { return service.run(4) == expected; });
  EXPECT_TRUE(interrupter.passes_during([&] { EXPECT_EQ(service.run(4), expected); }, 100));
}

TEST_F(Fork, ChildUsesWhatAnotherThreadWasUsingForTheFirstTime) {
  expect_in_a_new_process([] {
    const auto first_use = [] {
      const char* name = nullptr;
      return rv_op_name(0, &name) == RV_OK && !pass_names().empty() && !onnx::supported_ops().empty() &&
             nn::generator().defined() && sum(counting({4})).item() == 6;
    };
    return Interrupter(97, first_use).passes_during(first_use, 20);
  });
}

TEST_F(Fork, ChildrenGoOnWhateverBusyThreadsHold) {
  if (address_sanitizer) GTEST_SKIP() << "the sanitizer's own heap does not survive this";
  const Engine engine = Engine::cpu({.threads = 2});
  const Service service(engine);
  const std::uint64_t expected = service.run(2);
  const Stream stream(engine);
  const Tensor finished = [&] {
    const StreamScope scope(stream);
    return relu(Tensor::full({1}, 3));
  }();
  stream.wait();
  const Event event = stream.record();

  std::atomic<bool> stop = false;
  std::vector<std::thread> threads;
  for (const std::function<void()>& work : std::vector<std::function<void()>>{
           [&] { service.run(2); }, [&] { engine.memory_usage(); }, [&] { event.done(); }}) {
    threads.emplace_back([&stop, work] {
      while (!stop) work();
    });
  }
  for (int child = 0; child < 25 && !HasFailure(); ++child) {
    EXPECT_TRUE(holds_in_a_child([&] { return finished.item() == 3 && service.run(2) == expected; }));
  }
  stop = true;
  for (std::thread& thread : threads) thread.join();
}

TEST_F(Fork, DoesNotWaitForTheHostsCodeAndGrandchildrenGoOnToo) {
  std::function<void()> on_allocation;
  const Allocator allocator{[&](std::size_t bytes, std::size_t alignment) {
                              if (on_allocation) std::exchange(on_allocation, nullptr)();
                              return operator new(bytes, std::align_val_t{alignment});
                            },
                            [](void* memory, std::size_t) { operator delete(memory, std::align_val_t{64}); }};
  const Engine engine = Engine::cpu({.threads = 2, .allocator = allocator});
  const Tensor input = noise({30, 64});
  const auto make_layer = [](const Engine& on) { return Primitive(on, Linear{}, {.constants = {noise({70, 64})}}); };
  const std::uint64_t expected = digest_of(make_layer(Engine())({input}));
  const Primitive layer = make_layer(engine);
  const auto works = [&] { return digest_of(layer({input})) == expected; };
  bool passed = false;
  on_allocation = [&] {
    std::thread([&] { passed = holds_in_a_child([&] { return works() && holds_in_a_child(works); }); }).join();
  };
  layer.prepare({input.spec()});
  EXPECT_TRUE(passed);
}

}  // namespace
}  // namespace ranvier::test
