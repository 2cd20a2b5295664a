#include <atomic>
#include <future>

#include "core/support.hpp"

namespace ranvier::test {
namespace {

using Batches = std::vector<Floats>;

/// Of examples whose values are their numbers.
Batches take(nn::Loader& loader, int count) {
  Batches batches;
  while (count-- > 0) batches.push_back(loader.next()[0].to_vector());
  return batches;
}

Batches first_batches(std::int64_t examples, const nn::LoaderOptions& options, int count) {
  nn::Loader loader({counting(examples)}, options);
  return take(loader, count);
}

TEST(Loader, KeepsOrDropsTheShortBatch) {
  nn::Loader loader({counting(5)}, {.batch_size = 2});
  EXPECT_EQ(loader.batches_per_epoch(), 3);
  EXPECT_EQ(take(loader, 2), Batches({{0, 1}, {2, 3}}));
  EXPECT_EQ(loader.epoch(), 0);
  EXPECT_EQ(take(loader, 1), Batches({Floats{4}}));
  EXPECT_EQ(loader.epoch(), 1);
  EXPECT_EQ(first_batches(5, {.batch_size = 2, .drop_last = true}, 3), Batches({{0, 1}, {2, 3}, {0, 1}}));
  EXPECT_EQ(first_batches(2, {.batch_size = INT64_MAX}, 2), Batches({{0, 1}, {0, 1}}));
}

TEST(Loader, ShufflesEachEpochInAnOrderThatNeverChanges) {
  // Checkpoints rely on these, which were worked out apart from the library.
  const Batches expected{{6, 4, 7, 9, 5, 2, 1, 3, 8, 0}, {4, 0, 9, 1, 3, 2, 8, 7, 6, 5}};
  for (const int prefetch : {0, 1, 3}) {
    EXPECT_EQ(first_batches(10, {.batch_size = 10, .shuffle = true, .seed = 7, .prefetch = prefetch}, 2), expected);
  }
}

TEST(Loader, MakesEveryOrderEquallyOften) {
  std::map<Floats, int> counts;
  for (const Floats& order : first_batches(3, {.batch_size = 3, .shuffle = true, .prefetch = 0}, 6000)) ++counts[order];
  ASSERT_EQ(counts.size(), 6);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 1000, 100);
}

TEST(Loader, GivesRanksEqualPartsOfOneBatch) {
  const Batches whole = first_batches(11, {.batch_size = 4, .shuffle = true}, 4);
  const Batches first = first_batches(11, {.batch_size = 2, .shuffle = true, .rank = 0, .rank_count = 2}, 4);
  const Batches second = first_batches(11, {.batch_size = 2, .shuffle = true, .rank = 1, .rank_count = 2}, 4);
  for (std::size_t i = 0; i < whole.size(); ++i) {
    Floats expected = whole[i];
    if (i == 2) expected.push_back(whole[0][0]);
    EXPECT_EQ(first[i], Floats(expected.begin(), expected.begin() + 2));
    EXPECT_EQ(second[i], Floats(expected.begin() + 2, expected.end()));
  }
  EXPECT_EQ(first_batches(2, {.batch_size = 8, .rank = 4, .rank_count = 5}, 1), Batches({Floats{0}}));
}

TEST(Loader, KeepsExamplesTogetherAndInTheirLayout) {
  const Tensor images = noise({9, 3, 4, 4}).to(Layout::channels_last).set_requires_grad();
  const std::vector<Tensor> batch =
      nn::Loader({images, cast(counting(9), DType::i64)}, {.batch_size = 4, .shuffle = true}).next();
  EXPECT_TRUE(batch[0].has_layout(Layout::channels_last));
  EXPECT_FALSE(batch[0].requires_grad());
  EXPECT_EQ(batch[0].to_vector(), index_select(images, batch[1]).to_vector());
}

TEST(Loader, GoesOnFromAStateThatIsWrittenIntoIt) {
  nn::Loader first({counting(10)}, {.batch_size = 3, .shuffle = true, .seed = 1});
  nn::Loader second({counting(10)}, {.batch_size = 3, .shuffle = true, .seed = 2});
  take(first, 6);
  take(second, 1);
  nn::load_weights(first.state(), second.state());
  EXPECT_EQ(second.epoch(), 1);
  const Batches expected = take(first, 5);
  EXPECT_EQ(take(second, 2), Batches(expected.begin(), expected.begin() + 2));
  second.stop();
  EXPECT_EQ(take(second, 3), Batches(expected.begin() + 2, expected.end()));
}

TEST(Loader, ThrowsTheSourcesErrorInItsTurnAndThenTriesAgain) {
  for (const int prefetch : {0, 4}) {
    std::atomic<bool> broken = true;
    const auto source = [&](std::span<const std::int64_t> examples, std::int64_t /*epoch*/) {
      if (examples[0] == 2 && broken) throw std::out_of_range("no such file");
      return std::vector{Tensor::from_values(examples, 1)};
    };
    nn::Loader loader(4, source, {.prefetch = prefetch});
    EXPECT_EQ(take(loader, 2), Batches({Floats{0}, Floats{1}}));
    EXPECT_THROW(loader.next(), std::out_of_range);
    EXPECT_THROW(loader.next(), std::out_of_range);
    broken = false;
    EXPECT_EQ(take(loader, 1), Batches({Floats{2}}));
  }
}

TEST(Loader, WorksAheadOnAThreadThatMayDestroyIt) {
  std::unique_ptr<nn::Loader> loader;
  std::promise<void> let_go;
  const auto destroyed = std::make_shared<std::promise<void>>();
  const auto source = [&, destroyed](std::span<const std::int64_t> examples, std::int64_t /*epoch*/) {
    if (examples[0] == 2) {
      let_go.get_future().wait();
      loader.reset();
      destroyed->set_value();
    }
    return std::vector<Tensor>();
  };
  const std::future<void> done = destroyed->get_future();
  loader = std::make_unique<nn::Loader>(4, source);
  loader->next();
  let_go.set_value();
  EXPECT_EQ(done.wait_for(std::chrono::minutes(1)), std::future_status::ready);
}

TEST(Loader, RejectsBadArguments) {
  const Tensor five = counting(5);
  EXPECT_TRUE(rejects("tensor 1 has 4 examples", [&] { nn::Loader({five, counting(4)}); }));
  EXPECT_TRUE(rejects("at least 1 example", [&] { nn::Loader({counting(0)}); }));
  EXPECT_TRUE(rejects("batch_size", [&] { nn::Loader({five}, {.batch_size = 0}); }));
  EXPECT_TRUE(rejects("rank must be", [&] { nn::Loader({five}, {.rank = 1}); }));
  EXPECT_TRUE(rejects("leaves nothing", [&] { nn::Loader({five}, {.batch_size = 6, .drop_last = true}); }));
  EXPECT_TRUE(rejects("make the batch an input",
                      [&] { Graph::trace({}, [&](TensorList) { return nn::Loader({five}).next(); }); }));
}

}  // namespace
}  // namespace ranvier::test
