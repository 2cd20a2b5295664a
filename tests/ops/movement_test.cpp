#include <cmath>
#include <cstdint>
#include <numeric>

#include "base/element.hpp"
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
  Floats values(3100);
  std::iota(values.begin(), values.end(), 0.0F);
  const float* from = &values[100];
  const std::vector<Index> sizes{1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 20, 21, 37};
  for (const detail::cpu::Isa isa : detail::cpu::available_isas()) {
    for (const Index rows : sizes) {
      for (const Index columns : sizes) {
        const std::vector<Dims> distinct{{columns, 1}, {1, rows}, {columns + 1, 1}, {1, rows + 3}, {2 * columns, 2}};
        std::vector<Dims> any = distinct;
        any.insert(any.end(), {{0, 1}, {1, 0}, {columns, -1}});
        for (const Dims& in : any) {
          for (const Dims& out : distinct) {
            Floats to(static_cast<std::size_t>(rows * out[0] + columns * out[1] + 32), -1);
            Floats expected = to;
            for (Index r = 0; r < rows; ++r) {
              for (Index c = 0; c < columns; ++c) expected[16 + r * out[0] + c * out[1]] = from[r * in[0] + c * in[1]];
            }
            detail::cpu::transpose_kernels(isa).copy_matrix({from, in[0], in[1]}, {&to[16], out[0], out[1]}, rows,
                                                            columns);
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

TEST(Copy, TransposesElementsOfEveryWidthAtEveryEdge) {
  on_every_isa([] {
    for (const DType dtype : {DType::u8, DType::i16, DType::i64}) {
      for (const Index rows : {2, 3, 4, 5, 8, 11, 16, 19, 70}) {
        for (const Index columns : {3, 7, 16, 37}) {
          const Tensor x = Tensor::empty({rows, columns}, dtype);
          for (Index i = 0; i < rows * columns; ++i)
            detail::store_element(x.data(), dtype, i, static_cast<double>(i % 251));
          const Tensor transposed = x.transpose().to(Layout::contiguous);
          ASSERT_EQ(transposed.to_vector(), x.transpose().to_vector()) << to_string(x.spec());
          ASSERT_EQ(transposed.transpose().to(Layout::contiguous).to_vector(), x.to_vector()) << to_string(x.spec());
        }
      }
    }
  });
}

TEST(Movement, IsRightAcrossManyChunks) {
  expect_conforms("concat/f32:700x50/f32:1x50/f32:0x50/f32:400x50,strides=1x400");
  expect_conforms("split,axis=1,sizes=1x40x0x30/f32:900x71/out:1,strides=1x900");
  expect_conforms("split,parts=40/i16:999x300,range=-999:999");
  expect_conforms("full_like,value=3/f16:300x300");
  expect_conforms("slice,axes=1,starts=1,steps=2/f32:500x199");
  expect_conforms("slice_scatter,axes=1/f32:2x300x150/f32:2x250x150/i64:2x1,range=0:50");
  expect_conforms("slice_assign,axes=1/f32:900x3x60/f32:900x1x60/i32:900x1,range=0:2");
  expect_conforms("depth_to_space,order=column_row_depth/f32:1x80x25x30,strides=60000x1x2400x80");
  expect_conforms("space_to_depth,order=column_row_depth/f32:1x20x50x60,strides=60000x1x1200x20");
  expect_conforms("channel_shuffle,groups=2/f32:1x116x20x20,strides=46400x1x2320x116");
  for (const std::string mode : {"constant", "reflect", "replicate", "circular"}) {
    const std::string options = ",padding=70x-3,padding_end=2x5,mode=" + mode;
    expect_conforms("pad" + options + "/f32:150x248");
    expect_conforms("pad_backward" + options + "/f32:222x250/f32:150x248");
  }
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

TEST(Split, GivesTheLastPartsWhatIsLeft) {
  const std::vector<Tensor> parts = split(counting({5}), {.parts = 4});
  ASSERT_EQ(parts.size(), 4U);
  EXPECT_EQ(parts[1].to_vector(), (Floats{2, 3}));
  EXPECT_EQ(parts[2].to_vector(), (Floats{4}));
  EXPECT_EQ(parts[3].shape(), Dims{0});
}

TEST(Fill, WritesOnlyTheElementsOfAViewAndKeepsTheSignOfZero) {
  const Tensor x = counting({6});
  fill(x.slice(0, 1, {}, 2), 9);
  EXPECT_EQ(x.to_vector(), (Floats{0, 9, 2, 9, 4, 9}));
  EXPECT_TRUE(std::signbit(full_like(counting({1000}), -0.0).to_vector().back()));
}

TEST(SliceAssign, AppendsToACacheWhoseLengthChangesWithinAStream) {
  const Tensor cache = Tensor::zeros({2, 4});
  const Tensor lengths = Tensor::from_values<std::int64_t>({0, 1}, {2, 1});
  const Tensor steps = Tensor::from_values<std::int64_t>({1, 1}, {2, 1});
  const Tensor samples = Tensor::from_values<std::int64_t>({0, 1}, {2});
  const Stream stream{Engine()};
  const StreamScope scope(stream);
  const auto append = [&](double value) {
    slice_assign(cache, Tensor::full({2, 1}, value), lengths, {.axes = 1});
    call(IndexAdd{}, {lengths, samples, steps}, {lengths});
  };
  for (const double value : {5, 6, 7}) append(value);
  stream.wait();
  const Floats full{5, 6, 7, 0, 0, 5, 6, 7};
  EXPECT_EQ(cache.to_vector(), full);
  append(8);
  expect_error(ErrorCode::invalid_data,
               "slice_assign: offsets[1,0] is 4, but must be from 0 to 3 to keep the window within axis 1 of [2,4]",
               [&] { stream.wait(); });
  EXPECT_EQ(cache.to_vector(), full);
}

TEST(Slice, ClampsTheLargestEndsAndSteps) {
  EXPECT_EQ(slice(counting({4}), {.starts = INT64_MAX, .stops = INT64_MIN, .steps = -1}).to_vector(),
            (Floats{3, 2, 1, 0}));
  EXPECT_EQ(slice(counting({4}), {.steps = INT64_MIN}).to_vector(), (Floats{3}));
}

TEST(Pad, FillsEachModesBorder) {
  const auto padded = [](PadMode mode) {
    return pad(counting({4}), {.padding = 2, .mode = mode, .value = 9}).to_vector();
  };
  EXPECT_EQ(padded(PadMode::constant), (Floats{9, 9, 0, 1, 2, 3, 9, 9}));
  EXPECT_EQ(padded(PadMode::reflect), (Floats{2, 1, 0, 1, 2, 3, 2, 1}));
  EXPECT_EQ(padded(PadMode::replicate), (Floats{0, 0, 0, 1, 2, 3, 3, 3}));
  EXPECT_EQ(padded(PadMode::circular), (Floats{2, 3, 0, 1, 2, 3, 0, 1}));
}

TEST(PadBackward, AWideReplicatedBorderOfEqualTermsKeepsItsSum) {
  const Tensor dx = pad_backward(Tensor::full({1002, 1002}, 0.48), Tensor::zeros({2, 2}),
                                 {.padding = {500, 500}, .mode = PadMode::replicate});
  for (const float sum : dx.to_vector()) EXPECT_NEAR(sum / (501 * 501), 0.48, 0.48e-5);
}

TEST(Movement, OutputsFollowAChannelsLastInput) {
  const Tensor x = Tensor::zeros({2, 8, 1, 4}, DType::f32, Layout::channels_last);
  for (const Tensor& y : {pad(x, {.padding = {1, 1}}), depth_to_space(x), space_to_depth(depth_to_space(x)),
                          channel_shuffle(x, {2}), slice(x, {.axes = 1, .steps = 2}), split(x, {1, {3, 5}})[1]}) {
    EXPECT_TRUE(y.has_layout(Layout::channels_last)) << to_string(y.spec());
  }
}

TEST(Movement, ErrorsNameTheArgument) {
  const Tensor x = Tensor::zeros({2, 3, 4});
  const auto rejects = [](const std::string& words, const Op& op, TensorList inputs) {
    expect_error(ErrorCode::invalid_argument, words, [&] { call(op, inputs); });
  };
  rejects("split: expects either sizes or parts, but was given neither", Split{}, {x});
  rejects("split: sizes add up to 4, but input [2,3,4] has 3 on axis 1", Split{1, {2, 2}}, {x});
  rejects("slice: steps are [1,0], but none may be 0", Slice{.steps = {1, 0}}, {x});
  rejects("slice: starts are [1], but must be one for each of the axes [1,2]", Slice{{1, 2}, 1}, {x});
  rejects("slice: offsets have shape [2], but must have a value for each of the axes [1]", Slice{1},
          {x, Tensor::zeros({2}, DType::i32)});
  rejects("there must be an axis 0 that is not sliced", Slice{0}, {x, Tensor::zeros({2, 1}, DType::i32)});
  rejects("slice_assign: source has shape [2,3,4], but the window of [2,3,4] has [2,2,4]", SliceAssign{1, 1},
          {x, copy(x)});
  rejects("slice_assign: destination overlaps source", SliceAssign{}, {x, x});
  rejects("pad: axis 2 of input [2,3,4] is padded by 4, but reflect padding can be at most 3",
          Pad{.padding = 4, .mode = PadMode::reflect}, {x});
  rejects("circular padding can be at most 3", Pad{.padding = 4, .padding_end = -1, .mode = PadMode::circular}, {x});
  rejects("pad: padding -3 and -3 would crop more than all of axis 2", Pad{-3}, {x});
  rejects("depth_to_space: input [2,3,4] has size 3 on axis 1, but block_size 2 needs a multiple of 2", DepthToSpace{},
          {x});
  rejects("channel_shuffle: groups is 2, but must be a positive divisor of the 3 channels", ChannelShuffle{2}, {x});
  expect_error(ErrorCode::invalid_argument,
               "slice: axes is [0,0,0,0,0,0,0,0,0], but a shape or a list of axes can have",
               [] { Op("slice").set("axes", std::vector<std::int64_t>(9)); });
}

}  // namespace
}  // namespace ranvier
