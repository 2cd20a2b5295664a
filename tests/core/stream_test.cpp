#include <future>
#include <stdexcept>
#include <thread>

#include "core/support.hpp"

namespace ranvier::test {
namespace {

/// Holds a stream back until it is opened, so that a test can look at work that is certainly still queued.
class Gate {
 public:
  explicit Gate(const Stream& stream) {
    stream.submit([opened = opened_.get_future().share()] { opened.wait(); });
  }
  void open() { opened_.set_value(); }

 private:
  std::promise<void> opened_;
};

TEST(Stream, TheDefaultRunsAtOnceOnTheCallingThread) {
  std::thread::id runner;
  Stream::current().submit([&] { runner = std::this_thread::get_id(); });
  EXPECT_EQ(runner, std::this_thread::get_id());
  EXPECT_TRUE(Stream::current().record().done());
  EXPECT_TRUE(throws(ErrorCode::invalid_data, "label", loss_with_a_bad_label));
}

TEST(Stream, RunsOpsAndFunctionsInOrder) {
  const Stream stream{Engine()};
  const StreamScope scope(stream);
  const Tensor value = Tensor::zeros({1});
  Floats seen;
  Gate gate(stream);
  for (int i = 0; i < 4; ++i) {
    call(Scale{.scale = 2}, {value}, {value});
    stream.submit([&] { seen.push_back(++*value.data<float>()); });
  }
  EXPECT_TRUE(seen.empty());
  gate.open();
  stream.wait();
  EXPECT_EQ(seen, (Floats{1, 3, 7, 15}));
}

TEST(Stream, OpsInAFunctionRunAtOnce) {
  const Stream stream{Engine()};
  float total = 0;
  stream.submit([&] { total = sum(counting({5})).item(); });
  stream.wait();
  EXPECT_EQ(total, 10);
}

TEST(Stream, ReadingOnTheHostWaitsForTheLastWriter) {
  const Stream stream{Engine()};
  const StreamScope scope(stream);
  Tensor value = Tensor::zeros({1000});
  for (int i = 0; i < 500; ++i) value = scale(value, {.bias = 1});  // Only the stream keeps the earlier ones alive.
  EXPECT_EQ(value.slice(0, -2).to_vector(), (Floats{500, 500}));
}

TEST(Stream, AnEventOrdersWorkAcrossStreams) {
  const Stream producer{Engine()};
  const Stream consumer{Engine()};
  const Tensor made = Tensor::zeros({3});
  const Tensor used = Tensor::zeros({3});
  const Primitive plus_one(Engine(), Scale{.bias = 1});
  Gate gate(producer);
  plus_one.run(producer, {counting({3})}, {made});
  const Event ready = producer.record();
  consumer.wait_for(ready);
  plus_one.run(consumer, {made}, {used});
  EXPECT_FALSE(ready.done());
  EXPECT_FALSE(consumer.record().done());
  gate.open();
  EXPECT_EQ(used.to_vector(), (Floats{2, 3, 4}));
  EXPECT_TRUE(ready.done());
}

TEST(Stream, WrongShapesThrowAtTheCall) {
  const Stream stream{Engine()};
  const StreamScope scope(stream);
  EXPECT_TRUE(rejects("matmul: ", [] { matmul(noise({2, 3}), noise({4, 5})); }));
  EXPECT_NO_THROW(stream.wait());
}

TEST(Stream, BadDataSkipsTheUpdateAndSurfacesOnceAtTheNextWait) {
  const Stream stream{Engine()};
  const StreamScope scope(stream);
  const Tensor parameter = counting({3});
  const auto update = [&] { sgd(Tensor::full({1}, 1), {parameter}, {Tensor::full({3}, 1)}); };
  const Event before = stream.record();
  const Tensor loss = loss_with_a_bad_label();
  update();
  EXPECT_NO_THROW(before.wait());
  EXPECT_TRUE(throws(ErrorCode::invalid_data, "label", [&] { stream.wait(); }));
  EXPECT_EQ(parameter.to_vector(), (Floats{0, 1, 2}));
  EXPECT_TRUE(throws(ErrorCode::invalid_data, "no values", [&] { loss.item(); }));
  update();
  EXPECT_EQ(parameter.to_vector(), (Floats{-1, 0, 1}));
}

TEST(Stream, PassesOnAFunctionsOwnExceptionEvenAcrossStreams) {
  const Stream first{Engine()};
  const Stream second{Engine()};
  bool ran = false;
  first.submit([] { throw std::domain_error("the caller's"); });
  second.wait_for(first.record());
  second.submit([&] { ran = true; });
  EXPECT_THROW(second.wait(), std::domain_error);
  EXPECT_FALSE(ran);
  EXPECT_THROW(first.wait(), std::domain_error);
  EXPECT_NO_THROW(first.wait());
}

TEST(Stream, GoesOnOnceAnotherStreamHasTakenItsError) {
  const Stream first{Engine()};
  const Stream second{Engine()};
  first.submit([] { throw std::domain_error("the caller's"); });
  second.wait_for(first.record());
  EXPECT_THROW(second.wait(), std::domain_error);
  bool ran = false;
  first.submit([&] { ran = true; });
  second.wait_for(first.record());
  EXPECT_NO_THROW(second.wait());
  EXPECT_TRUE(ran);
}

TEST(Stream, AFunctionMayWaitForEarlierWorkButNotForLater) {
  const Stream stream{Engine()};
  stream.submit([&] { stream.wait(); });
  EXPECT_NO_THROW(stream.wait());

  Event later;
  Gate gate(stream);
  stream.submit([&] { later.wait(); });
  later = stream.record();
  gate.open();
  EXPECT_TRUE(rejects("cannot wait", [&] { stream.wait(); }));
}

TEST(Stream, FinishesTheWorkOfEveryThreadWhenDestroyed) {
  int count = 0;
  {
    const Stream stream{Engine()};
    const auto submit_many = [&] {
      for (int i = 0; i < 1000; ++i) stream.submit([&] { ++count; });
    };
    std::thread other(submit_many);
    submit_many();
    other.join();
  }
  EXPECT_EQ(count, 2000);
}

TEST(StreamScope, NestsAndBelongsToItsThread) {
  const Stream outside = Stream::current();
  const Stream outer(Engine::cpu());
  const StreamScope outer_scope(outer);
  {
    const StreamScope inner_scope(outside);
    EXPECT_TRUE(Stream::current() == outside);
  }
  EXPECT_TRUE(Stream::current() == outer);
  EXPECT_TRUE(Tensor::empty({1}).engine() == outer.engine());
  std::thread([&] { EXPECT_TRUE(Stream::current() == outside); }).join();
}

}  // namespace
}  // namespace ranvier::test
