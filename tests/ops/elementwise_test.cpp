#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <numeric>
#include <vector>

#include "base/element.hpp"
#include "ops/accuracy.hpp"

namespace ranvier {
namespace {

using namespace expectations;
using Floats = std::vector<float>;

TEST(Scale, AddsTheBiasBeforeOrAfterAndReadsTheFactorWhenItRuns) {
  on_every_isa([] {
    const Tensor x = Tensor::from_values({1.0F, -2.0F}, {2});
    EXPECT_EQ(scale(x, Scale{.scale = 2, .bias = 3}).to_vector(), (Floats{5, -1}));
    EXPECT_EQ(scale(x, Scale{.scale = 2, .bias = 3, .bias_after_scale = false}).to_vector(), (Floats{8, 2}));

    const Primitive primitive(Engine(), Scale{.scale = 100});
    const Tensor factor = Tensor::full({1}, 2);
    primitive({x, factor}, {x});
    *factor.data<float>() = -3;
    primitive({x, factor}, {x});
    EXPECT_EQ(x.to_vector(), (Floats{-6, 12}));
  });
}

TEST(Elementwise, OutputFollowsTheFirstInputThatHasItsShape) {
  const Tensor first = Tensor::zeros({2, 3, 4, 5});
  const Tensor last = Tensor::zeros({2, 3, 4, 5}, DType::f32, Layout::channels_last);
  EXPECT_EQ((last + first).strides(), last.strides());
  EXPECT_EQ((first * last).strides(), first.strides());
  EXPECT_EQ((Tensor::zeros({3, 1, 1}) + last).strides(), last.strides());
  EXPECT_EQ(scale(last, Scale{.scale = 2}).strides(), last.strides());
}

TEST(Elementwise, IsRightAcrossManyBlocksAndTiles) {
  expect_conforms("add/f32:1x3x150x151,strides=1x1x453x3,output/f32:3x1x1");
  expect_conforms("multiply/f32:3000x20/f32:3000x1");
  expect_conforms("add/f32:300x301/f32:300x301,strides=1x300");
  expect_conforms("add/f32:3x20001/f32:3x20001,strides=1x3");
  expect_conforms("multiply/f32:3000x3x2x2/f32:3x1x2");
  expect_conforms("relu_backward/f32:50001,strides=-1/f32:50001,strides=2/out:0,strides=3");
  expect_conforms("relu/f32:1x16x1x1,strides=16x1x16x16");
  expect_conforms("greater/i64:300x201/i64:300x201,strides=1x300");
  expect_conforms("subtract/bf16:30x2001,output/bf16:30x1");
  expect_conforms("where/boolean:3000x1/f16:3000x20/f16:20");
}

TEST(Elementwise, StreamsAnOutputLargerThanTheCachesToAnyAddress) {
  const Engine engine = Engine::cpu({.threads = 2, .strict = true});
  const StreamScope scope(Stream::default_for(engine));
  constexpr std::int64_t count = 4'300'800;
  const Tensor memory = Tensor::empty({count + 32});
  const std::span<float> all(memory.data<float>(), count + 32);
  const auto expect_throughout = [&](const Op& op, TensorList inputs, const std::vector<Op>& epilogue, float added) {
    for (const std::size_t start : {1, 16}) {
      std::ranges::fill(all, -1.0F);
      Primitive(engine, op, {.epilogue = epilogue})(inputs, {Tensor::borrow(&all[start], inputs[0].shape())});
      std::int64_t wrong = 0;
      for (std::int64_t i = 0; i < count; ++i) wrong += all[start + i] != static_cast<float>(i) + added;
      EXPECT_EQ(wrong, 0) << to_string(op) << " of " << to_string(inputs[0].shape()) << " from element " << start;
      EXPECT_TRUE(all[start - 1] == -1 && all[start + count] == -1);
    }
  };
  std::vector<std::int32_t> integers(count);
  std::iota(integers.begin(), integers.end(), 0);
  const Tensor n = Tensor::borrow(integers.data(), {count});
  const Tensor x = cast(n, DType::f32);
  expect_throughout(Cast{}, {n}, {}, 0);
  expect_throughout(WeightedSum{{2, -1}}, {x, x}, {}, 0);
  for (const std::int64_t columns : {count, std::int64_t{21}, std::int64_t{64}}) {
    expect_throughout(Add{}, {x.view({-1, columns}), Tensor::full({columns}, 3)}, {Scale{.bias = 1}}, 4);
  }
}

TEST(Math, IsWithinFourUlpAtEverySize) {
  const Floats x = swept_floats();
  for (const Op& op : std::vector<Op>{Exp{}, Log{}, Rsqrt{}, Sin{}, Cos{}, Erf{}}) expect_accurate(op, {x}, 4);
  for (const double exponent : {-2.0, -1.0, -0.5, 0.0, 0.5, 3.0, 4.0, 5.0, -6.0, 1.7, -30.3, 1e-60, 0x1p24 + 1}) {
    expect_accurate(Pow{exponent}, {x}, 4);
  }
}

TEST(Math, IsCorrectlyRoundedWhereIeeeSaysSo) {
  const Floats x = swept_floats();
  for (const Op& op : std::vector<Op>{Sqrt{}, Square{}, Abs{}, Negate{}, Sign{}, Round{}, Floor{}, Ceil{}}) {
    expect_accurate(op, {x}, 0);
  }
}

TEST(Math, SineAndCosineAreAccurateNearTheirZeros) {
  Floats x;
  for (int i = 1; i < 180'000; ++i) x.push_back(static_cast<float>(i * std::numbers::pi / 2));
  expect_accurate(Sin{}, {x}, 4);
  expect_accurate(Cos{}, {x}, 4);
}

TEST(Elementwise, FollowsCForEveryPairOfSpecialValues) {
  Floats special{not_a_number};
  for (const float size :
       {0.0F, 1e-42F, 0.5F, 0.9999999F, 1.0F, 2.0F, 3.0F, 7.3F, 80.1F, 0x1p23F + 1, 1e30F, infinity}) {
    special.insert(special.end(), {size, -size});
  }
  Floats a;
  Floats b;
  for (const float value : special) {
    a.insert(a.end(), special.size(), value);
    b.insert(b.end(), special.begin(), special.end());
  }
  expect_accurate(Pow{}, {a, b}, 4);
  for (const Op& op : std::vector<Op>{Subtract{}, Divide{}, Minimum{}, Maximum{}, Equal{}, NotEqual{}, Less{},
                                      LessEqual{}, Greater{}, GreaterEqual{}}) {
    expect_accurate(op, {a, b}, 0);
  }
  EXPECT_TRUE(std::isnan(maximum(Tensor::full({}, 1), Tensor::full({}, not_a_number)).item()));
  EXPECT_TRUE(std::isnan(minimum(Tensor::full({}, not_a_number), Tensor::full({}, 1)).item()));
}

/// Repeated, so that both the vectors and the tail of a kernel meet each value.
template <class T>
Tensor repeated(std::initializer_list<T> values) {
  return Tensor::from_values(values, {1, std::ssize(values)}).broadcast_to({67, std::ssize(values)}).reshape({-1});
}

template <class T>
void expect_repeats(const Tensor& found, std::initializer_list<T> values) {
  EXPECT_EQ(found.to_vector<T>(), repeated(values).template to_vector<T>());
}

template <class T>
void expect_integer_corners() {
  constexpr T least = std::numeric_limits<T>::min();
  constexpr T most = std::numeric_limits<T>::max();
  const Tensor a = repeated<T>({7, -7, 7, least, most, 5, least});
  const Tensor b = repeated<T>({2, 2, -2, -1, 1, 0, 0});
  expect_repeats<T>(divide(a, b, {RoundingMode::trunc}), {3, -3, -3, least, most, 0, 0});
  expect_repeats<T>(divide(a, b, {RoundingMode::floor}), {3, -4, -4, least, most, 0, 0});
  expect_repeats<T>(a + b, {9, -5, 5, most, least, 5, least});
  expect_repeats<T>(a * b, {14, -14, -14, least, most, 0, 0});
  expect_repeats<T>(abs(a), {7, 7, 7, least, most, 5, least});
  expect_repeats<T>(a - b < a, {1, 1, 0, 0, 1, 0, 0});
}

TEST(Integers, WrapAroundAndNeverRaiseASignal) {
  on_every_isa([] {
    expect_integer_corners<std::int8_t>();
    expect_integer_corners<std::int16_t>();
    expect_integer_corners<std::int32_t>();
    expect_integer_corners<std::int64_t>();
  });
}

TEST(Logic, TakesAnyByteButZeroAsTrue) {
  on_every_isa([] {
    const Tensor bytes = repeated<std::uint8_t>({0, 2, 255});
    const Tensor odd = Tensor::borrow(bytes.data(), {DType::boolean, bytes.shape()});
    const Tensor yes = Tensor::full({}, 1, DType::boolean);
    for (const Tensor& same :
         {odd & yes, odd == yes, ~(odd ^ yes), cast(odd, DType::f32), cast(odd, DType::i64), where(odd, yes, ~yes)}) {
      expect_repeats<float>(same, {0, 1, 1});
    }
  });
}

TEST(Cast, AgreesWithTheReferenceBitForBitBetweenAllTypes) {
  using enum DType;
  std::vector<double> values{not_a_number};
  for (const double size : {0.0,
                            0.5,
                            0.99,
                            1.5,
                            127.9,
                            128.0,
                            255.5,
                            256.0,
                            257.0,
                            259.0,
                            2049.0,
                            2051.0,
                            32768.0,
                            65519.0,
                            65520.0,
                            0x1p-25,
                            0x3p-25,
                            0x1p-14,
                            1e-40,
                            0x1p31,
                            0x1p31 - 1,
                            0x1p24 + 0x1p16 + 1,
                            0x1p62,
                            1 + 0x1p-8 + 0x1p-40,
                            1 + 0x1p-11 + 0x1p-40,
                            3.4e38,
                            1e300,
                            double{infinity}}) {
    values.insert(values.end(), {size, -size});
  }
  const Tensor doubles = Tensor::from_values(values, {std::ssize(values)}).broadcast_to({3, std::ssize(values)});
  for (const DType from : {f32, f64, f16, bf16, i8, u8, i16, i32, i64, boolean}) {
    const Tensor x = Tensor::empty(doubles.shape(), from);
    detail::Array source = detail::to_array(doubles);
    // The greatest i64 is not a double.
    if (from == i64) std::ranges::replace_if(source.values, [](double value) { return value >= 0x1p63; }, 1);
    detail::store_array(source, x.data(), x.spec());
    for (const DType to : {f32, f64, f16, bf16, i8, u8, i16, i32, i64, boolean}) {
      std::vector<detail::Array> inputs{detail::to_array(x)};
      const Tensor expected = Tensor::empty(x.shape(), to);
      detail::store_array(detail::run_reference(Cast{to}, inputs)[0], expected.data(), expected.spec());
      on_every_isa([&] {
        const std::vector<double> found = cast(x, to).to_vector<double>();
        const std::vector<double> wanted = expected.to_vector<double>();
        for (std::size_t i = 0; i < found.size(); ++i) {
          if (std::isnan(found[i]) && std::isnan(wanted[i])) continue;
          ASSERT_TRUE(found[i] == wanted[i] && std::signbit(found[i]) == std::signbit(wanted[i]))
              << to_string(from) << ' ' << inputs[0].values[i] << " as " << to_string(to) << " is " << found[i];
        }
      });
    }
  }
}

TEST(Cast, TruncatesAndSaturatesFloatsButWrapsIntegers) {
  on_every_isa([] {
    const Tensor x = repeated({not_a_number, -1.9F, 1e10F, -infinity});
    expect_repeats<std::int32_t>(cast(x, DType::i32), {0, -1, INT32_MAX, INT32_MIN});
    expect_repeats<std::uint8_t>(cast(x, DType::u8), {0, 0, 255, 0});
    expect_repeats<std::int8_t>(cast(repeated<std::int64_t>({200, INT64_MAX}), DType::i8), {-56, -1});
    // Rounded to a double first, this would be a tie.
    constexpr std::int64_t above_tie = (std::int64_t{257} << 52) + 1;
    expect_repeats<float>(cast(repeated({above_tie, -above_tie}), DType::bf16), {0x102p52F, -0x102p52F});
  });
}

TEST(Cast, RoundsEveryNarrowFloatAndEveryTieBetweenThem) {
  std::vector<std::uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  for (const DType narrow : {DType::f16, DType::bf16}) {
    const Tensor all = Tensor::borrow(bits.data(), {narrow, {std::ssize(bits)}});
    Floats values = all.to_vector();
    const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    on_every_isa([&] { EXPECT_TRUE(std::ranges::equal(cast(all, DType::f32).to_vector(), values, same)); });

    for (std::size_t i = 1; i < bits.size(); ++i) values.push_back(values[i - 1] / 2 + values[i] / 2);
    values.push_back(std::bit_cast<float>(0x7f80'0001));
    Floats expected;
    for (const float value : values) {
      std::uint16_t rounded = 0;
      detail::store_element(&rounded, narrow, 0, value);
      expected.push_back(static_cast<float>(detail::load_element(&rounded, narrow, 0)));
    }
    const Tensor x = Tensor::from_values(values, {std::ssize(values)});
    on_every_isa([&] { EXPECT_TRUE(std::ranges::equal(cast(x, narrow).to_vector(), expected, same)); });
  }
}

TEST(Elementwise, RejectsAnOutputThatOverlapsAnInputAtAnOffset) {
  const Tensor x = Tensor::full({9}, -1);
  EXPECT_THROW(call(Relu{}, {x.slice(0, 0, 8)}, {x.slice(0, 1, 9)}), Error);
  EXPECT_THROW(call(Scale{}, {x, x.slice(0, 0, 1)}, {x}), Error);
  EXPECT_EQ(x.to_vector(), Floats(9, -1));
}

TEST(Elementwise, ErrorsNameTheOperands) {
  const Tensor x = Tensor::zeros({2, 3});
  expect_error(ErrorCode::invalid_argument,
               "add: a [2,3] and b [4] do not broadcast: sizes must be equal or 1, counting from the last axis",
               [&] { add(x, Tensor::zeros({4})); });
  expect_error(ErrorCode::invalid_type, "multiply: b [3] is f64, but must be f32 like a",
               [&] { multiply(x, Tensor::zeros({3}, DType::f64)); });
  const Tensor n = Tensor::zeros({3}, DType::i32);
  const Tensor m = Tensor::zeros({3}, DType::i32);
  expect_error(ErrorCode::invalid_type, "divide: a [3] is i32, so rounding_mode must be trunc or floor",
               [&] { n / m; });
  expect_error(ErrorCode::invalid_type, "divide: a [2,3] is f32, but must be of an integer type",
               [&] { divide(x, x, {RoundingMode::floor}); });
  expect_error(ErrorCode::invalid_type, "logical_and: a [3] is i32, but must be boolean", [&] { logical_and(n, n); });
  expect_error(ErrorCode::invalid_type, "negate: input [3] is boolean", [&] { negate(n == m); });
  expect_error(ErrorCode::invalid_type, "where: condition [3] is i32, but must be boolean", [&] { where(n, x, x); });
  expect_error(ErrorCode::invalid_argument, "where: condition [3] and b [2] do not broadcast",
               [&] { where(n == m, Tensor::zeros({1}), Tensor::zeros({2})); });
  expect_error(ErrorCode::invalid_argument, "cast: dtype is none", [&] { cast(x, DType::none); });
  expect_error(ErrorCode::invalid_argument,
               "weighted_sum: there are 2 weights, but there must be none, or one for each",
               [&] { weighted_sum({x, x, x}, {{1, 2}}); });
  expect_error(ErrorCode::invalid_type, "weighted_sum: input 1 [3] is i32, but must be f32 like input 0",
               [&] { weighted_sum({x, n}); });
  expect_error(ErrorCode::invalid_argument, "scale: factor has shape [2,3], but must have one element",
               [&] { scale(x, x); });
}

}  // namespace
}  // namespace ranvier
