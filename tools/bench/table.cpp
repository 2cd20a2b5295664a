#include <algorithm>
#include <cmath>
#include <ostream>

#include "base/format.hpp"
#include "bench/report.hpp"
#include "bench/text.hpp"

namespace ranvier::tools {
namespace {

using detail::formatted;

/// Leaves out what is 0, such as the ceiling share of an empty problem.
double geometric_mean(const std::vector<Result>& results, double (*value)(const Result&)) {
  double sum = 0;
  int count = 0;
  for (const Result& result : results) {
    if (value(result) <= 0) continue;
    sum += std::log(value(result));
    ++count;
  }
  return count == 0 ? 0 : std::exp(sum / count);
}

}  // namespace

Table::Table(std::ostream& out, std::span<const Job> jobs, bool has_peer) : out_(out), has_peer_(has_peer) {
  for (const std::string_view option : split(jobs.front().options, ' ')) {
    const auto has_it = [&](const Job& job) { return std::ranges::count(split(job.options, ' '), option) != 0; };
    if (std::ranges::all_of(jobs, has_it)) common_options_.emplace_back(option);
  }
  label_width_ = std::string_view("problem").size();
  for (const Job& job : jobs) label_width_ = std::max(label_width_, label(job).size());
  for (const std::string& option : common_options_) out_ << option << (&option == &common_options_.back() ? '\n' : ' ');
}

std::string Table::own_options(const Job& job) const {
  std::string own;
  for (const std::string_view option : split(job.options, ' ')) {
    if (std::ranges::count(common_options_, option) == 0) own += formatted("{} ", option);
  }
  return own;
}

std::string Table::label(const Job& job) const { return own_options(job) + job.text; }

void Table::print_heading(bool of_checks) {
  heading_is_of_checks_ = of_checks;
  out_ << formatted("\n{:<{}}", "problem", label_width_);
  if (of_checks) {
    out_ << "  result    error  kernel\n";
    return;
  }
  out_ << formatted("{:>11}{:>9}{:>9}{:>10}", "time", "GFLOP/s", "ceiling", "planning");
  if (has_peer_) out_ << formatted("{:>11}{:>10}", "peer", "speed-up");
  out_ << "  kernel\n";
}

void Table::add(const Job& job, const Result& result) {
  if (heading_is_of_checks_ != job.check) print_heading(job.check);
  out_ << formatted("{:<{}}", label(job), label_width_);
  if (!result.failure.empty()) {
    ++failures_;
    out_ << "  FAILED";
  } else if (result.timing) {
    const Timing& timing = *result.timing;
    out_ << formatted("{:>11}{:>9.1f}{:>9}{:>10}", duration_text(timing.seconds), timing.flops / timing.seconds / 1e9,
                      timing.ceiling_share > 0 ? formatted("{:.0f}%", 100 * timing.ceiling_share) : "-",
                      duration_text(timing.create_seconds));
    if (result.peer) out_ << formatted("{:>11}{:>10.2f}", duration_text(result.peer->seconds), result.peer->speedup);
    out_ << "  " << result.kernel << (result.peer ? " vs " + result.peer->kernel : "");
    // Only an inexact peer gets this far with so large a difference.
    if (result.relative_error > 0.01) out_ << formatted(", which is off by {:.2g}", *result.relative_error);
    const std::string options = own_options(job);
    const auto group = std::ranges::find(groups_, options, &Group::options);
    (group != groups_.end() ? *group : groups_.emplace_back(Group{options})).timed.push_back(result);
  } else {
    ++checks_passed_;
    out_ << formatted("  passed{:>9.1e}  {}", result.relative_error.value_or(0), result.kernel);
  }
  out_ << '\n' << std::flush;
}

void Table::print_summary(const Group& group) const {
  const auto total = [&](double (*value)(const Result&)) {
    double sum = 0;
    for (const Result& result : group.timed) sum += value(result);
    return duration_text(sum);
  };
  out_ << formatted("{}{} timed, {} in all", group.options.empty() ? "" : group.options + "| ", group.timed.size(),
                    total([](const Result& result) { return result.timing->seconds; }));
  if (has_peer_) out_ << " against " << total([](const Result& result) { return result.peer->seconds; });
  const auto share = [](const Result& result) { return result.timing->ceiling_share; };
  const bool has_ceiling = std::ranges::any_of(group.timed, [&](const Result& result) { return share(result) > 0; });
  if (has_ceiling || has_peer_) out_ << "; geometric mean: ";
  if (has_ceiling)
    out_ << formatted("{:.0f}% of the ceiling{}", 100 * geometric_mean(group.timed, share), has_peer_ ? ", " : "");
  if (has_peer_) {
    const auto speedup = [](const Result& result) { return result.peer->speedup; };
    out_ << formatted("speed-up {:.2f} (lowest {:.2f})", geometric_mean(group.timed, speedup),
                      speedup(*std::ranges::min_element(group.timed, {}, speedup)));
    const double planning = geometric_mean(
        group.timed, [](const Result& result) { return result.peer->create_seconds / result.timing->create_seconds; });
    if (planning > 0) out_ << formatted(", planning {:.0f} times as fast", planning);
  }
  out_ << '\n';
}

void Table::finish() const {
  out_ << '\n';
  for (const Group& group : groups_) print_summary(group);
  if (checks_passed_ != 0) out_ << checks_passed_ << " passed\n";
  if (failures_ != 0) out_ << failures_ << " failed\n";
}

}  // namespace ranvier::tools
