#include "ops/conv_samples.hpp"

#include <algorithm>

#include "ops/conv_geometry.hpp"

namespace ranvier::detail {

Dims ConvSample::output() const { return conv_output_shape(conv_geometry(options, input, weight), weight); }

std::vector<ConvSample> conv_samples() {
  return {
      {{2, 1, 12, 12}, {20, 1, 5, 5}},
      {{3, 20, 8, 8}, {18, 20, 5, 5}},
      {{1, 3, 21, 19}, {17, 3, 7, 7}, {.stride = 2, .padding = 3}},
      {{2, 33, 13, 14}, {35, 33, 3, 3}, {.padding = 1}},
      {{1, 20, 9, 9}, {24, 20, 3, 3}, {.padding = 1, .algorithm = ConvAlgorithm::direct}},
      {{1, 150, 5, 5}, {70, 150, 3, 3}, {.stride = 2, .padding = 1}},
      {{2, 48, 17, 21}, {70, 48, 3, 3}, {.padding = 1}},
      {{3, 90, 4, 6}, {80, 90, 3, 3}, {.padding = 1, .border = Border::reflect}},
      {{1, 64, 23, 22}, {64, 32, 3, 3}, {.padding = 3, .dilation = 3, .groups = 2}},
      {{1, 35, 4, 12, 12}, {32, 35, 3, 3, 3}, {.stride = {2, 1, 1}, .padding = 1}},
      {{1, 72, 12, 15}, {16, 72, 5, 5}, {.padding = 2}},
      {{2, 48, 31, 29}, {48, 48, 5, 5}, {.stride = 2, .padding = 2}},
      {{1, 32, 24, 22}, {32, 32, 4, 4}, {.stride = 2, .padding = 1}},
      {{1, 16, 21, 19}, {32, 16, 4, 4}},
      {{1, 64, 12, 10}, {64, 64, 3, 3}, {.padding = 1}},
      {{1, 64, 503}, {64, 64, 4}, {.padding = 1}},
      {{1, 128, 256}, {64, 128, 3}, {.padding = 1}},
      {{1, 96, 32, 11}, {96, 96, 3, 1}, {.padding = {1, 0}}},
      {{1, 18, 300}, {18, 1, 17}, {.padding = 16, .dilation = 2, .groups = 18}},
      {{1, 24, 9, 19}, {24, 8, 3, 3}, {.stride = 2, .padding = 1, .groups = 3}},
      {{2, 57, 6, 11}, {19, 3, 3, 3}, {.padding = 1, .groups = 19}},
      {{2, 24, 9, 15}, {20, 12, 1, 1}, {.groups = 2}},
      {{1, 130, 1, 3}, {40, 130, 3, 3}, {.padding = 1, .algorithm = ConvAlgorithm::direct}},
      {{2, 36, 7, 7}, {21, 36, 1, 1}},
      {{1, 780, 9, 9}, {14, 780, 1, 1}},
      {{1, 3, 11, 91}, {10, 3, 3, 3}, {.stride = 2, .padding = 1}},
      {{1, 600, 3, 4}, {40, 600, 1, 1}},
      {{3, 200, 9, 11}, {210, 200, 1, 1}},
      {{2, 16, 1, 1}, {300, 16, 1, 1}},
      {{2, 24, 9, 9}, {40, 24, 1, 1}, {.stride = 2}},
      {{2, 35, 11, 17}, {35, 1, 3, 3}, {.padding = 1, .groups = 35}},
      {{1, 24, 13, 22}, {24, 1, 5, 5}, {.stride = 2, .padding = 2, .groups = 24}},
      {{3, 19, 15, 5}, {19, 1, 3, 3}, {.stride = 2, .padding = 1, .groups = 19}},
      {{1, 17, 29, 9}, {17, 1, 3, 3}, {.stride = 2, .padding = 2, .dilation = 3, .groups = 17}},
      {{1, 17, 14, 6}, {17, 1, 5, 5}, {.padding = 3, .groups = 17, .border = Border::reflect}},
      {{1, 9, 6, 140}, {9, 1, 3, 3}, {.padding = 1, .groups = 9, .border = Border::circular}},
      {{2, 45, 9, 7}, {40, 9, 3, 3}, {.padding = 1, .groups = 5}},
      {{1, 21, 13, 18}, {21, 3, 3, 3}, {.stride = 2, .padding = 1, .groups = 7}},
      {{1, 20, 11, 9}, {20, 4, 3, 3}, {.padding = 2, .dilation = 2, .groups = 5, .border = Border::reflect}},
      {{1, 6, 8, 8}, {12, 1, 3, 3}, {.padding = 1, .groups = 6}},
      {{2, 3, 70, 75}, {3, 1, 3, 3}, {.padding = 1, .groups = 3}},
      {{2, 2, 101, 70}, {2, 1, 3, 3}, {.stride = 2, .padding = {1, 0}, .groups = 2}},
      {{1, 3, 9, 31}, {6, 1, 5, 5}, {.stride = 2, .padding = {6, 3}, .groups = 3}},
      {{1, 3, 12, 30}, {3, 1, 5, 5}, {.padding = {4, 5}, .dilation = {2, 3}, .groups = 3}},
      {{2, 5, 11, 9}, {5, 1, 3, 3}, {.stride = 2, .padding = 1, .groups = 5}},
      {{1, 4, 15, 5}, {8, 1, 5, 5}, {.stride = 2, .padding = 2, .groups = 4}},
      {{2, 7, 3, 3}, {7, 1, 3, 3}, {.padding = 1, .groups = 7}},
      {{1, 2, 9, 21}, {7, 2, 3, 4}, {.padding = 2, .dilation = {1, 2}}},
      {{2, 2, 61, 70}, {4, 1, 3, 3}, {.padding = 2, .dilation = 2, .groups = 2, .border = Border::circular}},
      {{1, 3, 12, 30}, {3, 1, 5, 5}, {.stride = 2, .padding = {1, 2}, .groups = 3, .border = Border::reflect}},
      {{1, 16, 13, 9}, {16, 1, 7, 7}, {.padding = 3, .groups = 16}},
      {{1, 4, 14, 16}, {4, 1, 7, 7}, {.padding = 3, .groups = 4}},
      {{1, 40, 7, 7}, {40, 4, 3, 3}, {.padding = 1, .groups = 10}},
      {{1, 5, 9, 9}, {6, 5, 3, 3}, {.padding = 6, .dilation = 6}},
      {{1, 1, 5, 5}, {1, 1, 3, 3}, {.stride = 2, .padding = 2, .dilation = 2}},
      {{1, 2, 6, 7}, {3, 2, 4, 2}, {.same_padding = true}},
      {{1, 2, 3, 3}, {3, 2, 2, 2}, {.padding = 4}},
      {{1, 4, 9, 9}, {5, 4, 3, 3}, {.padding = {-1, 2}, .padding_end = {1, -2}}},
      {{1, 3, 6, 5}, {4, 3, 3, 3}, {.padding = 2, .border = Border::reflect}},
      {{1, 3, 6, 5}, {4, 3, 3, 3}, {.stride = 2, .padding = 3, .border = Border::replicate}},
      {{1, 3, 6, 5}, {4, 3, 3, 3}, {.padding = 5, .border = Border::circular}},
      {{1, 8, 3000}, {6, 8, 4}, {.stride = 3, .padding = 1}},
      {{2, 5, 6, 7, 8}, {9, 5, 3, 2, 3}, {.stride = {1, 2, 1}, .padding = 1}},
      {{1, 19, 6, 7}, {21, 19, 3, 3}, {.padding = 1, .output_dtype = DType::f32}},
      {{0, 3, 5, 5}, {4, 3, 3, 3}},
      {{2, 0, 5, 5}, {4, 0, 3, 3}},
      {{2, 3, 5, 5}, {0, 3, 3, 3}},
  };
}

ConvSample random_conv_sample(Random& random) {
  const Index axes = random.pick({1, 2, 2, 2, 3});
  const bool depthwise = random.chance(0.25);
  const Index groups = depthwise ? random.integer(2, 40) : random.pick({1, 1, 1, 2, 5});
  const auto channels = [&] { return random.integer(1, groups > 1 || axes == 3 ? 9 : random.pick({4, 40, 70})); };
  const Index inputs = depthwise ? 1 : channels();
  const Index outputs = depthwise ? random.pick({1, 1, 1, 2}) : channels();
  const Border border = random.chance(0.7) ? Border::zeros : static_cast<Border>(random.integer(1, 3));
  ConvSample sample{{random.integer(1, 3), groups * inputs},
                    {groups * outputs, inputs},
                    {.stride = {}, .padding = {}, .dilation = {}, .groups = groups, .border = border}};
  const bool three_by_three = random.chance(0.3);  // The commonest kernel has algorithms of its own.
  for (Index axis = 0; axis < axes; ++axis) {
    const Index kernel = three_by_three ? 3 : random.integer(1, axes == 3 ? 3 : 5);
    const Index dilation = three_by_three ? 1 : random.pick({1, 1, 1, 2, 3});
    const Index size = random.integer(1, axes == 1 ? 60 : axes == 2 ? 12 : 6);
    const Index most = border == Border::zeros ? 3 : std::min<Index>(3, size - 1);
    const Index before = random.integer(0, most);
    const Index after = random.chance(0.7) ? before : random.integer(0, most);
    sample.input.push_back(std::max(size, (kernel - 1) * dilation + 1 - before - after));
    sample.weight.push_back(kernel);
    sample.options.stride.push_back(three_by_three ? 1 : random.pick({1, 1, 2, 3}));
    sample.options.dilation.push_back(dilation);
    sample.options.padding.push_back(before);
    sample.options.padding_end.push_back(after);
  }
  return sample;
}

}  // namespace ranvier::detail
