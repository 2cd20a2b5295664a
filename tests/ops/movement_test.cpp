#include <numeric>

#include "cpu/kernels/transpose.hpp"
#include "ops/expectations.hpp"

namespace ranvier {
namespace {

using namespace expectations;
using Floats = std::vector<float>;

using detail::Index;

Tensor counting(const Dims& shape) {
  Floats values(static_cast<std::size_t>(detail::element_count(shape)));
  std::iota(values.begin(), values.end(), 0.0F);
  return Tensor::from_values(values, shape);
}

TEST(CopyMatrix, MovesEveryElementAndNoOtherAtEveryEdge) {
  Floats from(3000);
  std::iota(from.begin(), from.end(), 0.0F);
  const std::vector<Index> sizes{1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 20, 21, 37};
  for (const detail::cpu::Isa isa : detail::cpu::available_isas()) {
    for (const Index rows : sizes) {
      for (const Index columns : sizes) {
        const std::vector<Dims> distinct{{columns, 1}, {1, rows}, {columns + 1, 1}, {1, rows + 3}, {2 * columns, 2}};
        std::vector<Dims> any = distinct;
        any.insert(any.end(), {{0, 1}, {1, 0}});
        for (const Dims& in : any) {
          for (const Dims& out : distinct) {
            Floats to(static_cast<std::size_t>(rows * out[0] + columns * out[1] + 32), -1);
            Floats expected = to;
            for (Index r = 0; r < rows; ++r) {
              for (Index c = 0; c < columns; ++c) expected[16 + r * out[0] + c * out[1]] = from[r * in[0] + c * in[1]];
            }
            detail::cpu::transpose_kernels(isa).copy_matrix({from.data(), in[0], in[1]}, {&to[16], out[0], out[1]},
                                                            rows, columns);
            ASSERT_TRUE(to == expected) << to_string(isa) << ": " << rows << "x" << columns << ", " << in << " to "
                                        << out;
          }
        }
      }
    }
  }
}

TEST(Copy, KeepsBitsThatAFloatOrADoubleWouldLose) {
  on_every_isa([] {
    // As f32 these are signalling NaNs.
    std::vector<std::int32_t> words(400);
    std::iota(words.begin(), words.end(), 0x7f800001);
    const Tensor narrow = Tensor::from_values(words, {1, 20, 20}).to(Layout::channels_last).to(Layout::contiguous);
    EXPECT_TRUE(std::equal(words.begin(), words.end(), narrow.data<std::int32_t>()));

    const std::int64_t odd = (std::int64_t{1} << 62) + 1;
    const Tensor wide = Tensor::from_values({odd}, {1});
    EXPECT_EQ(copy(wide).data<std::int64_t>()[0], odd);
    EXPECT_EQ(concat({wide, wide}).data<std::int64_t>()[1], odd);
  });
}

TEST(Copy, IsRightAcrossManyBlocks) {
  expect_conforms("copy/f32:2x70x600/out:0,strides=42000x1x70");
  expect_conforms("copy/f32:20001x3,strides=1x20001/out:0,strides=3x1");
  expect_conforms("copy/u8:3x20001,strides=1x3,range=0:255/out:0,strides=20001x1");
  expect_conforms("copy/f16:300x200,strides=-200x-1");
  expect_conforms("concat,axis=1/f32:900x50/f32:900x0/f32:900x3,strides=1x900/f32:900x61");
}

TEST(Copy, BroadcastsIntoAView) {
  const Tensor x = Tensor::zeros({2, 3});
  copy_into(x.slice(1, 1), Tensor::from_values({5.0F, 7.0F}, {2, 1}));
  EXPECT_EQ(x.to_vector(), (Floats{0, 5, 5, 0, 7, 7}));
}

TEST(Copy, RejectsAnOutputThatOverlapsItsInput) {
  const Tensor x = counting({2, 2});
  EXPECT_THROW(copy_into(x, x.transpose()), Error);
  EXPECT_EQ(x.to_vector(), (Floats{0, 1, 2, 3}));
}

TEST(Reshape, CopiesOnlyWhenNoViewWillDo) {
  const Tensor x = counting({2, 3});
  EXPECT_EQ(x.reshape({3, -1}).data(), x.data());
  EXPECT_EQ(x.to(Layout::contiguous).data(), x.data());
  EXPECT_EQ(x.transpose().reshape({-1}).to_vector(), (Floats{0, 3, 1, 4, 2, 5}));
  EXPECT_THROW(x.reshape({4}), Error);
  EXPECT_THROW(Tensor().to(Layout::contiguous), Error);
}

TEST(Copy, RejectsALayoutThatDoesNotExist) {
  expect_error(ErrorCode::invalid_argument, "layout must be contiguous or channels_last, but is 2",
               [] { copy(Tensor::zeros({2}), {static_cast<Layout>(2)}); });
}

TEST(Concat, StaysChannelsLastWhenAnAxisOfSizeOneHidesIt) {
  const auto last = [](const Dims& shape) { return Tensor::zeros(shape, DType::f32, Layout::channels_last); };
  EXPECT_TRUE(concat({last({2, 1, 4, 5}), last({2, 3, 4, 5})}, {.axis = 1}).has_layout(Layout::channels_last));
  EXPECT_TRUE(concat({last({2, 3, 1, 5}), last({2, 3, 1, 5})}, {.axis = 2}).has_layout(Layout::channels_last));
}

TEST(Concat, ErrorsNameTheInput) {
  const Tensor x = Tensor::zeros({2, 3});
  expect_error(ErrorCode::invalid_argument,
               "concat: input 2 [2,4] has size 4 on axis 1, but those before it have 3; only axis 0 may differ",
               [&] { concat({x, x, Tensor::zeros({2, 4})}); });
  expect_error(ErrorCode::invalid_argument, "concat: input 1 [3] must have as many axes as input 0 [2,3]",
               [&] { concat({x, Tensor::zeros({3})}); });
  expect_error(ErrorCode::invalid_type, "concat: input 1 is u8, but input 0 is f32",
               [&] { concat({x, Tensor::zeros({2, 3}, DType::u8)}); });
  expect_error(ErrorCode::invalid_argument, "concat: expects at least one input, but was given none",
               [&] { concat(std::vector<Tensor>()); });
  EXPECT_THROW(concat({x}, {.axis = 2}), Error);
}

}  // namespace
}  // namespace ranvier
