#include <array>
#include <cmath>
#include <limits>
#include <sstream>

#include "core/support.hpp"

namespace ranvier::test {
namespace {

TEST(Tensor, IsAbsentByDefault) {
  const Tensor absent;
  EXPECT_FALSE(absent.defined());
  EXPECT_EQ(absent.dtype(), DType::none);
  EXPECT_TRUE(rejects("absent", [&] { absent.data(); }));
  EXPECT_TRUE(rejects("relu: input", [&] { relu(absent); }));
}

TEST(Tensor, ListsDimensionsInOneOrderWhateverTheLayout) {
  const Tensor tensor = Tensor::empty({2, 3, 4, 5}, DType::f32, Layout::channels_last);
  EXPECT_EQ(tensor.shape(), (Dims{2, 3, 4, 5}));
  EXPECT_EQ(tensor.strides(), (Dims{60, 1, 15, 3}));
  EXPECT_EQ(tensor.size(-1), 5);
  EXPECT_TRUE(tensor.has_layout(Layout::channels_last));
  EXPECT_FALSE(tensor.has_layout(Layout::contiguous));
  EXPECT_TRUE(counting({16}).as_strided({1, 16, 1, 1}, {16, 1, 16, 16}).has_layout(Layout::contiguous));
}

TEST(Tensor, FullRoundsToTheNearestValueOfItsType) {
  EXPECT_EQ(Tensor::full({5001}, 2.5).to_vector(), Floats(5001, 2.5F));
  EXPECT_EQ(Tensor::full({}, 1 + 0x1p-8, DType::bf16).item(), 1.0F);
  EXPECT_EQ(Tensor::full({}, 1 + 0x3p-8, DType::bf16).item(), 1 + 0x1p-6F);
  EXPECT_EQ(Tensor::full({}, 2049, DType::f16).item(), 2048.0F);
  EXPECT_EQ(Tensor::full({}, 300, DType::i8).item<int>(), 127);
  EXPECT_EQ(Tensor::full({}, std::nan(""), DType::i32).item<int>(), 0);
  EXPECT_TRUE(std::isnan(Tensor::full({}, std::nan(""), DType::bf16).item()));
}

TEST(Tensor, KeepsEveryBitOfA64BitInteger) {
  const std::int64_t large = std::numeric_limits<std::int64_t>::max() - 1;
  EXPECT_EQ(Tensor::from_values({large, -large}, {2}).slice(0, {}, {}, -1).to_vector<std::int64_t>(),
            (std::vector{-large, large}));
}

TEST(Tensor, RejectsWhatCannotBe) {
  EXPECT_TRUE(rejects("[2,-3]", [] { Tensor::empty({2, -3}); }));
  EXPECT_THROW(Tensor::empty({1LL << 40, 1LL << 40}), Error);
  EXPECT_TRUE(rejects("at most 8", [] { Tensor::empty({1, 1, 1, 1, 1, 1, 1, 1, 1}); }));
  EXPECT_TRUE(rejects("3 values", [] { Tensor::from_values({1.0F, 2.0F, 3.0F}, {2, 2}); }));
  EXPECT_TRUE(rejects("not one", [] { counting({2}).item(); }));
  EXPECT_TRUE(throws(ErrorCode::invalid_type, "f32", [] { counting({2}).data<double>(); }));
  EXPECT_TRUE(rejects("null", [] { Tensor::borrow(static_cast<float*>(nullptr), {2}); }));
}

TEST(Borrowed, IsTheCallersMemory) {
  std::array<float, 4> values{1, -2, 3, -4};
  const Tensor reversed = Tensor::borrow(&values[3], {4}, {-1});
  EXPECT_EQ(reversed.to_vector(), (Floats{-4, 3, -2, 1}));
  call(Relu{}, {reversed}, {reversed});
  EXPECT_EQ(values, (std::array<float, 4>{1, 0, 3, 0}));
}

TEST(Borrowed, KeepsItsOwnerAsLongAsAnyView) {
  auto owner = std::make_shared<Floats>(6, 1.0F);
  const std::weak_ptr<Floats> watcher = owner;
  Tensor view = Tensor::borrow(owner->data(), {2, 3}, {}, {.owner = owner}).select(0, 1);
  owner.reset();
  EXPECT_FALSE(watcher.expired());
  view = {};
  EXPECT_TRUE(watcher.expired());
}

TEST(Borrowed, ConstMemoryIsNeverWritten) {
  const std::array<float, 2> values{-1, 2};
  const Tensor view = Tensor::borrow(values.data(), {1, 2}).transpose();
  EXPECT_TRUE(view.read_only());
  EXPECT_EQ(view.data<const float>(), values.data());
  EXPECT_EQ(relu(view).to_vector(), (Floats{0, 2}));
  EXPECT_TRUE(rejects("read-only", [&] { view.data<float>(); }));
  EXPECT_TRUE(rejects("read-only", [&] { call(Relu{}, {view}, {view}); }));
  EXPECT_TRUE(rejects("read-only", [&] { sgd(Tensor::full({1}, 1), {view}, {counting({2, 1})}); }));
}

TEST(Overlap, IsAnErrorUnlessTheOpRunsInPlace) {
  const Tensor square = counting({4, 4});
  const Floats before = square.to_vector();
  EXPECT_TRUE(rejects("overlaps", [&] { call(Matmul{}, {square, counting({4, 4})}, {square}); }));
  EXPECT_TRUE(rejects("overlaps", [&] { call(Relu{}, {square}, {square.transpose()}); }));
  EXPECT_TRUE(rejects("overlaps", [&] { call(Relu{}, {square.slice(0, 0, 3)}, {square.slice(0, 1, 4)}); }));
  EXPECT_TRUE(rejects("overlaps", [&] { call(Add{}, {square, square.select(0, 0)}, {square}); }));
  EXPECT_TRUE(rejects("itself", [&] { call(Relu{}, {counting({2, 4, 4})}, {square.broadcast_to({2, 4, 4})}); }));
  EXPECT_TRUE(
      rejects("overlaps", [&] { sgd(Tensor::full({1}, 1), {square, square}, {noise({4, 4}), noise({4, 4})}); }));
  EXPECT_EQ(square.to_vector(), before);
}

TEST(Overlap, IsSeenBetweenSeparateBorrowings) {
  Floats values(8);
  EXPECT_TRUE(rejects("overlaps", [&] {
    call(Relu{}, {Tensor::borrow(values.data(), {6})}, {Tensor::borrow(values.data() + 2, {6})});
  }));
}

TEST(Overlap, InterleavedViewsAreApart) {
  const Tensor rows = counting({2, 4});
  copy_into(rows.slice(1, 0, 2), rows.slice(1, 2, 4));
  EXPECT_EQ(rows.to_vector(), (Floats{2, 3, 2, 3, 6, 7, 6, 7}));
  copy_into(rows.slice(1, 0, 4, 2), rows.slice(1, 1, 4, 2));
  EXPECT_EQ(rows.to_vector(), (Floats{3, 3, 3, 3, 7, 7, 7, 7}));
}

TEST(Printing, AlignsColumns) {
  std::ostringstream out;
  out << Tensor::from_values({1.0F, -2.5F, 30.0F, 4.0F}, {2, 2});
  EXPECT_EQ(out.str(), "f32[2,2]\n[[   1, -2.5],\n [  30,    4]]");
  EXPECT_EQ(to_string(Tensor::from_values({true, false}, {2})), "boolean[2] [ true, false]");
  EXPECT_EQ(to_string(Tensor::full({}, 7, DType::u8)), "u8[] 7");
  EXPECT_EQ(to_string(Tensor::empty({0, 3})), "f32[0,3] []");
}

TEST(Printing, ShowsOnlyTheEdgesOfALargeTensor) {
  EXPECT_EQ(to_string(counting({2000})), "f32[2000] [   0,    1,    2, ..., 1997, 1998, 1999]");
  EXPECT_LT(to_string(counting({1}).broadcast_to({100'000, 100'000})).size(), 300);
}

TEST(OpByName, HasTheOptionsOfItsStruct) {
  Op op = Conv{.stride = 2};
  const Op earlier = op;
  op.set("groups", 4).set("border", "reflect");
  EXPECT_EQ(to_string(op), "conv(stride=[2], groups=4, border=reflect)");
  EXPECT_EQ(to_string(earlier), "conv(stride=[2])");
  EXPECT_EQ(call(Op("scale").set("bias", 3), {counting({2})})[0].to_vector(), (Floats{3, 4}));
}

TEST(OpByName, NamesWhatIsWrong) {
  EXPECT_TRUE(rejects("'convolve'", [] { static_cast<void>(Op("convolve")); }));
  EXPECT_TRUE(rejects("'strides'", [] { Op("conv").set("strides", 2); }));
  EXPECT_TRUE(rejects("'mirror'", [] { Op("conv").set("border", "mirror"); }));
  EXPECT_TRUE(throws(ErrorCode::invalid_type, "groups", [] { Op("conv").set("groups", 1.5); }));
}

}  // namespace
}  // namespace ranvier::test
