#include "check/runs.hpp"

#include <gtest/gtest.h>

#include <set>

#include "base/format.hpp"
#include "core/record.hpp"

namespace ranvier::check {
namespace {

TEST(Runs, CoverEveryByteOfTheElementsAndNoOther) {
  using detail::Index;
  detail::Random random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    TensorSpec spec{random.pick({DType::u8, DType::bf16, DType::f32, DType::i64}), Dims{}};
    for (Index rank = random.integer(0, 4); rank > 0; --rank) {
      spec.shape.push_back(random.integer(0, 4));
      spec.strides.push_back(random.integer(-4, 6));
    }
    const Index width = detail::bytes_of(spec.dtype);
    std::set<Index> expected;
    detail::for_each_index(spec.shape, [&](const Dims& index) {
      for (Index i = 0; i < width; ++i) expected.insert(detail::offset_of(index, spec.strides) * width + i);
    });
    std::set<Index> found;
    for_each_run(spec, [&](Index offset, Index bytes) {
      in_words(bytes, [&](Index at, auto word) {
        for (std::size_t i = 0; i < sizeof word; ++i) found.insert(offset + at + static_cast<Index>(i));
      });
    });
    ASSERT_EQ(found, expected) << detail::formatted("{} with strides {}", spec, spec.strides);
  }
}

}  // namespace
}  // namespace ranvier::check
