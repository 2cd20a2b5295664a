// Problems too large for the double-precision reference, which are cut into many boxes, strips and blocks. A
// convolution and its two gradients are one sum of products, so each checks the others: <conv(x, w), dy> = <x, dx> =
// <w, dw>. On small integers and with the direct algorithms all three are exact.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <ranvier/ranvier.hpp>

#include "core/record.hpp"

namespace ranvier {
namespace {

struct LargeProblem {
  Dims input;
  Dims weight;
  Conv options;
};

const std::vector<LargeProblem> problems{
    {{2, 3, 150, 131}, {24, 3, 7, 7}, {.stride = 2, .padding = 3}},
    {{3, 70, 45, 52}, {90, 70, 3, 3}, {.padding = 1}},
    {{2, 40, 41, 170}, {40, 40, 3, 3}, {.padding = 2, .dilation = 2, .border = Border::reflect}},
    {{5, 300, 9, 9}, {280, 300, 3, 3}, {.stride = 2, .padding = 1}},
    {{2, 900, 20, 21}, {530, 900, 1, 1}, {}},
    {{2, 10, 120, 121}, {150, 10, 1, 1}, {}},
    {{1, 24, 70, 5000}, {24, 1, 3, 3}, {.padding = 1, .groups = 24}},
    {{9, 72, 37, 35}, {72, 1, 3, 3}, {.padding = 1, .groups = 72}},
    {{3, 126, 41, 45}, {126, 7, 3, 3}, {.padding = 1, .groups = 18}},
    {{2, 40, 90, 301}, {40, 1, 5, 5}, {.stride = 2, .padding = 2, .groups = 40}},
    {{1, 20, 40, 300}, {20, 1, 9, 11}, {.stride = {1, 3}, .padding = 7, .dilation = 2, .groups = 20}},
    {{2, 48, 50, 140}, {96, 1, 3, 3}, {.padding = 1, .groups = 48, .border = Border::circular}},
    {{2, 64, 33, 150}, {64, 4, 3, 3}, {.stride = 2, .padding = {-1, 4}, .groups = 16}},
    {{1, 33, 40000}, {20, 33, 9}, {.stride = 4, .padding = 11, .dilation = 3}},
    {{2, 20, 14, 25, 26}, {36, 20, 3, 3, 3}, {.padding = 1, .border = Border::replicate}},
};

Tensor random_integers(const Dims& shape, detail::Random& random) {
  std::vector<float> values(detail::element_count(shape));
  for (float& value : values) value = static_cast<float>(random.integer(-2, 2));
  return Tensor::from_values(values, shape);
}

std::vector<float> values_of(const Tensor& tensor) { return tensor.to(Layout::contiguous).to_vector(); }

double dot(const std::vector<float>& a, const std::vector<float>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double relative_error(const std::vector<float>& found, const std::vector<float>& exact) {
  double squares = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) squares += (found[i] - exact[i]) * (found[i] - exact[i]);
  return std::sqrt(squares / dot(exact, exact));
}

TEST(LargeConv, DirectionsLayoutsAlgorithmsAndThreadCountsAgree) {
  detail::Random random(1);
  for (const LargeProblem& problem : problems) {
    SCOPED_TRACE(to_string(Op(problem.options)) + " of " + to_string(problem.input) + " by " +
                 to_string(problem.weight));
    const Tensor x = random_integers(problem.input, random);
    const Tensor w = random_integers(problem.weight, random);
    const Tensor dy = random_integers(conv(x, w, {}, problem.options).shape(), random);
    const auto run = [&](Layout layout, ConvAlgorithm algorithm, int threads) {
      const StreamScope scope(Stream::default_for(Engine::cpu({.threads = threads, .strict = true})));
      Conv options = problem.options;
      options.algorithm = algorithm;
      const Tensor input = x.to(layout);
      const Tensor weight = w.to(layout);
      const Tensor grad_output = dy.to(layout);
      return std::array{values_of(conv(input, weight, {}, options)),
                        values_of(conv_backward_data(grad_output, weight, input, options)),
                        values_of(conv_backward_weight(grad_output, input, weight, options))};
    };

    const auto exact = run(Layout::channels_last, ConvAlgorithm::direct, 1);
    const double total = dot(exact[0], values_of(dy));
    EXPECT_EQ(dot(exact[1], values_of(x)), total);
    EXPECT_EQ(dot(exact[2], values_of(w)), total);
    EXPECT_TRUE(run(Layout::contiguous, ConvAlgorithm::direct, 7) == exact);
    for (const Layout layout : {Layout::channels_last, Layout::contiguous}) {
      const auto found = run(layout, ConvAlgorithm::automatic, 2);
      EXPECT_TRUE(run(layout, ConvAlgorithm::automatic, 24) == found);
      for (std::size_t i = 0; i < exact.size(); ++i)
        EXPECT_LE(relative_error(found[i], exact[i]), 1e-5) << "result " << i;
    }
  }
}

}  // namespace
}  // namespace ranvier
