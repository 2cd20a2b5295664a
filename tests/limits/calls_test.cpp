// The limits on calls, which docs/limits.md states, and calls that once went wrong in place of being refused.
#include "check/instance.hpp"
#include "core/support.hpp"

namespace ranvier::test {
namespace {

constexpr std::int64_t two_to(int power) { return std::int64_t{1} << power; }

Explanation plan_of(const Op& op, const std::vector<TensorSpec>& inputs) {
  return Primitive(Engine(), op).explain(inputs);
}

TEST(CallLimits, ATensorSpans2To62Bytes) {
  const Tensor byte = Tensor::zeros({}, DType::u8);
  const Tensor longest = byte.broadcast_to({two_to(62)});
  EXPECT_EQ(longest.slice(0, {}, {}, INT64_MAX).size(0), 1);
  EXPECT_EQ(Primitive(Engine(), Slice{.steps = INT64_MAX}).output_specs({longest.spec()})[0].shape, Dims(1));
  EXPECT_TRUE(rejects("more than 2^62 bytes", [&] { byte.broadcast_to({two_to(62) + 1}); }));
  EXPECT_TRUE(rejects("more than 2^62 bytes", [&] { Tensor::from_spec({DType::u8, 2, two_to(62)}); }));
}

TEST(CallLimits, HoldBesideAnOpenSize) {
  const Dims shape{open_dim, two_to(40), two_to(40)};
  EXPECT_TRUE(rejects("too large", [&] { Primitive(Engine(), Relu{}).output_specs({{DType::f32, shape}}); }));
  const auto same = [](TensorList inputs) { return std::vector{inputs[0]}; };
  EXPECT_TRUE(rejects("too large", [&] { Graph::trace({{.shape = shape}}, same); }));
}

TEST(CallLimits, AnOperandHas2To44Elements) {
  EXPECT_NO_THROW(plan_of(Relu{}, {{DType::f32, two_to(44)}}));
  EXPECT_TRUE(rejects("2^44", [] { plan_of(Sum{}, {{DType::f32, two_to(44) + 1, 0}}); }));
  EXPECT_TRUE(rejects("2^44", [] { plan_of(Relu{}, {{DType::f32, 2, two_to(44)}}); }));
  EXPECT_TRUE(rejects("2^44", [] { plan_of(Add{}, {{DType::f32, {two_to(23), 1}}, {DType::f32, two_to(22)}}); }));
}

TEST(CallLimits, ACallTakes2To56Operations) {
  const auto square = [](int power) { return TensorSpec{DType::f32, {two_to(power), two_to(power)}}; };
  EXPECT_NO_THROW(plan_of(Matmul{}, {square(18), square(18)}));
  EXPECT_TRUE(rejects("2^56", [&] { plan_of(Matmul{}, {square(19), square(19)}); }));
}

TEST(CallLimits, APoolOfGreatDepthIsPlanned) {
  // The depths of the input and the output overflow if they are multiplied, as a sanitizer shows.
  const TensorSpec input{DType::f32, {1, 1, two_to(35) - 1, 8, 32}};
  EXPECT_EQ(plan_of(MaxPool{.kernel = {1, 4, 4}}, {input}).outputs[0].shape, (Dims{1, 1, two_to(35) - 1, 2, 8}));
}

TEST(Accumulation, OfBooleansIsRefused) {
  const Primitive primitive(Engine(), LogicalNot{}, {.accumulate = true});
  EXPECT_TRUE(throws(ErrorCode::invalid_type, "booleans", [&] { primitive.explain({{DType::boolean, 1440}}); }));
}

TEST(Epilogue, OfACallWithNoOutputIsRefused) {
  const check::Case step = check::parse_case("adagrad/f32:/i32:/f32:3/f32:3/f32:3");
  const check::Instance plain(step, Engine());
  const Primitive primitive(Engine(), step.op, {.epilogue = {Abs{}}});
  EXPECT_TRUE(rejects("no output for an epilogue", [&] { primitive(plain.inputs); }));
  EXPECT_TRUE(rejects("no output for an epilogue",
                      [&] { Graph::trace({}, [&](TensorList) { return primitive(plain.inputs); }); }));
}

TEST(Messages, ShowNoStridesForSizesThatCannotBeMultiplied) {
  EXPECT_EQ(to_string(TensorSpec{DType::f32, {two_to(62) + 1, 5}, {1, 1}}), "f32[4611686018427387905,5]");
  EXPECT_TRUE(rejects("[?,?] needs 2 axes", [] {
    Graph::trace({{.shape = {open_dim, open_dim}}},
                 [](TensorList inputs) { return std::vector{inputs[0].permute(0)}; });
  }));
}

}  // namespace
}  // namespace ranvier::test
