#include "run/profile.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <ostream>

#include "base/format.hpp"
#include "base/text.hpp"
#include "bench/text.hpp"
#include "bench/timing.hpp"
#include "io/file.hpp"
#include "machine/ceilings.hpp"

namespace ranvier::tools {
namespace {

using detail::formatted;
using detail::plain_text;

std::string shapes_text(const std::vector<TensorSpec>& specs) {
  std::string text;
  for (const TensorSpec& spec : specs) {
    if (spec.defined()) text += formatted("{}{}{}", text.empty() ? "" : " ", spec.dtype, spec.shape);
  }
  return text;
}

/// Of the runs that took the same path as the first, which a random choice in the model may prevent.
double median_seconds(const std::vector<ProfiledRun>& runs, std::size_t step) {
  const std::vector<StepProfile>& first = runs.front().steps;
  std::vector<double> times;
  for (const ProfiledRun& run : runs) {
    if (run.steps.size() == first.size() && run.steps[step].op == first[step].op)
      times.push_back(run.steps[step].seconds);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

double least_seconds(const StepProfile& step, Ceilings& ceilings) {
  if (step.flops == 0 && step.bytes == 0) return 0;
  const bool in_bytes = step.op.starts_with("quantized_");
  return ceilings.least_seconds(step.flops / (in_bytes ? ceilings.byte_products_per_float() : 1), step.bytes);
}

struct Cost {
  double seconds = 0;
  double flops = 0;
  double least_seconds = 0;
  int ops = 0;

  void add(const Cost& other) {
    seconds += other.seconds;
    flops += other.flops;
    least_seconds += other.least_seconds;
    ops += other.ops;
  }
};

std::string cost_columns(const Cost& cost, double total_seconds) {
  const auto ratio = [](double above, double below, std::string_view pattern) {
    return above > 0 && below > 0 ? formatted(pattern, above / below) : "-";
  };
  return formatted("{:>11}{:>8}{:>9}{:>9}", duration_text(cost.seconds),
                   ratio(100 * cost.seconds, total_seconds, "{:.1f}%"), ratio(cost.flops / 1e9, cost.seconds, "{:.1f}"),
                   ratio(100 * cost.least_seconds, cost.seconds, "{:.0f}%"));
}

}  // namespace

ProfiledRun profile_run(const Program& program, TensorList inputs) {
  ProfiledRun run;
  const double start = now_seconds();
  program(inputs, {}, {.profile = [&](const StepProfile& step) {
            run.ends.push_back(now_seconds() - start);
            run.steps.push_back(step);
          }});
  return run;
}

void print_profile(std::ostream& out, const std::vector<ProfiledRun>& runs, const Engine& engine) {
  const std::vector<StepProfile>& steps = runs.front().steps;
  Ceilings ceilings(engine);
  const bool has_ceilings = engine.kind() == "cpu";
  std::vector<Cost> costs;
  std::map<std::string, Cost> by_kernel;
  Cost total;
  std::size_t kernel_width = std::string_view("kernel").size();
  for (std::size_t i = 0; i < steps.size(); ++i) {
    costs.push_back({median_seconds(runs, i), steps[i].flops, has_ceilings ? least_seconds(steps[i], ceilings) : 0, 1});
    by_kernel[plain_text(steps[i].kernel)].add(costs.back());
    total.add(costs.back());
    kernel_width = std::max(kernel_width, plain_text(steps[i].kernel).size());
  }

  const std::string heading = formatted("{:>11}{:>8}{:>9}{:>9}", "time", "share", "GFLOP/s", "ceiling");
  out << formatted("\n{}  {:<{}}  op -> outputs  [name]\n", heading, "kernel", kernel_width);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const StepProfile& step = steps[i];
    out << formatted("{}  {:<{}}  {} -> {}{}\n", cost_columns(costs[i], total.seconds), plain_text(step.kernel),
                     kernel_width, plain_text(step.op), shapes_text(step.outputs),
                     step.label.empty() ? "" : "  [" + plain_text(step.label) + "]");
  }

  std::vector<std::pair<std::string, Cost>> sums(by_kernel.begin(), by_kernel.end());
  std::ranges::stable_sort(sums, std::greater(), [](const auto& sum) { return sum.second.seconds; });
  sums.emplace_back("all", total);
  out << formatted("\n{}  {:<{}}{:>6}\n", heading, "kernel", kernel_width, "ops");
  for (const auto& [kernel, cost] : sums) {
    out << formatted("{}  {:<{}}{:>6}\n", cost_columns(cost, total.seconds), kernel, kernel_width, cost.ops);
  }
}

void write_trace(const std::filesystem::path& file, const ProfiledRun& run) {
  const auto quoted = [](std::string_view text) { return nlohmann::json(plain_text(text)).dump(); };
  std::string text = R"({"displayTimeUnit":"ms","traceEvents":[)";
  for (std::size_t i = 0; i < run.steps.size(); ++i) {
    const StepProfile& step = run.steps[i];
    text += formatted(R"({}{{"ph":"X","pid":1,"tid":1,"name":{},"ts":{:.3f},"dur":{:.3f},)", i > 0 ? ",\n" : "\n",
                      quoted(step.op), (run.ends[i] - step.seconds) * 1e6, step.seconds * 1e6);
    text += formatted(R"("args":{{"label":{},"kernel":{},"inputs":{},"outputs":{},"flops":{},"bytes":{}}}}})",
                      quoted(step.label), quoted(step.kernel), quoted(shapes_text(step.inputs)),
                      quoted(shapes_text(step.outputs)), step.flops, step.bytes);
  }
  text += "\n]}\n";
  detail::replace_file(file, [&](detail::ByteSink sink) { sink(text.data(), text.size()); });
}

}  // namespace ranvier::tools
