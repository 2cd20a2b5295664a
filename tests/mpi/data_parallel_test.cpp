// Every rank runs these, so none leaves a test early unless all do. Each can make the data of all the others.
#include <gtest/gtest.h>

#include <chrono>
#include <cmath>
#include <future>
#include <random>
#include <ranvier/ranvier.hpp>

#include "core/access.hpp"
#include "nn/transport.hpp"

namespace ranvier::test {
namespace {

constexpr std::int64_t examples_per_rank = 4;

Tensor drawn(const Dims& shape, int seed) {
  std::mt19937 bits(seed);
  const Tensor result = Tensor::empty(shape);
  std::generate_n(result.data<float>(), result.element_count(), [&] { return bits() / 0x1p31F - 1; });
  return result;
}

nn::Sequential small_net(int seed) {
  nn::seed(seed);
  return nn::Sequential(nn::Conv(3, 8, {3, 3}), Relu{}, nn::Conv(8, 5, {3, 3}), nn::Flatten(), nn::Linear(45, 7));
}

Tensor loss_of(nn::Module& net, const Tensor& images) { return mean(square(net(images))); }

std::vector<float> joined(const std::vector<Tensor>& tensors) {
  std::vector<float> all;
  for (const Tensor& tensor : tensors) std::ranges::copy(tensor.to_vector(), std::back_inserter(all));
  return all;
}

/// Which are then cleared.
std::vector<Tensor> take_gradients(const nn::Module& net) {
  std::vector<Tensor> gradients;
  for (const Tensor& parameter : net.parameters()) {
    gradients.push_back(parameter.grad());
    parameter.set_grad({});
  }
  return gradients;
}

void expect_close(const std::vector<Tensor>& found, const std::vector<Tensor>& expected) {
  ASSERT_EQ(found.size(), expected.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    const Tensor exact = expected[i].detach();
    EXPECT_LT(std::sqrt(sum(square(found[i] - exact)).item() / sum(square(exact)).item()), 1e-5) << "tensor " << i;
  }
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

class Ranks : public testing::Test {
 public:
  const nn::Communicator world = nn::mpi_world();
  const int rank = world.rank();
  const int last = world.rank_count() - 1;
  const Tensor whole_batch = drawn({examples_per_rank * world.rank_count(), 3, 7, 7}, 1);
  const Tensor own_batch = batch_of(rank);

  Tensor batch_of(int r) const { return whole_batch.slice(0, r * examples_per_rank, (r + 1) * examples_per_rank); }
};

class SeveralRanks : public Ranks {
  void SetUp() override {
    if (last == 0) GTEST_SKIP();
  }
};

TEST_F(Ranks, StartWithTheWeightsAndBuffersOfTheFirst) {
  const nn::Sequential net = small_net(rank);
  const Tensor count = Tensor::full({}, rank + 5, DType::i64);
  nn::NamedTensors state = net.state();
  state.insert(state.end(), {{"count", count}, {"nothing", Tensor::zeros({0, 3})}});
  const nn::DataParallel parallel(world, state);
  EXPECT_EQ(joined(net.parameters()), joined(small_net(0).parameters()));
  EXPECT_EQ(count.item<int>(), 5);
}

TEST_F(Ranks, BroadcastFromAnyRootInAnyLayout) {
  const Tensor tensor = rank == last ? drawn({3, 5}, rank).transpose() : drawn({5, 3}, rank);
  world.broadcast({{"x", tensor}}, last);
  EXPECT_EQ(tensor.to_vector(), drawn({3, 5}, last).transpose().to_vector());
  EXPECT_EQ(error_of([&] { world.broadcast({}, -1); }),
            "broadcast: the root is -1, but the ranks are 0 to " + std::to_string(last));
}

TEST_F(Ranks, AverageEveryFloatType) {
  for (const DType dtype : {DType::f64, DType::f32, DType::bf16, DType::f16}) {
    for (const std::int64_t count : {0, 1, 100'003}) {
      EXPECT_EQ(world.average(Tensor::full(count, 6 * rank, dtype)).to_vector(), std::vector<float>(count, 3 * last));
    }
  }
  EXPECT_EQ(error_of([&] { world.average(Tensor::zeros({2}, DType::i32)); }), "average: i32[2] is not a float");
}

TEST_F(Ranks, GiveTheGradientsOfOneRankOnTheWholeBatch) {
  nn::Sequential net = small_net(rank);
  const nn::DataParallel parallel(world, net.state(), {.bucket_bytes = 1000});
  loss_of(net, whole_batch).backward();
  const std::vector<Tensor> expected = take_gradients(net);
  for (const Stream& stream : {Stream::current(), Stream(Engine())}) {
    const StreamScope scope(stream);
    parallel.backward(loss_of(net, own_batch));
    expect_close(take_gradients(net), expected);
  }
}

TEST_F(Ranks, HaveTheBitsOfASumInTheirOrderWhateverTheBuckets) {
  nn::Sequential net = small_net(0);
  std::vector<Tensor> terms;
  for (int r = 0; r <= last; ++r) {
    loss_of(net, batch_of(r)).backward();
    const std::vector<float> values = joined(take_gradients(net));
    terms.push_back(Tensor::from_values(values, std::ssize(values)));
  }
  const Tensor expected = weighted_sum(terms, {std::vector(terms.size(), 1.0 / world.rank_count())});
  for (const std::size_t bytes : {0, 1000, 1 << 20}) {
    nn::DataParallel(world, net.state(), {bytes}).backward(loss_of(net, own_batch));
    EXPECT_EQ(joined(take_gradients(net)), expected.to_vector()) << bytes;
  }
}

TEST_F(Ranks, IncludeWhatPlainPassesAccumulated) {
  nn::Sequential net = small_net(rank);
  const nn::DataParallel parallel(world, net.state(), {.bucket_bytes = 1000});
  (loss_of(net, whole_batch) * 2).backward();
  const std::vector<Tensor> expected = take_gradients(net);
  loss_of(net, own_batch.slice(0, 0, 2)).backward();
  const Tensor held = net.parameters()[0].grad();
  parallel.backward(loss_of(net, own_batch.slice(0, 2)));
  expect_close(take_gradients(net), expected);
  expect_close({held}, {expected[0]});
}

TEST_F(Ranks, CopeWithUnusedTiedFrozenAndNarrowParameters) {
  const auto leaf = [](DType dtype) { return Tensor::full({3}, 1, dtype).set_requires_grad(); };
  const Tensor tied = leaf(DType::f32), rare = leaf(DType::bf16), never = leaf(DType::f32);
  const Tensor thawed = Tensor::full({3}, 1);
  const nn::DataParallel parallel(world, {{"a", tied}, {"rare", rare}, {"never", never}, {"b", tied}, {"c", thawed}});
  thawed.set_requires_grad();
  const Tensor common = sum(tied * tied + thawed) * (2 * rank);
  parallel.backward(rank == last ? common + sum(cast(rare, DType::f32)) * world.rank_count() : common);
  EXPECT_EQ(tied.grad().to_vector(), std::vector<float>(3, 2 * last));
  EXPECT_EQ(thawed.grad().to_vector(), std::vector<float>(3, last));
  EXPECT_EQ(rare.grad().to_vector(), std::vector<float>(3, 1));
  EXPECT_FALSE(never.grad().defined());
}

TEST_F(Ranks, TrainInACompiledStepAsOneRankDoesEagerly) {
  nn::Sequential net = small_net(rank), alone = small_net(0);
  const Tensor unused = Tensor::zeros({2}).set_requires_grad();
  nn::NamedTensors state = net.state();
  state.insert(state.begin() + 2, {"unused", unused});
  const nn::DataParallel parallel(world, state, {.bucket_bytes = 1000});
  const nn::OptimizerOptions options{.max_norm = 0.01};
  nn::Optimizer optimizer(net.parameters(), Sgd{.momentum = 0.9}, 1, options);
  nn::Optimizer lone_optimizer(alone.parameters(), Sgd{.momentum = 0.9}, 1, options);
  const Program step = Graph::trace({{.shape = {open_dim, 3, 7, 7}}}, [&](TensorList in) {
                         optimizer.clear_gradients();
                         const Tensor loss = loss_of(net, in[0]);
                         parallel.backward(loss);
                         EXPECT_FALSE(unused.grad().defined());
                         optimizer.step();
                         return std::vector{world.average(loss)};
                       }).compile();
  std::string ops;
  for (int i = 0; i < 3; ++i) {
    lone_optimizer.clear_gradients();
    const Tensor loss = loss_of(alone, whole_batch);
    loss.backward();
    lone_optimizer.step();
    ops.clear();
    expect_close(step({own_batch}, {}, {.profile = [&](const StepProfile& op) { ops += op.op; }}), {loss});
  }
  expect_close(net.parameters(), alone.parameters());
  const std::vector<float> own = joined(net.parameters());
  world.broadcast(net.state());
  EXPECT_EQ(own, joined(net.parameters()));
  ASSERT_NE(ops.find("conv_backward"), std::string::npos);
  EXPECT_EQ(ops.find("start_average") < ops.find("conv_backward"), last > 0) << ops;
}

TEST_F(Ranks, AccumulateAcrossPrograms) {
  nn::Sequential net = small_net(rank);
  const nn::DataParallel parallel(world, net.state(), {.bucket_bytes = 1000});
  (loss_of(net, whole_batch) * 2).backward();
  const std::vector<Tensor> expected = take_gradients(net);
  for (const Tensor& parameter : net.parameters()) parameter.set_grad(Tensor::zeros(parameter.shape()));
  for (const bool is_last : {false, true}) {
    const Graph graph = Graph::trace({{.shape = {2, 3, 7, 7}}}, [&](TensorList in) {
      is_last ? parallel.backward(loss_of(net, in[0])) : loss_of(net, in[0]).backward();
      return std::vector<Tensor>();
    });
    graph.compile()({is_last ? own_batch.slice(0, 2) : own_batch.slice(0, 0, 2)});
  }
  expect_close(take_gradients(net), expected);
}

TEST_F(SeveralRanks, AreAllToldHowTheirModelsDiffer) {
  const Tensor first = Tensor::full({2}, rank);
  const auto error_with = [&](const nn::NamedTensors& usual, const nn::NamedTensors& odd) {
    nn::NamedTensors state = rank == 1 ? odd : usual;
    state.insert(state.begin(), {"first", first});
    return error_of([&] { const nn::DataParallel parallel(world, state); });
  };
  const auto leaf = [](const Dims& shape) { return Tensor::zeros(shape).set_requires_grad(); };
  EXPECT_EQ(error_with({{"w", leaf({2, 3})}}, {{"w", leaf({3, 2})}}),
            "data parallel: where rank 0 has 'w' f32[2,3], rank 1 has 'w' f32[3,2]");
  EXPECT_EQ(error_with({}, {{"a\nb", leaf({1})}}),
            "data parallel: where rank 0 has nothing more, rank 1 has 'a\\x0ab' f32[1]");
  EXPECT_EQ(error_with({{"w", leaf({1})}}, {{"w", Tensor::zeros({1})}}),
            "data parallel: where rank 0 has 'w' f32[1], rank 1 has 'w' f32[1] (not trained)");
  const float values[] = {1, 2};
  const nn::NamedTensors one{{"setting", Tensor::borrow(values, {1})}};
  EXPECT_TRUE(error_with(one, {{"setting", Tensor::borrow(values + 1, {1})}})
                  .starts_with("broadcast: where rank 0 has 'setting' f32[1] (read-only"));
  EXPECT_EQ(first.to_vector(), std::vector<float>(2, rank));
  EXPECT_EQ(error_with(one, one), "no error");
}

TEST_F(SeveralRanks, AreAllToldWhenTheyAreOutOfStep) {
  EXPECT_EQ(error_of([&] { rank == 1 ? world.barrier() : static_cast<void>(world.average(Tensor::zeros({2}))); }),
            "the ranks are out of step: rank 0 averages f32[2], but rank 1 waits at a barrier");
  const Tensor a = Tensor::zeros({2}).set_requires_grad(), b = Tensor::zeros({2}).set_requires_grad();
  const nn::DataParallel parallel(world, {{"a", a}, {"b", b}});
  (rank == 1 ? a : b).set_requires_grad(false);
  EXPECT_TRUE(error_of([&] { parallel.backward(sum(a + b)); }).starts_with("the ranks are out of step"));
  EXPECT_EQ(world.average(Tensor::full({}, 2 * rank)).item(), last);
}

TEST_F(SeveralRanks, NeverLoseAGradientThatOneTraceLacks) {
  const Tensor a = Tensor::zeros({2}).set_requires_grad(), b = Tensor::zeros({2}).set_requires_grad();
  const nn::DataParallel parallel(world, {{"a", a}, {"b", b}});
  const auto run = [&](bool with_zeros) {
    const Graph graph = Graph::trace({}, [&](TensorList) {
      if (with_zeros) b.set_grad(Tensor::zeros({2}));
      parallel.backward(sum(rank == 0 ? a + b : a) * world.rank_count());
      return std::vector{a.grad(), b.grad().defined() ? b.grad() : a.grad()};
    });
    return graph.compile()({})[1];
  };
  EXPECT_EQ(error_of([&] { run(false); }).starts_with("data parallel: 'b' has a gradient on another rank"), rank != 0);
  EXPECT_EQ(run(true).to_vector(), std::vector<float>(2, 1));
}

/// A second rank that sends back whatever it is sent.
struct Echo final : detail::Transport {
  int rank() const noexcept override { return 0; }
  int size() const noexcept override { return 2; }
  bool allows_threads() const noexcept override { return true; }
  Notes meet(std::string_view note) override {
    on_meeting(note);
    return {std::string(note), std::string(note)};
  }
  Notes exchange(std::string_view note, std::span<const detail::Bytes> out,
                 std::span<const detail::Bytes> in) override {
    std::copy_n(out[1].begin(), std::min(out[1].size(), in[1].size()), in[1].begin());
    return meet(note);
  }
  Notes broadcast(std::string_view note, detail::Bytes, int) override { return meet(note); }

  std::function<void(std::string_view)> on_meeting = [](std::string_view) {};
};

/// A pass that calls `between` when it has the gradient of `late`, and not yet that of `early`.
void pass_with_a_pause(Echo& echo, const std::function<void(const Tensor& late)>& between) {
  const Tensor early = Tensor::zeros({2}).set_requires_grad(), late = Tensor::zeros({2}).set_requires_grad();
  const nn::DataParallel parallel(detail::Access::make<nn::Communicator>(&echo), {{"early", early}, {"late", late}},
                                  {.bucket_bytes = 8});
  const CustomOp pause{"pause", [](TensorList in) { return std::vector{copy(in[0])}; },
                       [&](TensorList gradients, TensorList, TensorList) {
                         between(late);
                         return std::vector{gradients[0]};
                       }};
  parallel.backward(sum(pause({early})[0] + late));
}

TEST(Buckets, TravelWhileTheBackwardPassGoesOn) {
  std::promise<void> travelling, computing;
  const auto happens = [](std::promise<void>& event) {
    return event.get_future().wait_for(std::chrono::seconds(30)) == std::future_status::ready;
  };
  Echo echo;
  echo.on_meeting = [&](std::string_view note) {
    if (!note.starts_with("averages bucket 1 of 2")) return;
    travelling.set_value();
    EXPECT_TRUE(happens(computing));
  };
  pass_with_a_pause(echo, [&](const Tensor&) {
    EXPECT_TRUE(happens(travelling));
    computing.set_value();
  });
}

TEST(Buckets, RefuseAGradientThatIsChangedAfterItHasLeft) {
  Echo echo;
  EXPECT_TRUE(error_of([&] {
                pass_with_a_pause(echo, [](const Tensor& late) { fill(late.grad(), 3); });
              }).starts_with("data parallel: the gradient of 'late' was changed"));
}

}  // namespace
}  // namespace ranvier::test
