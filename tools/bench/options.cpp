#include "bench/options.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "base/format.hpp"
#include "bench/batch.hpp"
#include "bench/text.hpp"
#include "drivers/driver.hpp"
#include "machine/engines.hpp"

namespace ranvier::tools {
namespace {

using detail::require;

constexpr std::size_t most_problems = 100'000;
/// Of all problems, each with its options.
constexpr std::size_t most_problem_bytes = 16 << 20;

void set_mode(const Option& /*option*/, std::string_view text, Job& job) {
  job.check = lower_case(text) == "c";
  require(job.check || lower_case(text) == "p", "the modes are C, which checks, P, which times, and L, which lists");
}

void set_budget(const Option& /*option*/, std::string_view text, Job& job) {
  job.budget_seconds = parse_real(text) / 1000;
  require(job.budget_seconds > 0, "the time must be above 0");
}

/// They belong to no driver, and do not change the problem.
constexpr std::array run_options{Option{"mode", set_mode}, Option{"max-ms-per-prb", set_budget}};

const Option* find_option(std::span<const Option> options, std::string_view name) {
  const auto found = std::ranges::find(options, name, &Option::name);
  return found == options.end() ? nullptr : &*found;
}

bool is_option(std::string_view name) {
  const auto takes_it = [&](const Driver& driver) { return find_option(driver.options, name) != nullptr; };
  return find_option(run_options, name) != nullptr || std::ranges::any_of(drivers(), takes_it);
}

class Parser {
 public:
  void read(const std::string& argument) {
    if (!argument.starts_with("--")) return read_problem(argument);
    const std::size_t equals = argument.find('=');
    std::string name = argument.substr(2, equals - 2);
    std::ranges::replace(name, '_', '-');  // Older releases of benchdnn spell some options so.
    if (equals == std::string::npos) return read_flag(name);
    read_option(name, argument.substr(equals + 1));
  }

  Request take() { return std::move(request_); }

 private:
  void read_flag(const std::string& name) {
    if (name == "json") {
      request_.json = true;
    } else if (name == "reset") {
      // As in benchdnn, it spares the options that belong to no driver.
      std::erase_if(values_, [](const auto& entry) { return find_option(run_options, entry.first) == nullptr; });
    } else {
      require(name != "batch" && name != "vs" && name != "engine" && !is_option(name),
              "it needs a value, as in --{}=VALUE", name);
      driver_ = &driver_named(name);
    }
  }

  void read_option(const std::string& name, const std::string& value) {
    if (name == "vs") {
      require(value == "onednn" || value == "copy" || value == "f32", "the peers are onednn, copy and f32");
      request_.peer = value;
    } else if (name == "mode" && lower_case(value) == "l") {
      request_.list = true;
    } else if (name == "engine") {
      request_.engine = checked_engine_kind(value);
    } else {
      require(is_option(name), "there is no such option; `ranvier bench --help` lists them");
      values_[name] = value;
      // A value is tried at once if it can be, so that the message points at its own line.
      if (const Option* option = option_named(name)) {
        Job trial{.driver = driver_ != nullptr ? driver_->name : ""};
        for (const std::string_view one : split(value, ',')) option->set(*option, one, trial);
      }
    }
  }

  /// Null unless the present driver takes it.
  const Option* option_named(std::string_view name) const {
    const Option* option = find_option(run_options, name);
    return option != nullptr || driver_ == nullptr ? option : find_option(driver_->options, name);
  }

  /// Each job once for each of the option's values.
  void combine(const Option& option, bool is_shown, std::vector<Job>& jobs) const {
    const auto given = values_.find(option.name);
    const bool is_given = given != values_.end();
    if (!is_given && !option.initial) return;
    std::vector<Job> combinations;
    for (const Job& job : jobs) {
      for (const std::string_view value : split(is_given ? given->second : *option.initial, ',')) {
        Job& combination = combinations.emplace_back(job);
        option.set(option, value, combination);
        if (is_given && is_shown) combination.options += detail::formatted(" --{}={}", option.name, value);
      }
    }
    jobs = std::move(combinations);
  }

  /// Comma lists multiply, so what a problem will become is counted before it is made.
  void count_combinations(const std::string& text) {
    double count = 1;
    auto bytes_each = static_cast<double>(text.size());
    for (const auto& [name, list] : values_) {
      const auto values = static_cast<double>(std::ranges::count(list, ',') + 1);
      count *= values;
      bytes_each += static_cast<double>(list.size()) / values;
    }
    problem_bytes_ += count * bytes_each;
    require(static_cast<double>(request_.jobs.size()) + count <= most_problems, "there are more than {} problems",
            most_problems);
    require(problem_bytes_ <= most_problem_bytes, "the problems and their options take more than {} bytes",
            most_problem_bytes);
  }

  void read_problem(const std::string& text) {
    if (driver_ == nullptr) {
      detail::fail(ErrorCode::invalid_argument, "a driver, such as --conv, must come before a problem");
    }
    for (const auto& [name, list] : values_) {
      require(option_named(name) != nullptr, "--{} does not take --{}, which is in force; --reset clears it",
              driver_->name, name);
    }
    count_combinations(text);
    std::vector<Job> jobs{{.driver = driver_->name, .text = text, .options = detail::formatted("--{}", driver_->name)}};
    for (const Option& option : run_options) combine(option, false, jobs);
    for (const Option& option : driver_->options) combine(option, true, jobs);
    for (Job& job : jobs) {
      tools::read_problem(job);
      request_.jobs.push_back(std::move(job));
    }
  }

  Request request_;
  double problem_bytes_ = 0;
  const Driver* driver_ = nullptr;
  /// The options in force, each with its comma list.
  std::map<std::string, std::string, std::less<>> values_;
};

}  // namespace

Request parse_request(std::span<const std::string> arguments) {
  Parser parser;
  for (const Argument& argument : expand_batch_files(arguments)) {
    try {
      parser.read(argument.text);
    } catch (const Error& error) {
      detail::fail(error.code(), "{}{}: {}", argument.place, argument.text, error.what());
    }
  }
  Request request = parser.take();
  require(!request.jobs.empty(), "no problem was given; try `ranvier bench --matmul 128x768:768x768`");
  require(request.engine == "cpu" || request.peer != "onednn", "--vs=onednn needs --engine=cpu");
  for (Job& job : request.jobs) {
    job.has_peer = !request.peer.empty();
    job.against_f32 = request.peer == "f32";
  }
  return request;
}

}  // namespace ranvier::tools
