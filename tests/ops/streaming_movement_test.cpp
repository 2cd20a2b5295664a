// Results that overflow the caches are written another way, which must give the bytes of samples computed a few at
// once.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "base/math.hpp"
#include "base/shape.hpp"
#include "ops/expectations.hpp"

namespace ranvier {
namespace {

using detail::bytes_of;
using detail::Index;

/// With 1024 of these, a result is streamed whatever the size of the caches, as is a fill of twice as many.
constexpr Index sample_floats = 4352;
constexpr Index samples = 1024;

/// A view of shared noise, in which each float is finite, and half of the bytes are zero.
Tensor noise(const Dims& shape, DType dtype = DType::f32, Index offset = 0, Layout layout = Layout::contiguous) {
  static std::vector<std::uint32_t> words = [] {
    std::vector<std::uint32_t> all(3 * samples * sample_floats);
    std::uint32_t state = 1;
    for (std::uint32_t& word : all) {
      state = state * 1664525 + 1013904223;
      word = (state ^ state >> 15) & (state >> 31 ? 0xbf00ff00 : 0x00ff00ff);
    }
    return all;
  }();
  return Tensor::borrow(words.data() + offset, {dtype, shape, strides_for(shape, layout)});
}

/// The op treats each sample of axis 0 by itself, and takes inputs of another length whole.
void expect_same_in_slices(const Op& op, const std::vector<Tensor>& inputs) {
  SCOPED_TRACE(std::string(op.name()) + " of " + to_string(inputs[0].spec()));
  const std::vector<Tensor> expected = call(op, inputs);
  const auto bytes_in = [](const Tensor& tensor) { return tensor.element_count() * bytes_of(tensor.dtype()); };
  Index total = 0;
  for (const Tensor& tensor : expected) total += bytes_in(tensor);
  const Index count = expected[0].size(0);
  for (Index first = 0; first < count; first += count / 8) {
    const auto slices = [&](std::vector<Tensor> tensors) {
      for (Tensor& tensor : tensors) {
        if (tensor.size(0) == count) tensor = tensor.slice(0, first, first + count / 8);
      }
      return tensors;
    };
    call(op, slices(inputs), slices(expected));
  }

  constexpr Index margin = 128;
  constexpr std::uint8_t untouched = 0xa5;
  const Tensor memory = Tensor::empty({total + 2 * margin}, DType::u8);
  auto* const begin = memory.data<std::uint8_t>();
  std::uint8_t* const end = begin + memory.element_count();
  expectations::on_every_isa([&] {
    for (const Index shift : {0, 3}) {
      std::fill(begin, end, untouched);
      std::uint8_t* const first = begin + margin / 2 + shift * bytes_of(expected[0].dtype());
      std::uint8_t* next = first;
      std::vector<Tensor> outputs;
      for (const Tensor& tensor : expected) {
        outputs.push_back(Tensor::borrow(static_cast<void*>(next), tensor.spec()));
        next += bytes_in(tensor);
      }
      call(op, inputs, outputs);
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        const auto bytes = static_cast<std::size_t>(bytes_in(expected[i]));
        EXPECT_EQ(std::memcmp(outputs[i].data(), expected[i].data(), bytes), 0) << "shifted by " << shift;
      }
      EXPECT_EQ(std::count(begin, first, untouched) + std::count(next, end, untouched), 2 * margin);
    }
  });
}

TEST(StreamedMovement, CopiesLongRows) {
  expect_same_in_slices(Copy{}, {noise({samples, 2 * sample_floats + 1}, DType::bf16)});
  expect_same_in_slices(Slice{.axes = 1, .starts = 1}, {noise({samples, sample_floats})});
  expect_same_in_slices(Concat{1}, {noise({samples, 301}), noise({samples, sample_floats}, DType::f32, 7)});
  expect_same_in_slices(Split{.axis = 1, .sizes = {5, 1001, sample_floats}}, {noise({samples, 1006 + sample_floats})});
}

TEST(StreamedMovement, JoinsShortPartsOfRows) {
  expect_same_in_slices(FullLike{1.5}, {noise({2 * samples, sample_floats + 1})});
  expect_same_in_slices(Pad{.padding = {1, 2}, .value = -3}, {noise({samples, 35, 123})});
  expect_same_in_slices(Pad{.padding = {2, 19}, .mode = PadMode::replicate}, {noise({8, 2, 500, 515})});
  expect_same_in_slices(Pad{.padding = {1, 1}, .mode = PadMode::reflect},
                        {noise({64, 24, 55, 55}, DType::f32, 0, Layout::channels_last)});
  expect_same_in_slices(Concat{1}, {noise({66 * samples, 3}), noise({66 * samples, 64}, DType::f32, 7)});
}

TEST(StreamedMovement, Transposes) {
  expect_same_in_slices(Copy{Layout::channels_last}, {noise({64, 48, 39, 37})});
  expect_same_in_slices(Copy{Layout::channels_last}, {noise({64, 4, 130, 128})});
  expect_same_in_slices(DepthToSpace{}, {noise({64, 12, 119, 48})});
  expect_same_in_slices(SpaceToDepth{}, {noise({64, 3, 238, 96})});
  expect_same_in_slices(ChannelShuffle{16}, {noise({64, 64, 33, 33}, DType::f32, 0, Layout::channels_last)});
}

TEST(StreamedMovement, FillsAndTransposesNarrowElements) {
  expect_same_in_slices(FullLike{1.5}, {noise({4 * samples, sample_floats + 1}, DType::bf16)});
  expect_same_in_slices(Copy{Layout::channels_last}, {noise({64, 96, 39, 37}, DType::bf16)});
  expect_same_in_slices(Copy{Layout::channels_last}, {noise({128, 4, 130, 128}, DType::bf16)});
  expect_same_in_slices(DepthToSpace{}, {noise({64, 12, 119, 96}, DType::bf16)});
  expect_same_in_slices(SpaceToDepth{}, {noise({64, 3, 238, 192}, DType::bf16)});
}

TEST(StreamedMovement, LooksUpRows) {
  for (const Index columns : {32, 1001}) {
    std::vector<std::int64_t> indices(static_cast<std::size_t>(samples * sample_floats / columns / 8 * 8));
    for (std::size_t i = 0; i < indices.size(); ++i) indices[i] = static_cast<Index>(i * i % 997);
    const Tensor rows = Tensor::from_values(indices, {std::ssize(indices)});
    expect_same_in_slices(Embedding{}, {rows, noise({997, columns})});
  }
}

TEST(StreamedElementwise, MixesTypes) {
  const Dims floats{samples, sample_floats + 1};
  const Dims halves{2 * samples, sample_floats + 1};
  const Dims bytes{4 * samples, sample_floats + 1};
  expect_same_in_slices(Cast{DType::bf16}, {noise(halves)});
  expect_same_in_slices(Where{}, {noise(floats, DType::boolean, 9), noise(floats), noise(floats, DType::f32, 5)});
  expect_same_in_slices(LogicalAnd{}, {noise(bytes, DType::boolean), noise(bytes, DType::boolean, 3)});
}

}  // namespace
}  // namespace ranvier
