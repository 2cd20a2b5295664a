#include "core/constants.hpp"

#include <thread>

#include "core/bound_op.hpp"
#include "core/storage.hpp"
#include "core/support.hpp"

namespace ranvier {
namespace {

using namespace detail;
using test::Floats;
using test::noise;

std::size_t size_of(const Tensor& tensor) { return static_cast<std::size_t>(tensor.element_count()) * sizeof(float); }

/// An op with constant weights, run as a program's step is.
class Layer {
 public:
  Layer(Engine engine, Op op, const Tensor& weights) : engine_(std::move(engine)), op_(std::move(op)) {
    const Tensor own = Tensor::from_spec(weights.spec(), engine_);
    call(Op("copy"), {weights}, {own});
    constants = std::make_shared<Constants>(engine_, std::vector<Tensor>{{}, own});
    constants->release_sources_once_packed();
  }

  Floats run(const Tensor& input) const {
    const BoundOp bound{engine_, op_, constants};
    PlannedCall planned;
    bound.resolve({&input.spec(), 1}, {}, planned);
    bound.plan(planned);
    const Tensor output = Tensor::from_spec(planned.outputs[0]);
    const Tensor scratch = Tensor::empty({planned.plan->scratch_bytes()}, DType::u8);
    const std::array<void*, 9> inputs{raw_data(input), constants->data(1)};
    const std::array<void*, 1> outputs{raw_data(output)};
    planned.plan->run({inputs, outputs, static_cast<std::byte*>(raw_data(scratch))});
    return output.to_vector<float>();
  }

  std::shared_ptr<Constants> constants;

 private:
  Engine engine_;
  Op op_;
};

Floats through_primitive(const Op& op, const Tensor& input, const Tensor& weights) {
  return Primitive(Engine(), op, {.constants = {weights}})({input})[0].to_vector<float>();
}

Tensor image(Index channels, Index size) { return noise({1, channels, size, size}).to(Layout::channels_last); }

TEST(Constants, APackedSourceGoesBackToTheAllocatorAndCanBeRebuiltExactly) {
  const Conv grouped{.padding = 1, .groups = 2, .algorithm = ConvAlgorithm::direct};
  for (const auto& [op, input, weights] : std::vector<std::tuple<Op, Tensor, Tensor>>{
           {Linear{}, noise({9, 70}), noise({123, 70})},
           {Matmul{}, noise({9, 70}), noise({70, 123})},
           {grouped, image(38, 6), noise({250, 19, 3, 3})},
           {grouped, image(38, 6), noise({250, 19, 3, 3}).to(Layout::channels_last)},
           {ConvTranspose{.algorithm = ConvAlgorithm::direct}, image(19, 30), noise({19, 128, 1, 3})}}) {
    SCOPED_TRACE(to_string(op));
    const Engine engine = Engine::cpu();
    const Layer layer(engine, op, weights);
    EXPECT_EQ(layer.constants->bytes(), size_of(weights));
    for (int run = 0; run < 2; ++run) EXPECT_EQ(layer.run(input), through_primitive(op, input, weights));
    EXPECT_EQ(layer.constants->data(1), nullptr);
    EXPECT_LT(layer.constants->bytes(), size_of(weights) * 9 / 8);
    EXPECT_LT(engine.memory_usage().in_use + engine.memory_usage().cached, size_of(weights) * 5 / 4);
    EXPECT_EQ(layer.constants->source(1).to_vector<float>(), weights.to_vector<float>());
  }
}

TEST(Constants, BytesAreRebuiltExactlyHoweverTheyWerePacked) {
  // Pairs of weights that are all small, that are split here and there, and that are widened.
  for (const double spread : {40.0, 66.0, 127.0}) {
    for (const DType dtype : {DType::i8, DType::u8}) {
      const auto bytes = [&](const Tensor& x) { return cast(x * spread + (dtype == DType::u8 ? 128.0 : 0.0), dtype); };
      for (const auto& [op, input, weights] : std::vector<std::tuple<Op, Tensor, Tensor>>{
               {QuantizedMatmul{}, noise({9, 70}), noise({70, 123})},
               {QuantizedMatmul{}, noise({3, 9, 70}), noise({3, 70, 67})},
               {QuantizedConv{.padding = 1}, image(19, 6), noise({70, 19, 3, 3})},
               {QuantizedConv{.groups = 2}, image(40, 6), noise({70, 20, 3, 3}).to(Layout::channels_last)},
               {QuantizedConv{.groups = 64}, image(192, 7), noise({128, 3, 5, 5})}}) {
        SCOPED_TRACE(to_string(op) + ' ' + to_string(bytes(weights).spec()) + ' ' + std::to_string(spread));
        const Layer layer(Engine(), op, bytes(weights));
        EXPECT_TRUE(layer.run(bytes(input)) == through_primitive(op, bytes(input), bytes(weights)));
        EXPECT_EQ(layer.constants->data(1), nullptr);
        EXPECT_TRUE(layer.constants->source(1).to_vector<float>() == bytes(weights).to_vector<float>());
      }
    }
  }
}

TEST(Constants, ManySizesAddAtMostOneFormOfWinograds) {
  const Tensor weights = noise({64, 64, 3, 3});
  const Layer layer(Engine(), Conv{.padding = 1}, weights);
  layer.constants->expect_many_sizes();
  layer.run(image(64, 40));
  const std::size_t at_largest = layer.constants->bytes();
  for (Index size = 1; size < 16; ++size) {
    layer.run(image(64, size));
    layer.run(noise({1, 64, 2, 4 * size}).to(Layout::channels_last));
  }
  EXPECT_LE(layer.constants->bytes(), at_largest);
}

TEST(Constants, APlanThatReadsWeightsInPlaceGetsThemBackForGood) {
  const Tensor weights = noise({128, 64, 1, 1});
  const Layer layer(Engine(), Conv{}, weights);
  const Tensor planes = noise({1, 64, 16, 16});
  layer.run(image(64, 16));
  ASSERT_EQ(layer.constants->data(1), nullptr);
  EXPECT_EQ(layer.run(planes), through_primitive(Conv{}, planes, weights));
  layer.run(image(64, 16));
  EXPECT_NE(layer.constants->data(1), nullptr);
}

TEST(Constants, ThreadsMayNeedDifferentFormsAtOnce) {
  const Op op = Conv{.padding = 1};
  const Tensor weights = noise({64, 32, 3, 3});
  const std::vector<Tensor> inputs{image(32, 1), image(32, 40), image(32, 6), noise({1, 32, 1, 64})};
  std::vector<Floats> expected;
  for (const Tensor& input : inputs) expected.push_back(through_primitive(op, input, weights));
  for (int round = 0; round < 20; ++round) {
    const Layer layer(Engine(), op, weights);
    if (round % 2 != 0) layer.run(inputs[0]);
    std::vector<std::thread> threads;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      threads.emplace_back([&, i] { EXPECT_TRUE(layer.run(inputs[i]) == expected[i]) << "input " << i; });
    for (std::thread& thread : threads) thread.join();
  }
}

TEST(Constants, ADiscardedBlockIsNotCached) {
  const Engine engine = Engine::cpu();
  Block block = device_of(engine).memory().allocate(1 << 20);
  block.discard();
  EXPECT_EQ(block.data(), nullptr);
  EXPECT_EQ(engine.memory_usage().in_use + engine.memory_usage().cached, 0);
}

}  // namespace
}  // namespace ranvier
