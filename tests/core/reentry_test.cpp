// The host's code, called by the library, calls the library; streams share a tensor, or outlive a fork.
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <future>
#include <optional>
#include <stdexcept>
#include <thread>

#include "core/support.hpp"

namespace ranvier::test {
namespace {

/// Makes it all but certain that a reader who does not wait comes too early. One who waits is right however long it is.
void delay(const Stream& stream) {
  stream.submit([] { std::this_thread::sleep_for(std::chrono::milliseconds(50)); });
}

TEST(Allocator, MayFreeTensorsAndAskForTheUsage) {
  std::optional<Engine> engine;
  Tensor garbage;
  int live = 0;
  std::size_t cached_during_release = 1;
  const auto allocate_one_at_a_time = [&](std::size_t bytes, std::size_t alignment) -> void* {
    garbage = {};
    if (live > 0) return nullptr;
    ++live;
    return std::aligned_alloc(alignment, bytes);
  };
  const auto release = [&](void* memory, std::size_t /*bytes*/) {
    cached_during_release = engine->memory_usage().cached;
    --live;
    std::free(memory);
  };
  engine = Engine::cpu({.allocator = {allocate_one_at_a_time, release}});
  garbage = counting({100}, *engine);
  EXPECT_EQ(counting({3}, *engine).to_vector(), (Floats{0, 1, 2}));
  EXPECT_EQ(cached_during_release, 0);
  engine->release_cached_memory();
  EXPECT_EQ(live, 0);
}

TEST(Allocator, ThatThrowsLeavesNothingInUse) {
  const Allocator allocator{[](std::size_t, std::size_t) -> void* { throw std::domain_error("the host's"); },
                            [](void*, std::size_t) {}};
  const Engine engine = Engine::cpu({.allocator = allocator});
  EXPECT_THROW(counting({3}, engine), std::domain_error);
  EXPECT_EQ(engine.memory_usage().in_use, 0);
  EXPECT_EQ(engine.memory_usage().peak, 0);
}

TEST(Log, MayReadTensorsAndThrowWhileAFailedStreamEnds) {
  Tensor before_the_error;
  Floats seen;
  const Engine engine = Engine::cpu({.verbose = false, .log = [&](LogLevel, std::string_view) {
                                       seen = before_the_error.to_vector();
                                       throw std::domain_error("warnings are errors here");
                                     }});
  {
    const StreamScope scope(Stream{engine});
    before_the_error = relu(counting({2}));
    loss_with_a_bad_label();
  }
  EXPECT_EQ(seen, (Floats{0, 1}));
}

TEST(Stream, ReadingWaitsForEveryStreamThatWritesAView) {
  const Stream slow{Engine()};
  const Stream quick{Engine()};
  const Primitive plus_one(Engine(), Scale{.bias = 1});
  const Tensor both = Tensor::zeros({2, 2});
  delay(slow);
  plus_one.run(slow, {counting({2})}, {both.select(0, 0)});
  plus_one.run(quick, {counting({2})}, {both.select(0, 1)});
  EXPECT_EQ(both.to_vector(), (Floats{1, 2, 1, 2}));
}

TEST(Stream, AFunctionReadsWhatItQueuedOnAnotherStream) {
  const Stream outer{Engine()};
  const Stream inner{Engine()};
  Floats seen;
  outer.submit([&] {
    const Tensor result = Tensor::zeros({2});
    delay(inner);
    Primitive(Engine(), Scale{.bias = 1}).run(inner, {counting({2})}, {result});
    seen = result.to_vector();
  });
  outer.wait();
  EXPECT_EQ(seen, (Floats{1, 2}));
}

TEST(Stream, WorkNeverWaitsForAWriterThatWaitsForIt) {
  const Stream reader{Engine()};
  const Stream writer{Engine()};
  const Primitive plus_one(Engine(), Scale{.bias = 1});
  const Tensor shared = counting({2});
  const Tensor read = Tensor::zeros({2});
  delay(reader);
  plus_one.run(reader, {shared}, {read});
  writer.wait_for(reader.record());
  plus_one.run(writer, {read}, {shared});
  EXPECT_EQ(shared.to_vector(), (Floats{2, 3}));
}

TEST(Stream, IsRefusedInsteadOfHangingAfterAFork) {
  std::optional<Stream> stream(Engine{});
  std::promise<void> started;
  std::promise<void> forked;
  stream->submit([&] {
    started.set_value();
    forked.get_future().wait();
  });
  started.get_future().wait();
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    const bool refused =
        rejects("forked", [&] { stream->wait(); }) && rejects("forked", [&] { stream->submit([] {}); });
    stream.reset();
    _exit(refused ? 0 : 1);
  }
  forked.set_value();
  stream->wait();
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace ranvier::test
