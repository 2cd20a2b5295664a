#include <cmath>
#include <cstdint>

#include "ops/expectations.hpp"

namespace ranvier {
namespace {

using namespace expectations;
using Floats = std::vector<float>;
using Integers = std::vector<std::int64_t>;

Tensor index_vector(const Integers& values) { return Tensor::from_values(values, std::ssize(values)); }

std::string kernel_of(const Op& op, const std::vector<TensorSpec>& inputs) {
  return Primitive(Engine(), op).explain(inputs).kernel;
}

TEST(EmbeddingBackward, SumsARowThatIsLookedUpManyTimesWithTheSameBitsOnAnyThreads) {
  expect_conforms("embedding_backward/f32:20x900x17/i64:20x900,range=0:2/f32:3x17");
  expect_conforms("embedding_backward,padding_index=7/f32:17000x9/i32:17000,range=0:4999/f32:5000x9");
  expect_conforms("embedding_backward/f32:70x1100/i64:70,range=0:1/f32:2x1100,strides=1x2");
  expect_conforms("embedding_bag_backward,mode=max/f32:60x70/i64:60x40,range=0:9/f32:10x70");
  expect_conforms(
      "embedding_bag_backward_sparse,mode=sum/f32:50x40/i64:2000,range=0:9/f32:10x40/"
      "i64:50,range=0:2000,sorted/f32:2000");
}

TEST(Indexing, IsRightAcrossManyTasks) {
  expect_conforms("embedding/i32:30x100,range=0:49/f32:50x33");
  expect_conforms("embedding_bag/i64:3000,range=0:49/f32:50x33/i64:200,range=0:3000,sorted");
  expect_conforms("embedding_bag,mode=max/i64:2x200,range=0:49/f32:50x300");
  expect_conforms("gather,axis=1/f32:300x50/i64:300x170,range=0:49");
  expect_conforms("scatter_add,axis=1/f32:300x50/i64:300x170,range=0:49/f32:300x170");
  expect_conforms("scatter_add/f32:50x70/i32:600x70,range=0:49/f32:600x70");
  expect_conforms("scatter_add/f32:9000x2/i64:40000x2,range=0:8999/f32:40000x2");
  expect_conforms("scatter_add/i32:30/i32:50000,range=0:29/i32:50000,range=-9:9");
  expect_conforms("index_add,axis=1,alpha=-2/f32:3x9x20/i64:900,range=0:8/f32:3x900x20");
}

TEST(Indexing, ChoosesItsKernelByHowTheTermsMeet) {
  const auto scatter = [](const Dims& shape, const Dims& terms) {
    return kernel_of(ScatterAdd{}, {{DType::f32, shape}, {DType::i64, terms}, {DType::f32, terms}});
  };
  EXPECT_EQ(scatter({50, 70}, {100, 70}), "lines");
  EXPECT_EQ(scatter({50, 70}, {600, 70}), "long_lines");
  EXPECT_EQ(scatter({9000, 2}, {40000, 2}), "line_slices");
  EXPECT_EQ(scatter({100000}, {300}), "sorted_rows");
  // Indices that are expanded along rows, as graph networks give them.
  EXPECT_EQ(kernel_of(ScatterAdd{}, {{DType::f32, {50, 70}}, {DType::i64, {600, 70}, {1, 0}}, {DType::f32, {600, 70}}}),
            "sorted_rows");
}

TEST(Indexing, AMillionEqualTermsKeepTheirSum) {
  constexpr std::int64_t count = 1'000'000;
  const Tensor indices = Tensor::zeros({count}, DType::i64);
  const Tensor term = Tensor::full({1, 8}, 0.48);
  const auto expect_sum = [&](const Tensor& result) { EXPECT_NEAR(result.to_vector()[0] / count, 0.48, 0.48e-5); };
  on_every_isa([&] {
    expect_sum(embedding_backward(term.broadcast_to({count, 8}), indices, term));
    expect_sum(embedding_bag(indices.view({1, count}), term, {}, {}, {BagMode::sum}));
    expect_sum(scatter_add(Tensor::zeros({1}), indices, Tensor::full({count}, 0.48)));
  });
}

TEST(Indexing, AnIndexOutOfRangeIsNamedWithItsPosition) {
  on_every_isa([] {
    const Tensor x = Tensor::zeros({5, 9});
    const Tensor bad = Tensor::from_values<std::int32_t>({0, 4, 5, -1}, {2, 2});
    const auto rejects = [](const std::string& words, const std::function<void()>& action) {
      expect_error(ErrorCode::invalid_data, words + ", but must be at least 0 and below 5", action);
    };
    rejects("embedding: indices[1,0] is 5", [&] { embedding(bad, x); });
    rejects("embedding_bag: indices[1,0] is 5", [&] { embedding_bag(bad, x); });
    rejects("embedding_backward: indices[1,0] is 5", [&] { embedding_backward(Tensor::zeros({2, 2, 9}), bad, x); });
    rejects("gather: indices[0,1] is 5", [&] { gather(x, bad.transpose()); });
    rejects("scatter_add: indices[1,0] is 5", [&] { scatter_add(x, bad, x); });
    rejects("index_select: indices[1] is -1", [&] { index_select(x, bad.select(1, 1)); });
    // The first of several, on whichever thread each is met, and with all of its 64 bits.
    Integers many(100'000);
    many[40'000] = (std::int64_t{1} << 62) + 1;
    many[99'999] = -7;
    rejects("indices[40000] is 4611686018427387905", [&] { gather(x.select(1, 0), index_vector(many)); });
    rejects("indices[40000] is 4611686018427387905", [&] { index_select(x, index_vector(many)); });
  });
  const Engine lenient = Engine::cpu({.strict = false, .log = [](LogLevel, std::string_view) {}});
  const StreamScope scope(Stream::default_for(lenient));
  const Tensor wide = Tensor::zeros({2}, DType::f64);
  expect_error(ErrorCode::invalid_data, "index_add: indices[1] is 2, but must be at least 0 and below 2",
               [&] { index_add(wide, index_vector({0, 2}), wide); });
}

TEST(Indexing, ABadIndexLeavesATensorThatIsUpdatedInPlaceAsItWas) {
  for (const std::int64_t columns : {1, 16}) {
    const Tensor x = Tensor::zeros({3, columns});
    EXPECT_THROW(call(IndexAdd{}, {x, index_vector({0, 3}), Tensor::full({2, columns}, 1)}, {x}), Error);
    EXPECT_EQ(x.to_vector(), Floats(3 * columns));
  }
}

TEST(IndexAdd, InPlaceNeedsNoMemoryThatGrowsWithTheTable) {
  for (const std::int64_t columns : {2, 64}) {
    const std::vector<TensorSpec> inputs{
        {DType::f32, {100'000'000, columns}}, {DType::i64, {1000}}, {DType::f32, {1000, columns}}};
    EXPECT_LT(Primitive(Engine(), IndexAdd{}).explain(inputs).scratch_bytes, 100'000);
  }
}

TEST(ScatterAdd, IntegersAreExactAndWrapAround) {
  const std::int64_t large = (std::int64_t{1} << 62) + 1;
  const Tensor sums = scatter_add(index_vector({1, large}), index_vector({0, 1}), index_vector({large, large}));
  EXPECT_EQ(sums.to_vector<std::int64_t>(), (Integers{large + 1, INT64_MIN + 2}));
}

TEST(Embedding, ThePaddingRowIsLookedUpButGetsNoGradient) {
  on_every_isa([] {
    const Tensor weight = Tensor::from_values({1.0F, 2.0F, 3.0F}, {3, 1});
    const Tensor indices = index_vector({2, 0, 2, 0});
    const Tensor dy = Tensor::from_values({infinity, 1.0F, not_a_number, 2.0F}, {4, 1});
    EXPECT_EQ(embedding(indices, weight, {-1}).to_vector(), (Floats{3, 1, 3, 1}));
    EXPECT_EQ(embedding_backward(dy, indices, weight, {-1}).to_vector(), (Floats{3, 0, 0}));
    const RowSparseGradient sparse = embedding_backward_sparse(dy, indices, weight, {-1});
    EXPECT_EQ(sparse.indices.to_vector<std::int64_t>(), (Integers{2, 0, 2, 0}));
    EXPECT_EQ(sparse.rows.to_vector(), (Floats{0, 1, 0, 2}));
    EXPECT_EQ(embedding_backward(dy.slice(0, 0, 0), indices.slice(0, 0, 0), weight).to_vector(), (Floats{0, 0, 0}));
  });
}

TEST(EmbeddingBag, AMaximumKeepsNanAndGivesItsGradientToTheFirstOfTheLargest) {
  on_every_isa([] {
    const Tensor weight = Tensor::from_values(
        {1.0F, 7.0F, -infinity, not_a_number, 7.0F, -infinity, not_a_number, 2.0F, -infinity}, {3, 3});
    const Tensor indices = index_vector({0, 1, 2});
    const Tensor offsets = index_vector({0, 3});
    const Floats y = embedding_bag(indices, weight, offsets, {}, {BagMode::max}).to_vector();
    EXPECT_TRUE(std::isnan(y[0]));
    EXPECT_EQ(Floats(y.begin() + 1, y.end()), (Floats{7, -infinity, 0, 0, 0}));
    const Tensor dy = Tensor::full({2, 3}, 1);
    EXPECT_EQ(embedding_bag_backward(dy, indices, weight, offsets, {}, {BagMode::max}).weight.to_vector(),
              (Floats{0, 1, 1, 1, 0, 0, 0, 0, 0}));
  });
}

TEST(EmbeddingBag, OffsetsMustAscendWithinTheIndices) {
  const Tensor weight = Tensor::zeros({2, 3});
  const auto rejects = [&](const std::string& words, const Integers& offsets) {
    expect_error(ErrorCode::invalid_data, words,
                 [&] { embedding_bag(index_vector({0, 1, 1}), weight, index_vector(offsets)); });
  };
  rejects("embedding_bag: offsets[2] is 1, but must be from 2 to 3", {0, 2, 1});
  rejects("offsets[1] is 4, but must be from 0 to 3", {0, 4});
  rejects("offsets[0] is -1", {-1});
}

TEST(Indexing, ErrorsNameTheArgument) {
  const Tensor x = Tensor::zeros({2, 3});
  const Tensor indices = Tensor::zeros({2, 4}, DType::i64);
  const Tensor vector = index_vector({0});
  const auto rejects = [](const std::string& words, const Op& op, TensorList inputs,
                          ErrorCode code = ErrorCode::invalid_argument) {
    expect_error(code, words, [&] { call(op, inputs); });
  };
  rejects("gather: indices [2,4] are longer than input [2,3] on axis 1", Gather{}, {x, indices});
  rejects("gather: indices [1] must have as many axes as input [2,3]", Gather{}, {x, vector});
  rejects("gather: indices [2,3] is f32, but must be i32 or i64", Gather{}, {x, x}, ErrorCode::invalid_type);
  rejects("scatter_add: indices [2,4] are longer than source [2,3] on axis 1", ScatterAdd{1}, {x, indices, x});
  rejects("index_select: indices have shape [2,4], but must be a vector", IndexSelect{}, {x, indices});
  rejects("index_add: source has shape [2,3], but must have [1,3]", IndexAdd{}, {x, vector, x});
  rejects("index_add: alpha is 0.5, but for i64", IndexAdd{0, 0.5}, {vector, vector, vector});
  rejects("embedding: padding_index is 2, but weight [2,3] has 2 rows", Embedding{2}, {indices, x});
  rejects("embedding_backward: grad_output has shape [2,3], but must have [1,3]", EmbeddingBackward{}, {x, vector, x});
  rejects("without offsets they must be a matrix", EmbeddingBag{}, {vector, x});
  rejects("per_sample_weights need the mode sum", EmbeddingBag{}, {indices, x, Tensor(), Tensor::zeros({2, 4})});
}

}  // namespace
}  // namespace ranvier
