#include <bit>
#include <cmath>
#include <cstdint>
#include <utility>

#include "core/access.hpp"
#include "ops/contractions.hpp"

namespace ranvier {
namespace {

using namespace expectations;

TEST(Matmul, TakesAVectorAsARowOnTheLeftAndAColumnOnTheRight) {
  on_every_isa([] {
    const Tensor matrix = Tensor::from_values<float>({1, 2, 3, 4}, {2, 2});
    const Tensor vector = Tensor::from_values<float>({1, 10}, {2});
    EXPECT_EQ(matmul(vector, matrix).to_vector(), (Floats{31, 42}));
    EXPECT_EQ(matmul(matrix, vector).to_vector(), (Floats{21, 43}));
    EXPECT_EQ(matmul(matrix, vector).shape(), Dims{2});
    EXPECT_EQ(matmul(vector, vector).rank(), 0);
  });
}

TEST(Matmul, OneRowMeetsConstantPanelsSideBySideWithTheSameBitsOnAnyThreads) {
  for (const char* text :
       {"matmul/f32:1x37/f32:37x1029,const/f32:1029", "linear/f32:1x801/f32:150x801,const/f32:150",
        "conv/f32:1x1601x1x1/f32:583x1601x1x1,const/f32:583", "matmul/bf16:1x37/bf16:37x1029,const/bf16:1029",
        "conv/f16:1x801x1x1/f16:583x801x1x1,const/f16:583"}) {
    expect_conforms(text);
  }
}

TEST(Matmul, ManyRowsMeetASlabOfAChangingOperandBandByBand) {
  on_every_isa([] {
    // Two blocks of the sum, the second of odd length, and a ragged last panel.
    const Tensor a = small_integers({259, 801});
    const Tensor b = small_integers({801, 133});
    const Tensor bias = small_integers({133});
    const Tensor addend = small_integers({259, 133});
    const Tensor exact = abs(Primitive(Engine(), Matmul{}, {.constants = {b, bias}})({a})[0] + addend);
    const Primitive layer(Engine(), Matmul{}, {.epilogue = {Add{}, Abs{}}});
    for (const auto& [dtype, columns_first] :
         {std::pair{DType::f32, false}, {DType::f32, true}, {DType::bf16, false}}) {
      const Tensor right = columns_first ? b.transpose().to(Layout::contiguous).transpose() : cast(b, dtype);
      const std::vector inputs{cast(a, dtype), right, bias, cast(addend, dtype)};
      ASSERT_EQ(layer(inputs)[0].to_vector(), cast(exact, dtype).to_vector()) << columns_first;
    }
    const Primitive product(Engine(), Matmul{});
    EXPECT_EQ(product.explain({a.spec(), b.transpose().to(Layout::contiguous).transpose().spec()}).kernel,
              "tiles, in slabs");
  });
}

TEST(Matmul, OverNoTermsIsZeroOrTheBias) {
  on_every_isa([] {
    const Tensor a = Tensor::empty({16, 0});
    const Tensor y = Tensor::full({16, 16}, not_a_number);
    EXPECT_EQ(call(Matmul{}, {a, a.transpose()}, {y})[0].to_vector(), Floats(256, 0));
    EXPECT_EQ(matmul(a, a.transpose(), Tensor::full({16}, 7)).to_vector(), Floats(256, 7));
    EXPECT_EQ(matmul(a.transpose(), y).shape(), (Dims{0, 16}));
  });
}

TEST(Matmul, KeepsANanInItsRowEvenAgainstZeros) {
  on_every_isa([] {
    const Tensor a = small_integers({7, 9});
    a.data<float>()[2 * 9 + 8] = not_a_number;
    const Floats y = matmul(a, Tensor::zeros({9, 19})).to_vector();
    for (std::size_t i = 0; i < y.size(); ++i) ASSERT_EQ(y[i] != y[i], i / 19 == 2) << i;
  });
}

TEST(Matmul, IgnoresTheStridesOfAxesOfSizeOne) {
  on_every_isa([] {
    const Tensor plain = small_integers({1, 1, 16});
    const Tensor odd = plain.as_strided({1, 1, 16}, {5, 1, 1});
    const Primitive layer(Engine(), Matmul{}, {.constants = {small_integers({16, 8})}});
    EXPECT_EQ(layer({odd})[0].to_vector(), layer({plain})[0].to_vector());
    EXPECT_EQ(layer.explain({odd.spec()}).kernel, layer.explain({plain.spec()}).kernel);
  });
}

TEST(Matmul, TakesTransposesGapsRepeatsAndReversedAxes) {
  on_every_isa([] {
    const Dims shape{19, 19};
    std::vector<Tensor> views{small_integers({19}).broadcast_to(shape)};
    for (const Dims& strides : {Dims{1, 19}, Dims{23, 1}, Dims{40, 2}, Dims{-19, -1}}) {
      views.push_back(small_integers(shape, strides));
    }
    for (const Tensor& a : views) {
      for (const Tensor& b : views) expect_exact(Matmul{}, {a, b, a});
      expect_exact(Matmul{}, {a, a}, small_integers(shape, Dims{-1, 21}));
    }
  });
}

TEST(Matmul, ReachesOffsetsBeyond32Bits) {
  on_every_isa([] {
    for (int axis = 0; axis < 3; ++axis) {
      const Tensor a = far_apart({3, 3, 3}, Layout::contiguous, axis);
      expect_exact(Matmul{}, {a, a, a}, far_apart({3, 3, 3}, Layout::contiguous, axis));
    }
  });
}

TEST(Matmul, RepeatsItsBitsOverAStaleOutput) {
  on_every_isa([] {
    const Tensor a = scale(small_integers({50, 700}), {.scale = 0.37});
    const Tensor y = Tensor::full({50, 50}, not_a_number);
    const Floats expected = matmul(a, a.transpose()).to_vector();
    for (int i = 0; i < 10; ++i) ASSERT_EQ(call(Matmul{}, {a, a.transpose()}, {y})[0].to_vector(), expected);
  });
}

TEST(Matmul, NamesWhatIsWrongAndLeavesTheOutputAlone) {
  const Tensor a = small_integers({3, 3});
  const Tensor y = Tensor::full({3, 3}, 7);
  const auto rejects = [&](const std::string& words, TensorList inputs) {
    expect_error(ErrorCode::invalid_argument, words, [&] { call(Matmul{}, inputs, {y}); });
  };
  rejects("matmul: a [3,3] has 3 columns, but b [4,3] has 4 rows", {a, Tensor::empty({4, 3})});
  rejects("each needs at least one dimension", {a, Tensor::empty({})});
  rejects("a [2,3,3] and b [4,3,3] cannot be broadcast", {Tensor::empty({2, 3, 3}), Tensor::empty({4, 3, 3})});
  rejects("bias [2] cannot be broadcast to the result, which is [3,3]", {a, a, Tensor::empty({2})});
  rejects("b is required", {a});
  rejects("output overlaps b", {a, y.transpose()});
  expect_error(ErrorCode::invalid_argument, "overlaps itself",
               [&] { call(Matmul{}, {a, a}, {y.select(0, 0).broadcast_to({3, 3})}); });
  expect_error(ErrorCode::invalid_type, "b is i8, but since a is f32 it must be f32, bf16 or f16",
               [&] { call(Matmul{}, {a, Tensor::empty({3, 3}, DType::i8)}, {y}); });
  EXPECT_EQ(y.to_vector(), Floats(9, 7));
}

TEST(Matmul, RoundsOnceToNearestEvenAndKeepsEveryNan) {
  Floats values;
  for (const std::uint32_t high : {0x3f80U, 0x3f81U, 0xbfffU, 0x7f7fU, 0x7f80U, 0x7fffU, 0xffffU, 0x477fU}) {
    for (const std::uint32_t low : {0U, 1U, 0x1000U, 0x3000U, 0x7fffU, 0x8000U, 0x8001U, 0xffffU}) {
      values.push_back(std::bit_cast<float>(high << 16 | low));
    }
  }
  on_every_isa([&] {
    const Tensor row = Tensor::from_values(values, {1, 64});
    for (const DType dtype : {DType::bf16, DType::f16}) {
      const Floats expected = cast(row, dtype).to_vector();
      // Tall tiles round in registers, by pairs of vectors and of rows.
      for (const std::int64_t rows : {1, 23}) {
        for (const std::size_t columns : {8U, 12U, 24U, 64U}) {
          for (std::size_t first = 0; first + columns <= values.size(); first += 4) {
            const Tensor part = Tensor::from_values(Floats(&values[first], &values[first] + columns),
                                                    {1, static_cast<std::int64_t>(columns)});
            const Floats found = matmul(Tensor::full({rows, 1}, 1), part, {}, {.output_dtype = dtype}).to_vector();
            for (std::size_t i = 0; i < found.size(); ++i) {
              const std::size_t at = first + i % columns;
              ASSERT_TRUE(std::isnan(values[at]) ? std::isnan(found[i]) : found[i] == expected[at]) << at;
            }
          }
        }
      }
    }
  });
}

TEST(Matmul, GivesLargeNarrowConstantsTheSumsOfTheirF32Values) {
  on_every_isa([] {
    // Panels that stay narrow, of which the last is ragged, and a sum of several blocks.
    const Tensor b = small_integers({800, 2701});
    const Tensor a = small_integers({26, 800});
    const Tensor exact = matmul(a, b);
    for (const DType dtype : {DType::bf16, DType::f16}) {
      const Primitive layer(Engine(), Matmul{}, {.constants = {cast(b, dtype)}});
      for (const std::int64_t rows : {1, 2, 13, 26}) {
        const Tensor found = layer({cast(a.slice(0, 0, rows), dtype)})[0];
        ASSERT_EQ(found.to_vector(), cast(exact.slice(0, 0, rows), dtype).to_vector()) << rows;
      }
    }
  });
}

TEST(Matmul, GivesEachGradientTheTypeOfItsOperand) {
  const auto typed = [](const Dims& shape, DType dtype) { return cast(small_integers(shape), dtype); };
  for (const auto& [op, b_shape] :
       {std::pair<Op, Dims>{Matmul{}, {4, 4}}, {Matmul{}, {3, 1, 4, 4}}, {Linear{}, {4, 4}}}) {
    const std::vector inputs{typed({2, 5, 4}, DType::bf16), typed(b_shape, DType::f16), typed({4}, DType::f32)};
    const std::vector<Tensor> outputs = call(op, inputs);
    const std::vector<Tensor> gradients =
        detail::record_of(op).gradient(op, {inputs, outputs, outputs, {true, true, true}});
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      EXPECT_EQ(gradients[i].dtype(), inputs[i].dtype()) << to_string(op) << ' ' << i;
      EXPECT_EQ(gradients[i].shape(), inputs[i].shape()) << to_string(op) << ' ' << i;
    }
  }
}

TEST(Linear, PacksAConstantWeightAndFusesAnEpilogue) {
  const Primitive layer(Engine::cpu({.strict = true}), Linear{},
                        {.constants = {Tensor::from_values<float>({1, 2, 3, 4, -5, -6}, {3, 2}), Tensor::full({3}, 1)},
                         .epilogue = {Relu{}}});
  const Tensor x = Tensor::from_values<float>({1, 10}, {1, 2});
  EXPECT_EQ(layer({x})[0].to_vector(), (Floats{22, 44, 0}));
  EXPECT_EQ(layer.explain({x.spec()}).kernel, "tiles, prepacked");
}

TEST(Linear, NamesWhatIsWrong) {
  const Tensor weight = Tensor::zeros({4, 3});
  expect_error(ErrorCode::invalid_argument, "linear: weight [4,3] expects 3 input features, but input [3,4] has 4",
               [&] { linear(weight.transpose(), weight); });
  expect_error(ErrorCode::invalid_argument, "weight [3] must have two dimensions",
               [&] { linear(weight, weight.select(0, 0)); });
  expect_error(ErrorCode::invalid_argument, "bias has shape [3], but must have [4]",
               [&] { linear(weight, weight, Tensor::zeros({3})); });
}

}  // namespace
}  // namespace ranvier
