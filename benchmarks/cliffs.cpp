// Looks for cliffs: pairs of problems one step apart, of which one takes more than twice the other's time per FLOP, by
// more than the roofline explains. Exits with 1 if it finds any.
#include <algorithm>
#include <iostream>
#include <vector>

#include "base/format.hpp"
#include "bench/options.hpp"
#include "bench/text.hpp"
#include "bench/timing.hpp"
#include "check/instance.hpp"
#include "core/access.hpp"
#include "drivers/driver.hpp"
#include "machine/ceilings.hpp"

namespace ranvier::tools {
namespace {

using detail::formatted;

constexpr double cliff_ratio = 2;
/// One block of each is noisy, so a pair is timed again from well below the limit.
constexpr double suspect_ratio = 1.6;
constexpr int confirming_rounds = 7;
constexpr double warm_up_seconds = 2e-3;
constexpr double block_seconds = 6e-3;

struct Problem {
  /// How it differs from its base.
  std::string step;
  /// For `ranvier bench`.
  std::string arguments;
  /// Every tensor starts one element past a page.
  bool unaligned = false;
};

/// The base problem first, then its neighbours.
using Family = std::vector<Problem>;

struct ConvShape {
  /// Channels are per group.
  int groups, inputs, outputs, size, kernel, stride;
  int padding = kernel / 2;
  int rows = size;
  int batch = 2;

  std::string text() const {
    return formatted("g{0}mb{1}ic{2}oc{3}_ih{4}kh{6}sh{7}ph{8}_iw{5}kw{6}sw{7}pw{8}", groups, batch, groups * inputs,
                     groups * outputs, rows, size, kernel, stride, padding);
  }
};

struct ProductShape {
  int m, k, n;
  int batch = 1;

  std::string text() const {
    return formatted("{0}{1}x{2}:{0}{2}x{3}", batch == 1 ? "" : formatted("{}x", batch), m, k, n);
  }
};

template <class Shape>
struct Axis {
  std::string_view name;
  int Shape::* value;
  int least = 1;
};

template <class Shape>
Family family_of(const std::string& options, const Shape& base, const std::vector<Axis<Shape>>& axes,
                 const std::vector<std::string_view>& layouts) {
  const std::string arguments = options + " " + base.text();
  Family family{{"base", arguments}, {"unaligned", arguments, true}};
  for (const Axis<Shape>& axis : axes) {
    for (const int step : {-1, 1}) {
      Shape shape = base;
      shape.*axis.value += step;
      if (shape.*axis.value >= axis.least)
        family.push_back({formatted("{} {:+}", axis.name, step), options + " " + shape.text()});
    }
  }
  for (const std::string_view layout : layouts)
    family.push_back({"layout", formatted("{} {} {}", options, layout, base.text())});
  return family;
}

std::vector<Family> families() {
  const std::vector<ConvShape> convolutions{
      {1, 64, 64, 28, 3, 1},    // Dense, and wide enough for Winograd's method.
      {1, 16, 16, 24, 5, 1},    // Dense and narrow.
      {1, 128, 128, 14, 1, 1},  // Pointwise.
      {96, 1, 1, 28, 3, 1},     // Depthwise.
      {16, 8, 8, 14, 3, 1},     // Grouped.
      {1, 32, 64, 28, 3, 2},    // Strided.
      {1, 3, 32, 64, 3, 2},     // A first layer.
  };
  const std::vector<ProductShape> products{
      {96, 256, 256}, {1, 512, 512}, {8, 512, 512}, {256, 16, 256}, {32, 64, 32, 12}};

  std::vector<Family> all;
  for (const ConvShape& base : convolutions) {
    std::vector<Axis<ConvShape>> axes{{"input channels", &ConvShape::inputs},
                                      {"output channels", &ConvShape::outputs},
                                      {"width", &ConvShape::size},
                                      {"rows", &ConvShape::rows},
                                      {"batch", &ConvShape::batch},
                                      {"padding", &ConvShape::padding, 0}};
    if (base.groups > 1) axes.push_back({"groups", &ConvShape::groups});
    for (const std::string direction : {"FWD_I", "BWD_D", "BWD_W"}) {
      all.push_back(family_of("--conv --dir=" + direction, base, axes,
                              {"--stag=abx", "--dtag=abx", "--stag=abx --dtag=abx", "--wtag=abx"}));
    }
  }
  for (const ProductShape& base : products) {
    const std::vector<Axis<ProductShape>> axes{
        {"rows", &ProductShape::m}, {"depth", &ProductShape::k}, {"columns", &ProductShape::n}};
    if (base.batch > 1) {
      all.push_back(family_of("--matmul", base, axes, {"--stag=acb", "--wtag=acb", "--dtag=acb"}));
      continue;
    }
    // Constant weights, then changing ones.
    for (const std::string direction : {"FWD_I", "FWD_D"}) {
      all.push_back(family_of("--matmul --dir=" + direction, base, axes, {"--stag=ba", "--wtag=ba", "--dtag=ba"}));
    }
  }
  return all;
}

check::Instance instance_of(const Problem& problem, const Engine& engine) {
  const std::vector<std::string_view> words = split(problem.arguments, ' ');
  const Job job = parse_request(std::vector<std::string>(words.begin(), words.end())).jobs.at(0);
  const check::Case call = workload_of(job).steps().at(0).call;
  if (!problem.unaligned) return {call, engine};
  return {call, check::Data(call), engine, check::Placement::unaligned};
}

struct Subject {
  Subject(const Problem& problem, const Engine& engine) : instance(instance_of(problem, engine)) {
    const Op& op = instance.primitive.op();
    cost = detail::record_of(op).cost(op, check::specs_of(instance.operands), check::specs_of(instance.outputs));
  }

