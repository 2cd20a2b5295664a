#include "ops/pool_samples.hpp"

#include <string_view>
#include <vector>

#include "ops/pool.hpp"
#include "ops/quantize.hpp"

namespace ranvier::detail {
namespace {

bool pool_has_option(const Op& op, std::string_view name) {
  return std::ranges::count(op.schema().options, name, &OptionSchema::name) > 0;
}

DType type_of_bytes(Index variant) { return variant % 2 == 0 ? DType::u8 : DType::i8; }

Sample quantized_pool_sample(const Op& op, const Dims& input, Index variant) {
  Random random(static_cast<std::uint64_t>(variant + element_count(input)));
  std::vector<SampleInput> inputs{sample_bytes(input, type_of_bytes(variant))};
  for (int side = 0; side < 2; ++side) add_sample_quantization(inputs, random, inputs[0].dtype, input[1], 0.01, 0.03);
  return {op, std::move(inputs)};
}

/// `op` with the options that it shares with `windows`. `variant` picks whether a max pool has indices, and which.
Sample pool_sample(Op op, const Op& windows, const Dims& input, Index variant) {
  for (const OptionSchema& option : windows.schema().options) {
    if (pool_has_option(op, option.name)) op.set(option.name, windows.get(option.name));
  }
  const bool indexed = pool_has_option(op, "return_indices") && variant % 3 != 0;
  const bool compact = indexed && variant % 3 == 2 && pool_has_option(op, "compact_indices");
  if (indexed) op.set("return_indices", true);
  if (compact) op.set("compact_indices", true);
  if (op.name().starts_with("quantized")) return quantized_pool_sample(op, input, variant);
  if (!op.name().ends_with("backward")) return {op, {{input}}};

  const Pooling pooling = pooling_of_op(op, input);
  const Dims output = pooling.output_shape(input);
  Sample sample{op, {{output}, {input}}};
  if (indexed) {
    const Range valid = pooling.valid_indices();
    const DType dtype = compact ? DType::u8 : variant % 2 == 0 ? DType::i32 : DType::i64;
    sample.inputs.push_back({output, dtype, static_cast<double>(valid.begin), static_cast<double>(valid.end - 1)});
  }
  return sample;
}

}  // namespace

std::vector<Sample> pool_samples(const Op& op) {
  std::vector<Sample> samples;
  Index count = 0;
  const auto add = [&](const Op& windows, const Dims& input) {
    samples.push_back(pool_sample(op, windows, input, count++));
    if (op.name().ends_with("max_pool") && count % 2 == 1) {
      samples.push_back({pool_sample(op, windows, input, 0).op, {sample_bytes(input, type_of_bytes(count / 2))}});
    }
  };
  if (pool_has_option(op, "output_size")) {
    add(AdaptiveAvgPool{}, {2, 37, 7, 7});
    add(AdaptiveAvgPool{}, {2, 18, 3, 5});
    add(AdaptiveAvgPool{6}, {2, 19, 10});
    add(AdaptiveAvgPool{{3, 4}}, {1, 67, 6, 7});
    add(AdaptiveAvgPool{{7, 9}}, {2, 3, 2, 5});  // More windows than inputs.
    add(AdaptiveAvgPool{{2, 3, 1}}, {1, 5, 5, 4, 3});
    add(AdaptiveAvgPool{2}, {0, 3, 4, 4});
    add(AdaptiveAvgPool{{2, 5}}, {1, 19, 9, 33});  // Tall windows of wide rows.
    return samples;
  }
  add(AvgPool{.kernel = 2}, {2, 20, 6, 8});
  add(AvgPool{.kernel = 2}, {1, 67, 5, 7});  // A rim that no window reaches.
  for (int i = 0; i < 3; ++i) add(AvgPool{.kernel = 3, .stride = 2, .padding = 1}, {1, 17 + 33 * i, 7, 6});
  add(AvgPool{.kernel = 3, .stride = 1, .padding = 1}, {1, 5, 90, 37});  // Tiles that share windows.
  add(AvgPool{.kernel = 7, .stride = 3, .padding = 3, .ceil_mode = true}, {1, 2, 9});
  add(AvgPool{.kernel = 2, .stride = 2, .padding = 1, .ceil_mode = true}, {1, 3, 5, 5});  // Its last window is dropped.
  add(AvgPool{.kernel = {2, 3}, .stride = {1, 2}, .padding = {0, 2}, .dilation = {3, 2}, .padding_end = {1, 0}},
      {1, 9, 8, 11});
  add(AvgPool{.kernel = 7}, {3, 70, 7, 7});  // Global.
  add(AvgPool{.kernel = {11, 13}}, {2, 3, 11, 13});
  add(AvgPool{.kernel = {2, 3, 2}, .stride = {2, 1, 3}, .padding = 1}, {2, 6, 5, 4, 7});
  add(AvgPool{.kernel = 4, .stride = 3, .ceil_mode = true}, {2, 3, 2, 3});  // Larger than the input.
  add(AvgPool{.kernel = 3, .stride = 2}, {19, 1, 7, 7});
  add(AvgPool{.kernel = 1, .stride = 3}, {2, 4, 8, 7});
  add(AvgPool{.kernel = 3, .stride = 2, .padding = 1, .ceil_mode = true, .count_padding = false}, {2, 18, 6, 7});
  add(AvgPool{.kernel = 2, .padding = 1}, {2, 19, 5, 9});
  add(AvgPool{.kernel = 2}, {0, 3, 4, 4});
  // Wide rows, for the kernels of channels-first planes.
  for (int i = 0; i < 3; ++i) {
    add(AvgPool{.kernel = {3 - i % 2, 3}, .stride = 2, .padding = {1, i}, .ceil_mode = i == 1, .count_padding = i > 0},
        {1, 2, 6, 37 - i});
  }
  return samples;
}

Sample random_pool_sample(const Op& op, Random& random) {
  const int spatial = random.pick({1, 2, 2, 2, 3});
  const Index most = 36 / (spatial * spatial);
  const Index variant = random.integer(0, 5);
  Dims input{random.integer(1, 2), random.chance() ? random.integer(1, 8) : random.integer(9, 40)};
  if (pool_has_option(op, "output_size")) {
    AdaptiveAvgPool windows{.output_size = {}};
    for (int i = 0; i < spatial; ++i) {
      input.push_back(random.integer(1, most + 2));
      windows.output_size.push_back(random.integer(1, most));
    }
    return pool_sample(op, windows, input, variant);
  }
  AvgPool windows{.padding = {}, .dilation = {}, .ceil_mode = random.chance(0.3), .count_padding = random.chance()};
  for (int i = 0; i < spatial; ++i) {
    const Index kernel = random.pick({1, 2, 2, 3, 3, 4, 5});
    const Index dilation = random.pick({1, 1, 1, 2});
    windows.kernel.push_back(kernel);
    windows.dilation.push_back(dilation);
    windows.stride.push_back(random.chance(0.4) ? kernel : random.integer(1, 3));
    windows.padding.push_back(random.chance() ? 0 : random.integer(0, kernel - 1));
    windows.padding_end.push_back(random.chance() ? windows.padding.back() : random.integer(0, kernel - 1));
    input.push_back((kernel - 1) * dilation + random.integer(1, most));
  }
  return pool_sample(op, windows, input, variant);
}

}  // namespace ranvier::detail
