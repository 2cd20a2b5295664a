// bf16 and f16 in the ops that pass over their tensors once: where they are rounded, and how optimisers train them.
#include <bit>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "base/element.hpp"
#include "core/reference.hpp"
#include "ops/expectations.hpp"

namespace ranvier::expectations {
namespace {

using Floats = std::vector<float>;
constexpr DType narrow_types[] = {DType::bf16, DType::f16};

Tensor drawn(const Dims& shape, std::int64_t seed, DType dtype) {
  return uniform(random_state(seed), {.shape = shape, .low = -3, .high = 3, .dtype = dtype});
}
Tensor widened(const Tensor& x) { return cast(x, DType::f32); }
bool same_values(const Tensor& a, const Tensor& b) { return all(equal(a, b)).item() == 1; }
bool is_all(const Tensor& x, double value) { return same_values(x, Tensor::full({}, value, x.dtype())); }
/// The same values, with the axes in the opposite order in memory.
Tensor transposed_copy(const Tensor& x) {
  return call(Op("copy"), {x}, {Tensor::empty({x.size(1), x.size(0)}, x.dtype()).permute({1, 0})})[0];
}

TEST(NarrowRounding, IsRightInEveryLaneForTiesOverflowDenormalsAndNan) {
  const std::uint32_t cases[] = {0x3f80'8000, 0x3f80'8001, 0x3f80'7fff, 0x3f81'8000, 0x3f81'7fff,
                                 0x3f80'1000, 0x3f80'1001, 0x3f80'3000,  // Ties.
                                 0x7f7f'7fff, 0x7f7f'8000, 0x7f7f'ffff, 0x477f'efff, 0x477f'f000,
                                 0x7f80'0000,  // Overflow.
                                 0x0000'0000, 0x0000'8000, 0x0000'8001, 0x0001'8000, 0x007f'ffff,
                                 0x3300'0000, 0x3300'0001, 0x387f'e000,                             // Denormals.
                                 0x7f80'0001, 0x7fbf'ffff, 0x7fc0'0000, 0x7fff'8000, 0x7fff'ffff};  // NaN.
  // Each stands alone among ones, in each lane of two vectors.
  constexpr std::size_t spacing = 33;
  Floats values;
  for (const std::uint32_t bits : cases) {
    for (std::size_t i = 0; i < 2 * spacing; ++i) {
      values.push_back(std::bit_cast<float>(i < spacing ? bits : bits | 0x8000'0000));
      values.insert(values.end(), spacing - 1, 1);
    }
  }
  for (const DType dtype : narrow_types) {
    on_every_isa([&] {
      const Tensor x = Tensor::from_values(values, {std::ssize(values)});
      // The second goes through tiles, and the third through no whole vector.
      for (const Tensor& part : {x, x.slice(0, 0, x.size(0), spacing), x.view({x.size(0) / 33, 33}).slice(1, 0, 3)}) {
        const Floats given = part.to_vector();
        const Floats found = cast(part, dtype).to_vector();
        for (std::size_t i = 0; i < given.size(); ++i) {
          std::uint16_t bits = 0;
          detail::store_element(&bits, dtype, 0, given[i]);
          const double wanted = detail::load_element(&bits, dtype, 0);
          ASSERT_TRUE(std::isnan(wanted) ? std::isnan(found[i])
                                         : found[i] == wanted && std::signbit(found[i]) == std::signbit(wanted))
              << std::hexfloat << given[i] << " as " << to_string(dtype) << " is " << found[i];
        }
      }
    });
  }
}

TEST(NarrowRounding, ComparisonsFollowThoseOfF32) {
  const Floats values{not_a_number, -infinity, -2, -1, -0x1p-20F, -0.0F, 0, 0x1p-20F, 1, 2, infinity, -not_a_number};
  on_every_isa([&] {
    const Tensor a = Tensor::from_values(values, {std::ssize(values), 1});
    const Tensor b = Tensor::from_values(values, {std::ssize(values)});
    for (const DType dtype : narrow_types) {
      for (const char* name : {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}) {
        EXPECT_TRUE(same_values(call(Op(name), {cast(a, dtype), cast(b, dtype)})[0], call(Op(name), {a, b})[0]))
            << name;
      }
    }
  });
}

TEST(NarrowRounding, AChainAndItsAccumulationAreRoundedOnce) {
  on_every_isa([] {
    const Primitive chain(Stream::current().engine(), Multiply{}, {.epilogue = {Tanh{}, Add{}}, .accumulate = true});
    for (const DType dtype : narrow_types) {
      const Tensor a = drawn({70, 101}, 1, dtype);
      const Tensor bias = drawn({101}, 2, dtype);
      for (const Tensor& b :
           {drawn({70, 101}, 3, dtype), transposed_copy(drawn({70, 101}, 3, dtype)), drawn({70, 1}, 3, dtype)}) {
        const Tensor found = drawn({70, 101}, 4, dtype);
        const Tensor wanted = cast(tanh(widened(a) * widened(b)) + widened(bias) + widened(found), dtype);
        chain.run(Stream::current(), {a, b, bias}, {found});
        EXPECT_TRUE(same_values(found, wanted));
      }
    }
  });
}

TEST(NarrowRounding, AWeightedSumOfManyLayoutsIsRoundedOnce) {
  on_every_isa([] {
    std::vector<Tensor> narrow;
    std::vector<Tensor> wide;
    for (std::int64_t i = 0; i < 9; ++i) {
      const Tensor term = drawn({i == 6 ? 1 : 150, 300 + i}, i, DType::bf16).slice(1, 0, 300);
      narrow.push_back(i == 7 ? transposed_copy(term) : term);
      wide.push_back(widened(term));
    }
    EXPECT_TRUE(
        same_values(weighted_sum(narrow), cast(std::reduce(wide.begin() + 1, wide.end(), wide[0]), DType::bf16)));
  });
}

TEST(NarrowRounding, RepeatedIndicesAndBordersAreSummedInF32) {
  // Added one by one, ones stop at 256 in bf16. Added in parts, these are rounded down where the whole is not.
  constexpr std::int64_t terms = 1029;
  on_every_isa([] {
    const auto filled = [](const Dims& shape, double value) { return Tensor::full(shape, value, DType::bf16); };
    const Tensor indices = Tensor::zeros({terms}, DType::i64);
    EXPECT_TRUE(is_all(index_add(filled({1, 40}, 0), indices, filled({terms, 40}, 1)), 1032));
    EXPECT_TRUE(is_all(index_add(filled({1, 40}, 65536), indices.slice(0, 0, 257), filled({257, 40}, 1)), 66048));
    EXPECT_TRUE(is_all(scatter_add(filled({1, 3}, 256), Tensor::zeros({2, 3}, DType::i64), filled({2, 3}, 1)), 258));
    EXPECT_TRUE(is_all(embedding_backward(filled({terms, 40}, 1), indices, filled({1, 40}, 0)), 1032));
    EXPECT_TRUE(is_all(embedding_bag(indices.view({1, terms}), filled({1, 40}, 1), {}, {}, {BagMode::sum}), 1032));
    const Pad edges{.padding = terms / 2, .axes = 1, .mode = PadMode::replicate};
    EXPECT_TRUE(is_all(pad_backward(filled({3, terms}, 1), filled({3, 1}, 0), edges), 1032));
  });
  expect_conforms("pad_backward,padding=2x1,padding_end=2x2,mode=reflect/bf16:3x40x54x53/bf16:3x40x50x50");
  expect_conforms("scatter_add/f16:50x700/i64:300x700,range=0:49/f16:300x700");
}

TEST(NarrowStreaming, ResultsThatOverflowTheCachesAreThoseOfF32Rounded) {
  const Engine engine = Engine::cpu({.threads = 2, .strict = true});
  const StreamScope scope(Stream::default_for(engine));
  const Dims shape{9, 8, 1001, 128};
  const Tensor x = drawn(shape, 1, DType::bf16);
  const Tensor table = drawn({1001, 64}, 2, DType::f32);
  const auto expect_as_f32 = [&](const Op& op, std::vector<Tensor> inputs) {
    for (const std::int64_t offset : {0, 3}) {
      const Tensor found =
          Tensor::full({x.element_count() + offset}, not_a_number, DType::bf16).slice(0, offset).view(shape);
      call(op, inputs, {found});
      std::vector<Tensor> wide;
      for (const Tensor& input : inputs) wide.push_back(input.dtype() == DType::bf16 ? widened(input) : input);
      EXPECT_TRUE(same_values(found, cast(call(op, wide)[0], DType::bf16))) << op.name() << " at " << offset;
    }
  };
  expect_as_f32(Multiply{}, {x, drawn({128}, 3, DType::bf16)});
  expect_as_f32(HuberLoss{Reduction::none}, {x, relu(x)});
  expect_as_f32(Mish{}, {x});
  expect_as_f32(MishBackward{}, {relu(x), x});
  expect_as_f32(Dropout{}, {x, random_state(4)});
  expect_as_f32(RotaryEmbedding{}, {x, table, table});
}

/// Every bit pattern of a narrow type, in a scrambled order, again and again.
Tensor every_pattern(const Dims& shape, DType dtype, std::uint16_t odd_step) {
  const Tensor x = Tensor::empty(shape, dtype);
  auto* bits = static_cast<std::uint16_t*>(x.data());
  for (std::int64_t i = 0; i < x.element_count(); ++i) bits[i] = static_cast<std::uint16_t>((i + i / 65536) * odd_step);
  return x;
}

/// Any NaN matches any other.
bool same_bits(const Tensor& a, const Tensor& b) {
  const int infinite = a.dtype() == DType::bf16 ? 0x7f80 : 0x7c00;
  const auto* x = static_cast<const std::uint16_t*>(a.data());
  const auto* y = static_cast<const std::uint16_t*>(b.data());
  for (const std::uint16_t* end = x + a.element_count(); x != end; ++x, ++y) {
    if (*x != *y && ((*x & 0x7fff) <= infinite || (*y & 0x7fff) <= infinite)) return false;
  }
  return true;
}

TEST(NarrowStreaming, TablesGiveTheBitsOfArithmeticForEveryValue) {
  const Gelu tanh_gelu{GeluApproximation::tanh};
  const std::vector<Op> forward{Elu{0.5}, Erf{},   Exp{},     Gelu{},      tanh_gelu, Log{},
                                Mish{},   Rsqrt{}, Sigmoid{}, Softplus{2}, Swish{3},  Tanh{}};
  const std::vector<Op> backward{EluBackward{{0.5}}, GeluBackward{},        GeluBackward{tanh_gelu},
                                 MishBackward{},     SoftplusBackward{{2}}, SwishBackward{{3}}};
  // The whole is just large enough for a table on two threads, and its halves are not. Rows start anywhere in a line.
  constexpr std::int64_t rows = 1050;
  for (const DType dtype : narrow_types) {
    const Tensor x = every_pattern({rows, 1003}, dtype, 40503).slice(1, 2, 1003);
    const Tensor dy = every_pattern({rows, 1001}, dtype, 77);
    const auto expect_as_halves = [&](const Op& op, const std::vector<Tensor>& inputs) {
      const Tensor wanted = Tensor::empty(x.shape(), dtype);
      for (const std::int64_t first : {std::int64_t{0}, rows / 2}) {
        std::vector<Tensor> halves;
        for (const Tensor& input : inputs) halves.push_back(input.slice(0, first, first + rows / 2));
        call(op, halves, {wanted.slice(0, first, first + rows / 2)});
      }
      EXPECT_TRUE(same_bits(call(op, inputs)[0], wanted)) << op.name() << " of " << to_string(dtype);
      std::vector<Tensor> in_place = inputs;
      in_place[0] = call(Op("copy"), {inputs[0]})[0];
      call(op, in_place, {in_place[0]});
      EXPECT_TRUE(same_bits(in_place[0], wanted)) << op.name() << " in place, of " << to_string(dtype);
    };
    on_every_isa([&] {
      for (const Op& op : forward) expect_as_halves(op, {x});
      for (const Op& op : backward) expect_as_halves(op, {dy, x});
      EXPECT_EQ(Primitive(Stream::current().engine(), Mish{}).explain({x.spec()}).kernel, "tabulated");
    });
  }
}

// Each of these updates is an eighth of an ulp of a bf16 below 1.
constexpr int tiny_steps = 256;
constexpr double tiny_update = 0x1p-11;

TEST(NarrowTraining, TinyUpdatesMoveAWeightWithAMasterOrAtRandomButNotOtherwise) {
  on_every_isa([] {
    const Dims shape{4, 250};
    const Tensor rate = Tensor::full({}, tiny_update);
    const Tensor gradient = Tensor::full(shape, 1, DType::bf16);
    const Tensor indices = Tensor::from_values<std::int64_t>({3, 1, 2, 0}, {4});
    const auto ones = [&](DType dtype) { return Tensor::full(shape, 1, dtype); };
    const Tensor plain = ones(DType::bf16);
    const Tensor masters[] = {ones(DType::f32), ones(DType::f32)};
    const Tensor rounded[] = {ones(DType::bf16), ones(DType::bf16)};
    const Tensor at_random[] = {ones(DType::bf16), ones(DType::bf16)};
    const Tensor generator = random_state(1);
    for (int step = 0; step < tiny_steps; ++step) {
      sgd(rate, {plain}, {gradient});
      sgd(rate, {masters[0]}, {gradient}, {}, {}, {rounded[0]});
      sparse_sgd(rate, masters[1], indices, gradient, {}, rounded[1]);
      sgd(rate, {at_random[0]}, {gradient}, {}, {}, {}, advance_random_state(generator));
      sparse_sgd(rate, at_random[1], indices, gradient, {}, {}, advance_random_state(generator));
    }
    EXPECT_TRUE(is_all(plain, 1));
    for (int i = 0; i < 2; ++i) {
      EXPECT_TRUE(is_all(rounded[i], 1 - tiny_steps * tiny_update));
      // One weight deviates by √(256 · ⅛ · ⅞) ulp, which is 0.021, and the mean of 1,000 by 0.00065.
      EXPECT_NEAR(mean(widened(at_random[i])).item(), 1 - tiny_steps * tiny_update, 0.003);
      EXPECT_NEAR(std::sqrt(variance(widened(at_random[i])).item()), 0.021, 0.003);
    }
  });
}

TEST(NarrowTraining, StochasticRoundingHasTheReferencesBitsInAnyLayoutAndOnAnyThreads) {
  // These steps are exact in f32, so that the random bits alone decide. The scale takes f16 into its denormals.
  const Sgd options{.momentum = 0.5};
  const auto drawn_bits = [](const Dims& shape, std::int64_t seed, DType dtype, double scale) {
    return cast(floor(drawn(shape, seed, DType::f32) * 40) * scale, dtype);
  };
  for (const auto& [dtype, scale] : {std::pair{DType::bf16, 1.0}, {DType::f16, 1.0}, {DType::f16, 0x1p-20}}) {
    std::vector<Tensor> inputs{Tensor::full({}, 0x1p-9)};
    for (std::int64_t list = 0; list < 3; ++list) {
      inputs.push_back(drawn_bits({123, 301}, list, dtype, list == 1 ? scale / 8 : scale));
      inputs.push_back(drawn_bits({37, 9}, list, list == 0 ? dtype : DType::f32, scale));
    }
    inputs.push_back(random_state(7));
    std::vector<detail::Array> wanted;
    for (const Tensor& input : inputs) wanted.push_back(detail::to_array(input));
    detail::run_reference(options, wanted);

    const auto expect_bits = [&](bool transposed) {
      std::vector<Tensor> own;
      for (const Tensor& input : inputs) {
        own.push_back(transposed && input.rank() == 2 ? transposed_copy(input) : call(Op("copy"), {input})[0]);
      }
      call(options, own);
      for (std::size_t i = 0; i < own.size(); ++i) {
        EXPECT_TRUE(detail::to_array(own[i]).values == wanted[i].values) << to_string(dtype) << " input " << i;
      }
    };
    on_every_isa([&] {
      expect_bits(false);
      expect_bits(true);
    });
    const StreamScope scope(Stream::default_for(Engine::cpu({.threads = 5, .strict = true})));
    expect_bits(false);
  }
}

TEST(NarrowTraining, StochasticRoundingKeepsNanAndInfinity) {
  on_every_isa([] {
    for (const DType dtype : narrow_types) {
      const Tensor weights = Tensor::zeros({2, 70}, dtype);
      const Tensor gradients = Tensor::from_values(Floats{std::bit_cast<float>(0x7fff'ffff), infinity}, {2, 1});
      sgd(Tensor::full({}, 1), {weights}, {gradients.broadcast_to({2, 70})}, {}, {}, {}, random_state(1));
      EXPECT_EQ(any(equal(weights, weights).slice(0, 0, 1)).item(), 0);
      EXPECT_TRUE(is_all(weights.slice(0, 1, 2), -infinity));
    }
  });
}

TEST(NarrowTraining, ErrorsNameTheWrongTensor) {
  const Tensor rate = Tensor::full({}, 1);
  const auto of = [](DType dtype) { return Tensor::zeros({3}, dtype); };
  using enum DType;
  expect_error(ErrorCode::invalid_type, "sgd: a parameter of bf16 cannot be rounded to f16",
               [&] { sgd(rate, {of(bf16)}, {of(bf16)}, {}, {}, {of(f16)}); });
  expect_error(ErrorCode::invalid_type, "sgd: velocity 0 is bf16, but its parameter is f32",
               [&] { sgd(rate, {of(f32)}, {of(bf16)}, {of(bf16)}); });
  expect_error(ErrorCode::invalid_argument, "sgd: 1 parameters expect as many rounded_parameters, but there are 0",
               [&] { sgd(rate, {of(f32)}, {of(bf16)}, {}, {.output_dtype = bf16}); });
  expect_error(ErrorCode::invalid_argument, "sgd: state has shape [3]",
               [&] { sgd(rate, {of(bf16)}, {of(bf16)}, {}, {}, {}, of(i64)); });
}

}  // namespace
}  // namespace ranvier::expectations
