// What the records' samples do not reach in the ops that follow indices: bad data, deep sorts and sums, and chance.
#include <limits>

#include "check/check.hpp"
#include "core/support.hpp"
#include "gpu/support.hpp"

namespace ranvier::gpu_tests {
namespace {

using test::Floats;
using Integers = std::vector<std::int64_t>;

class GpuIndexed : public GpuTest {
 public:
  void SetUp() override {
    if (setting("RANVIER_TEST_SCALE", 0) == 0) GTEST_SKIP() << "RANVIER_TEST_SCALE=1 runs it";
    GpuTest::SetUp();
  }

  static Tensor integers(const Integers& values) { return Tensor::from_values(values, values.size(), engine()); }
  static Tensor floats(const Floats& values) { return Tensor::from_values(values, values.size(), engine()); }
  static Tensor noise(const Dims& shape) { return test::noise(shape).to(engine()); }

  /// Reading the tensor that `action` returns must throw.
  static testing::AssertionResult reports(std::string_view text, const std::function<Tensor()>& action) {
    return test::throws(ErrorCode::invalid_data, text, [&] { action().to_vector<float>(); });
  }

  static void expect_all_conform(std::initializer_list<std::string_view> cases) {
    for (const std::string_view text : cases) {
      const check::Case problem = check::parse_case(text);
      EXPECT_EQ(check::Expectation(problem).check(problem, engine(), check::Placement::before_guard).failure, "")
          << text;
    }
  }
};

TEST_F(GpuIndexed, ABadIndexIsReportedWithItsPositionAndValue) {
  const Tensor table = noise({3, 2});
  EXPECT_TRUE(reports("embedding: indices[1] is 3, but must be at least 0 and below 3",
                      [&] { return embedding(integers({0, 3}), table); }));
  EXPECT_TRUE(reports("indices[0] is 0, but must be at least 0 and below 0",
                      [&] { return index_select(noise({0, 2}), integers({0})); }));
  EXPECT_TRUE(
      reports("element 3 of indices is -1", [&] { return gather(table, integers({0, 1, 2, -1}).reshape({2, 2})); }));
  EXPECT_TRUE(reports("offsets[2] is 1, but offsets must ascend",
                      [&] { return embedding_bag(integers({0, 1, 2}), table, integers({0, 2, 1})); }));
  const auto product = [&](const Integers& rows, const Integers& columns) {
    return matmul(SparseMatrix{floats({1, 2}), integers(rows), integers(columns), {1, 3}}, table);
  };
  EXPECT_TRUE(reports("rows[1] is 3, but offsets must ascend", [&] { return product({0, 3}, {0, 1}); }));
  EXPECT_TRUE(reports("columns[1] is 9, but the sparse matrix has 3", [&] { return product({0, 2}, {0, 9}); }));
  EXPECT_EQ(product({0, 1}, {0, 9}).to_vector<float>(), table.slice(0, 0, 1).to_vector<float>());
}

TEST_F(GpuIndexed, BadDataForALossIsReported) {
  EXPECT_TRUE(reports("labels[1] is 3, but must be a class from 0 to 2",
                      [&] { return cross_entropy(noise({2, 3}), integers({-100, 3})); }));
  EXPECT_TRUE(reports("element 1 of target", [&] { return binary_cross_entropy(floats({0, 1}), floats({1, 2})); }));
  const auto loss = [&](std::int64_t label, std::int64_t frames) {
    return ctc_loss(noise({4, 1, 3}), integers({1, label}).reshape({1, 2}), integers({frames}), integers({2}));
  };
  EXPECT_TRUE(reports("targets[0,1] is 0", [&] { return loss(0, 4); }));
  EXPECT_TRUE(reports("input_lengths[0] is 5, but must be from 0 to 4", [&] { return loss(2, 5); }));
}

TEST_F(GpuIndexed, BadDataChangesNothingInPlace) {
  const Tensor table = noise({3, 2});
  const Floats before = table.to_vector<float>();
  EXPECT_TRUE(reports("indices[1] is 7",
                      [&] { return call(IndexAdd{}, {table, integers({0, 7}), noise({2, 2})}, {table})[0]; }));
  EXPECT_TRUE(reports("indices[1] is 7, but must be a row from 0 to 2", [&] {
    sparse_sgd(floats({1}), table, integers({0, 7}), noise({2, 2}));
    return Tensor(table);
  }));
  EXPECT_TRUE(reports("step is 0, but must be at least 1", [&] {
    adam(floats({1}), integers({0}), {table}, {noise({3, 2})}, {noise({3, 2})}, {noise({3, 2})});
    return Tensor(table);
  }));
  EXPECT_EQ(table.to_vector<float>(), before);
}

TEST_F(GpuIndexed, TopKPutsNanOnTopAndKeepsTheOrderOfEquals) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  const Tensor values = floats({-0.0F, -nan, infinity, 0, -infinity, nan, -0.0F});
  EXPECT_EQ(top_k(values, {.k = 7}).indices.to_vector<std::int64_t>(), (Integers{1, 5, 2, 0, 3, 6, 4}));
  EXPECT_EQ(top_k(values, {.k = 7, .largest = false}).indices.to_vector<std::int64_t>(),
            (Integers{4, 0, 3, 6, 2, 1, 5}));
}

TEST_F(GpuIndexed, StochasticRoundingGivesTheBitsOfTheCpu) {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    // At this rate a step is exact in f32, so only the rounding can differ. Each row is smaller, down to f16's
    // denormals.
    const Tensor sizes = Tensor::from_values(Floats{1, 0x1p-8F, 0x1p-16F}, {3, 1});
    const auto start = [&](const Engine& on) { return cast(test::noise({3, 101}) * sizes, dtype).to(on); };
    const auto stepped = [&](const Engine& on) {
      const Tensor first = start(on);
      const Tensor second = start(on).transpose();
      const Tensor gradient = start(on);
      sgd(Tensor::from_values(Floats{0x3p-10F}, 1, on), {first, second}, {gradient, gradient.transpose()}, {}, {}, {},
          random_state(7, on));
      return std::pair{first.to_vector<float>(), second.to_vector<float>()};
    };
    const auto found = stepped(engine());
    EXPECT_EQ(found, stepped(Engine()));
    EXPECT_NE(found.first, start(Engine()).to_vector<float>());
  }
}

TEST_F(GpuIndexed, LongSortsAndSumsMatchTheReference) {
  expect_all_conform({"top_k,k=5000/f32:3x5000", "top_k,k=1500,largest=false/bf16:2x11000",
                      "index_add/f32:2x3/i64:100000,range=0:1/f32:100000x3,range=0.4:0.5",
                      "scatter_add/f32:5000/i64:20000,range=0:4999/f32:20000",
                      "embedding_bag,mode=max/i64:2x5000,range=0:99/f32:100x3",
                      "mean_squared_error/f32:1100000/f32:1100000",
                      "cross_entropy/f32:2x3x20000/i64:2x20000,range=0:2/f32:3,range=0.2:2"});
}

TEST_F(GpuIndexed, ALongTranscriptCostsNoAccuracy) {
  expect_all_conform({"ctc_loss/f32:600x2x9,range=-8:-1/i64:2x150,range=1:8/i64:2,range=500:600/i64:2,range=100:150",
                      "ctc_loss_backward/none/f32:600x2x9,range=-8:-1/i64:2x150,range=1:8/i64:2,range=500:600/"
                      "i64:2,range=100:150"});
}

}  // namespace
}  // namespace ranvier::gpu_tests
