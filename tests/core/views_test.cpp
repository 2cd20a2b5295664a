// Properties of views, on tensors that are themselves sliced, reversed and permuted at random.
#include <rapidcheck.h>

#include <algorithm>
#include <cstdlib>

#include "base/overlap.hpp"
#include "base/shape.hpp"
#include "core/support.hpp"

namespace ranvier::test {
namespace {

using detail::Index;

void expect_always(const std::function<void()>& property) {
  setenv("RC_PARAMS", "seed=1 max_success=300", /*overwrite=*/0);
  EXPECT_TRUE(rc::check([&] { property(); }));
}

/// Both ends are included.
int any(int low, int high) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1)); }

Tensor any_view_of(Tensor tensor) {
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int step = any(1, 2) * (any(0, 2) == 2 ? -1 : 1);
    if (any(0, 1) == 1) tensor = tensor.slice(axis, step > 0 ? any(0, 1) : -any(1, 2), {}, step);
    tensor = tensor.transpose(axis, any(0, axis));
  }
  return tensor;
}

Tensor any_base() {
  Dims shape;
  for (int rank = any(1, 4); rank > 0; --rank) shape.push_back(any(1, 5));
  return counting(shape);
}

float element(const Tensor& tensor, const Dims& index) {
  return tensor.data<const float>()[detail::offset_of(index, tensor.strides())];
}

TEST(Views, SliceFollowsPython) {
  expect_always([] {
    const int length = any(0, 6);
    const int start = any(-8, 8);
    const int stop = any(-8, 8);
    const int step = any(1, 3) * (any(0, 1) == 1 ? -1 : 1);
    const int first = start < 0 ? start + length : start;
    const int last = stop < 0 ? stop + length : stop;
    Floats expected;
    for (int i = step > 0 ? std::max(first, 0) : std::min(first, length - 1);
         i >= 0 && i < length && (step > 0 ? i < last : i > last); i += step) {
      expected.push_back(static_cast<float>(i));
    }
    RC_ASSERT(counting({length}).slice(0, start, stop, step).to_vector() == expected);
  });
}

TEST(Views, PermuteMovesAxesAndNotElements) {
  expect_always([] {
    const Tensor tensor = any_view_of(any_base());
    Dims axes;
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      axes.push_back(axis);
      std::swap(axes[axis], axes[any(0, axis)]);
    }
    const Tensor permuted = tensor.permute(axes);
    detail::for_each_index(tensor.shape(), [&](const Dims& index) {
      Dims moved;
      for (const Index axis : axes) moved.push_back(index[static_cast<int>(axis)]);
      RC_ASSERT(element(permuted, moved) == element(tensor, index));
    });
  });
}

TEST(Views, ReshapeKeepsTheOrderAndCopiesOnlyWhenItMust) {
  expect_always([] {
    const Tensor tensor = any_view_of(any_base());
    const Floats values = tensor.to_vector();
    RC_PRE(!values.empty());
    int rows = any(1, 8);
    while (tensor.element_count() % rows != 0) --rows;
    const Tensor reshaped = tensor.reshape({rows, -1});
    RC_ASSERT(reshaped.to_vector() == values);

    // The values are offsets, so strides exist just when the values are linear in the row and the column.
    const std::size_t columns = values.size() / static_cast<std::size_t>(rows);
    const float row_step = values[columns % values.size()] - values[0];
    const float column_step = values[1 % values.size()] - values[0];
    bool linear = true;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::size_t row = i / columns;
      linear = linear && values[i] == values[0] + row * row_step + i % columns * column_step;
    }
    RC_ASSERT((reshaped.data() == tensor.data()) == linear);
  });
}

TEST(Views, SelectUndoesUnsqueezeAndBroadcast) {
  expect_always([] {
    const Tensor tensor = any_view_of(any_base());
    const int axis = any(0, tensor.rank());
    Dims shape = tensor.unsqueeze(axis).shape();
    shape[axis] = 3;
    const Tensor again = tensor.unsqueeze(axis).broadcast_to(shape).select(axis, any(-3, 2));
    RC_ASSERT(again.shape() == tensor.shape());
    RC_ASSERT(again.to_vector() == tensor.to_vector());
  });
}

TEST(Views, ChangingLayoutKeepsTheValues) {
  expect_always([] {
    const Tensor tensor = any_view_of(any_base());
    const Layout layout = any(0, 1) == 1 ? Layout::channels_last : Layout::contiguous;
    RC_ASSERT(tensor.to(layout).has_layout(layout));
    RC_ASSERT(tensor.to(layout).to_vector() == tensor.to_vector());
  });
}

TEST(Views, ThatShareAnElementAreKnownToOverlap) {
  expect_always([] {
    const Tensor base = any_base();
    const Tensor a = any_view_of(base);
    const Tensor b = any_view_of(base);
    const Floats in_a = a.to_vector();
    const Floats in_b = b.to_vector();
    RC_PRE(std::ranges::find_first_of(in_a, in_b) != in_a.end());
    RC_ASSERT(detail::may_overlap(a.data(), a.spec(), b.data(), b.spec()));
  });
}

TEST(Views, RejectWhatTheyCannotShow) {
  const Tensor tensor = counting({2, 3});
  EXPECT_TRUE(rejects("reshape makes a copy", [&] { tensor.transpose().view({6}); }));
  EXPECT_TRUE(rejects("[4,-1]", [&] { tensor.view({4, -1}); }));
  EXPECT_THROW(tensor.permute({1, 1}), Error);
  EXPECT_TRUE(rejects("out of range", [&] { tensor.select(1, 3); }));
  EXPECT_TRUE(rejects("step", [&] { tensor.slice(0, 0, 2, 0); }));
  EXPECT_TRUE(rejects("broadcast", [&] { tensor.broadcast_to({4, 3}); }));
  EXPECT_TRUE(rejects("leaves the memory", [&] { tensor.as_strided({2, 3}, {3, 1}, 1); }));
  EXPECT_TRUE(rejects("leaves the memory", [&] { tensor.as_strided({2}, {-1}); }));
  EXPECT_EQ(tensor.select(0, 1).as_strided({2}, {-3}).to_vector(), (Floats{3, 0}));
}

}  // namespace
}  // namespace ranvier::test
