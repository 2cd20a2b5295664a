// Tensors of more than 2^31 elements. It needs 10 GB of memory.
#include <algorithm>
#include <cmath>

#include "base/element.hpp"
#include "core/support.hpp"
#include "large/families.hpp"

namespace ranvier::test {
namespace {

/// With room for a whole end beyond 2^31.
constexpr Index huge = (Index{1} << 31) + (1 << 22);

/// Integers are equal, and floats within a rounding to bf16. All zeros would prove nothing.
testing::AssertionResult agree(const Tensor& found, const Tensor& expected) {
  if (found.shape() != expected.shape()) return testing::AssertionFailure() << "the shape is " << found.shape();
  const Tensor a = cast(found, DType::f32);
  const Tensor b = cast(expected, DType::f32);
  const float largest = abs_max(b).item();
  if (!(largest > 0)) return testing::AssertionFailure() << "the largest expected value is " << largest;
  const double rounding = detail::is_floating(found.dtype()) ? 0x1p-7 : 0;
  const Tensor allowed = scale(abs(b), {.scale = rounding, .bias = rounding * 0x1p-7 * largest});
  if (all(less_equal(abs(a - b), allowed)).item<bool>()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "found\n" << a << "\nbut expected\n" << b;
}

class Huge : public testing::Test {
 protected:
  static void SetUpTestSuite() { maker.emplace(huge + (1 << 20)); }
  static void TearDownTestSuite() { maker.reset(); }
  void TearDown() override { Engine().release_cached_memory(); }

  static Tensor noise_of(const Dims& shape) { return maker->inputs_for({Op("copy"), {{{DType::bf16, shape}}}}, 0)[0]; }

  static inline std::optional<InputMaker> maker;
  const StreamScope strict_{Stream::default_for(Engine::cpu({.strict = true}))};
};

class HugeFamily : public Huge, public testing::WithParamInterface<Family> {};

TEST_P(HugeFamily, GivesAtBothEndsWhatThoseEndsGiveAlone) {
  const Index size = GetParam().size_for(huge);
  const check::Case problem = GetParam().at(size);
  const std::vector<Tensor> inputs = maker->inputs_for(problem, size);
  const std::vector<Tensor> results = call(problem.op, inputs);
  const bool starts_with_zeros = std::ranges::count(problem.inputs, 0, &check::Operand::high) > 0;

  for (const bool last : {true, false}) {
    if (!last && starts_with_zeros) break;
    const auto end_of = [&](const Tensor& tensor, int axis, Index length) {
      return last ? tensor.slice(axis, -length) : tensor.slice(axis, 0, length);
    };
    std::vector<Tensor> ends = inputs;
    for (Tensor& input : ends) {
      for (int axis = 0; axis < input.rank(); ++axis) {
        if (input.size(axis) == size) input = copy(end_of(input, axis, end_length));
      }
    }
    const std::vector<Tensor> alone = call(problem.op, ends);
    for (std::size_t i = 0; i < results.size(); ++i) {
      Tensor found = results[i];
      Tensor expected = alone[i];
      for (int axis = 0; axis < found.rank(); ++axis) {
        if (found.size(axis) == expected.size(axis)) continue;
        // A window at the cut sees padding.
        const Index length = expected.size(axis) - 2;
        found = end_of(found, axis, length);
        expected = end_of(expected, axis, length);
      }
      EXPECT_TRUE(agree(found, expected)) << "at the " << (last ? "end" : "start") << " of output " << i;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, HugeFamily, testing::ValuesIn(local_families()), [](const auto& info) {
  return std::string(info.param.text.substr(0, info.param.text.find_first_of(",/"))) + '_' + std::to_string(info.index);
});

TEST_F(Huge, PlacesAreFoundAndReadBeyond32Bits) {
  const Tensor zeros = untouched_zeros({DType::bf16, huge});
  const Index place = huge - 5;
  fill(zeros.select(0, place), 3);
  EXPECT_EQ(argmax(zeros).item<Index>(), place);
  EXPECT_EQ(top_k(zeros).indices.item<Index>(), place);
  const Tensor places = Tensor::from_values({place, place - 1}, {2});
  EXPECT_EQ(index_select(zeros, places).to_vector(), (Floats{3, 0}));
  EXPECT_EQ(gather(zeros, places).to_vector(), (Floats{3, 0}));
  call(IndexAdd{}, {zeros, places, Tensor::full({2}, 1, DType::bf16)}, {zeros});
  EXPECT_EQ(zeros.slice(0, place - 1, place + 2).to_vector(), (Floats{1, 4, 0}));
}

TEST_F(Huge, ATablesLastRowsAreLookedUpMultipliedAndUpdated) {
  const Index rows = huge / 1024;
  const Tensor table = noise_of({rows, 1024});
  const Tensor last = table.slice(0, -2);
  const Tensor indices = Tensor::from_values({rows - 2, rows - 1}, {2});
  EXPECT_TRUE(agree(embedding(indices, table), last));
  EXPECT_TRUE(agree(embedding_bag(indices.view({2, 1}), table), last));
  const SparseMatrix picker{
      Tensor::full({2}, 1), Tensor::from_values<Index>({0, 1}, {2}), indices, {2, rows}, SparseFormat::coo};
  EXPECT_TRUE(agree(matmul(picker, table), last));
  const Tensor trained = untouched_zeros(table.spec());
  sparse_sgd(Tensor::full({}, 1), trained, indices, last);
  EXPECT_TRUE(agree(trained.slice(0, -2), negate(last)));
}

TEST_F(Huge, AnOptimizerUpdatesEveryElement) {
  const Tensor gradient = noise_of(huge);
  const Tensor parameter = untouched_zeros(gradient.spec());
  sgd(Tensor::full({}, 1), {parameter}, {gradient});
  EXPECT_TRUE(agree(parameter.slice(0, -1000), negate(gradient.slice(0, -1000))));
  EXPECT_TRUE(agree(parameter.slice(0, 0, 1000), negate(gradient.slice(0, 0, 1000))));
}

TEST_F(Huge, StatisticsCountEveryElement) {
  // One row, or one channel, that is 0 except for its last 2^22 elements, which are 1.
  const Tensor input = untouched_zeros({DType::bf16, {1, 1, huge}});
  fill(input.slice(2, Index{1} << 31), 1);
  const double share = 0x1p22 / huge;
  EXPECT_NEAR(mean(input, {.output_dtype = DType::f32}).item(), share, 1e-5 * share);
  const Tensor normalized = Tensor::full({}, (1 - share) / std::sqrt(share * (1 - share) + 1e-5));
  const auto last_of = [](const Tensor& tensor) { return tensor.view(huge).select(0, huge - 1); };
  EXPECT_TRUE(agree(last_of(batch_norm_training(input).output), normalized));
  EXPECT_TRUE(agree(last_of(layer_norm(input)), normalized));
  EXPECT_TRUE(agree(last_of(softmax(input)), Tensor::full({}, std::exp(1) / (0x1p31 + 0x1p22 * std::exp(1)))));
}

TEST_F(Huge, RandomNumbersDoNotStartOver) {
  const Tensor numbers = uniform(random_state(1), {.shape = huge, .dtype = DType::bf16});
  const Tensor first = cast(numbers.slice(0, 0, 1 << 22), DType::f32);
  const Tensor last = cast(numbers.slice(0, Index{1} << 31), DType::f32);
  EXPECT_NEAR(mean(last).item(), 0.5, 0.005);
  EXPECT_NEAR(mean(abs(first - last)).item(), 1.0 / 3, 0.005);
}

TEST_F(Huge, AProgramPassesThemBetweenItsOps) {
  const Program program = Graph::trace({{.dtype = DType::bf16, .shape = {open_dim, 1024}}}, [](TensorList inputs) {
                            return std::vector{max(layer_norm(inputs[0]), {.axes = 1})};
                          }).compile();
  const Tensor input = noise_of({huge / 1024, 1024});
  EXPECT_TRUE(agree(program({input})[0].slice(0, -end_length), program({input.slice(0, -end_length)})[0]));
}

}  // namespace
}  // namespace ranvier::test
