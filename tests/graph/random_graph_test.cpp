// Random graphs of ops, views and writes find what the passes and the memory planner get wrong together.
#include "core/record.hpp"
#include "graph/model.hpp"

namespace ranvier::test {
namespace {

/// Every value is [N,4,H,W]. The same seed makes the same calls, traced or not.
Tensors random_function(std::uint64_t seed, const Tensors& weights, const Tensor& input) {
  detail::Random dice(seed);
  Tensors values{input};
  const auto any = [&] {
    const auto count = std::ssize(values);
    return values[static_cast<std::size_t>(dice.chance() ? count - 1 : dice.integer(0, count - 1))];
  };
  for (std::int64_t count = dice.integer(2, 14); count > 0; --count) {
    const Tensor a = any();
    const Tensor b = any();
    switch (dice.integer(0, 12)) {
      case 0:
        values.push_back(conv(a, weights[0], weights[2], {.padding = 1, .algorithm = ConvAlgorithm::direct}));
        break;
      case 1: values.push_back(conv(a, weights[1], {}, {.padding = 1, .groups = 4})); break;
      case 2: values.push_back(a + b); break;
      case 3: values.push_back(a - tanh(b)); break;
      case 4: values.push_back(a * weights[2].reshape({4, 1, 1}) + 0.5); break;
      case 5: values.push_back(a.slice(static_cast<int>(dice.integer(0, 3)), {}, {}, -1)); break;
      case 6: values.push_back(concat({a, b}, {1}).slice(1, 2, 6)); break;
      case 7: values.push_back(concat({a, b}, {2}).slice(2, 1, Size(a.size(2)) + 1)); break;
      case 8: values.push_back(softmax(a.reshape({a.size(0), -1})).reshape(a.shape())); break;
      case 9: values.push_back(copy(a, {dice.pick({Layout::contiguous, Layout::channels_last})})); break;
      case 10:
        values.push_back(sigmoid(a));
        values.push_back(values.back() * 2.0);
        copy_into(values.end()[-2].slice(1, 1, 3), b.slice(1, 0, 2));
        break;
      case 11: values.push_back(mean(a, {{2, 3}, true}) * sigmoid(b)); break;
      default: values.push_back(conv(clip(a, {-1, 1}), weights[3]));
    }
  }
  return {values.back(), any()};
}

TEST(RandomGraphs, AProgramGivesWhatItsFunctionGives) {
  const Tensors weights{random({4, 4, 3, 3}) * 0.3, random({4, 1, 3, 3}), random(4), random({4, 4, 1, 1})};
  for (std::uint64_t seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    check({{.shape = {open_dim, 4, open_dim, open_dim}}},
          [&](TensorList in) { return random_function(seed, weights, in[0]); },
          {{random({2, 4, 3, 5})}, {random({1, 4, 1, 2}).to(Layout::channels_last)}});
  }
}

}  // namespace
}  // namespace ranvier::test