  double seconds_per_flop() const {
    return time_block([&] { instance.run(); }, warm_up_seconds, block_seconds) / cost.flops;
  }

  check::Instance instance;
  detail::Cost cost;
};

/// How much slower the slower of two is, beyond what the roofline expects. Both ratios are of the same pair.
double unexplained(double ratio, double roofline_ratio) {
  return ratio >= 1 ? ratio / std::max(1.0, roofline_ratio) : unexplained(1 / ratio, 1 / roofline_ratio);
}

/// The median of pairs of blocks, which a drift in the machine's speed does not move.
double ratio_in_turns(const Subject& base, const Subject& neighbour) {
  std::vector<double> ratios;
  for (int round = 0; round < confirming_rounds; ++round) {
    const double of_base = base.seconds_per_flop();
    ratios.push_back(neighbour.seconds_per_flop() / of_base);
  }
  std::ranges::sort(ratios);
  return ratios[confirming_rounds / 2];
}

/// Prints the family's cliffs, and returns how many there are.
int sweep(const Family& family, const Engine& engine, Ceilings& ceilings) {
  const Subject base(family[0], engine);
  // One bandwidth serves the whole family, lest the noise of measuring it pass for a reason.
  const Bandwidth bandwidth = ceilings.bandwidth(base.cost.bytes);
  const auto least_per_flop = [&](const detail::Cost& cost) {
    return std::max(1 / ceilings.flops(), cost.bytes / cost.flops / std::max(bandwidth.read, bandwidth.copy));
  };
  int cliffs = 0;
  for (std::size_t i = 1; i < family.size(); ++i) {
    const Subject neighbour(family[i], engine);
    const double roofline_ratio = least_per_flop(neighbour.cost) / least_per_flop(base.cost);
    const double of_base = base.seconds_per_flop();
    if (unexplained(neighbour.seconds_per_flop() / of_base, roofline_ratio) < suspect_ratio) continue;
    const double ratio = ratio_in_turns(base, neighbour);
    if (unexplained(ratio, roofline_ratio) <= cliff_ratio) continue;
    ++cliffs;
    std::cout << formatted("{}: time per FLOP × {:.2f}, roofline × {:.2f}\n  from {}  [{}]\n  to   {}  [{}]\n",
                           family[i].step, ratio, roofline_ratio, family[0].arguments, base.instance.explanation.kernel,
                           family[i].arguments, neighbour.instance.explanation.kernel)
              << std::flush;
  }
  return cliffs;
}

int run(std::string_view filter) {
  const Engine engine;
  Ceilings ceilings(engine);
  std::size_t steps = 0;
  int cliffs = 0;
  for (const Family& family : families()) {
    if (family[0].arguments.find(filter) == std::string::npos) continue;
    cliffs += sweep(family, engine, ceilings);
    steps += family.size() - 1;
  }
  detail::require(steps != 0, "no base problem has '{}' in its arguments; try conv, matmul or BWD_W", filter);
  std::cout << formatted("Cliffs: {} in {} steps ({}, threads: {})\n", cliffs, steps, engine.isa(), engine.threads());
  return cliffs == 0 ? 0 : 1;
}

}  // namespace
}  // namespace ranvier::tools

int main(int argc, char** argv) {
  try {
    ranvier::detail::require(argc <= 2, "it takes at most one argument, a part of the base problems to sweep");
    return ranvier::tools::run(argc == 2 ? argv[1] : "");
  } catch (const std::exception& error) {
    std::cerr << "cliffs: " << error.what() << '\n';
    return 2;
  }
}
