#include "cpu/plans/tile_epilogue.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "ops/expectations.hpp"

namespace ranvier {
namespace {

using namespace detail;

TEST(TileEpilogue, FindsEachOperandFromTheBlocksOriginAndAxes) {
  const Dims shape{2, 70, 45};
  const Op add = Add{};
  const Op relu = Relu{};
  const Op scale = Scale{.scale = 2, .bias = 1};
  const std::array<EpilogueStep, 3> steps{{{&add, 0}, {&relu}, {&scale}}};
  std::vector<float> operand(2 * 70 * 45);
  std::iota(operand.begin(), operand.end(), -3000.0F);
  const std::array<void*, 1> pointers{operand.data()};
  const TensorSpec output = spec_in(Layout::channels_last, DType::f32, shape);

  expectations::on_every_isa([&] {
    for (const TensorSpec& spec : {output, spec_in(Layout::contiguous, DType::f32, shape),
                                   TensorSpec{DType::f32, {70, 1}, {60, 1}}, TensorSpec{DType::f32, {45}, {100}}}) {
      const Problem problem{add, {&spec, 1}, {&output, 1}, steps};
      const cpu::TileEpilogue epilogue(problem, steps, cpu::machine_of(Engine()));
      const Dims strides = broadcast_strides(spec, shape);
      for (const Dims& width : {Dims{3, 3}, Dims{20, 23}, Dims{64, 64}, Dims{67, 70}}) {
        const Index rows = 41;
        const Index columns = width[0];
        const Index row_stride = width[1];
        std::vector<float> values(static_cast<std::size_t>(rows * row_stride), -5);
        std::vector<float> expected = values;
        for_each_index({rows, columns}, [&](const Dims& at) {
          const float added = operand[offset_of({1, 2 + at[1], 4 + at[0]}, strides)];
          expected[at[0] * row_stride + at[1]] = 2 * std::max(added - 5, 0.0F) + 1;
        });
        epilogue.run({.inputs = pointers}, {values.data(), rows, columns, row_stride, {1, 2, 4}, 2, 1});
        EXPECT_TRUE(values == expected) << to_string(spec) << ", columns and row stride " << width;
      }
    }
  });
}

}  // namespace
}  // namespace ranvier
