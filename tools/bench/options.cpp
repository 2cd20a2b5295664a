#include "bench/options.hpp"

#include <algorithm>
#include <initializer_list>
#include <map>
#include <optional>

#include "base/format.hpp"
#include "bench/batch.hpp"
#include "bench/notation.hpp"
#include "bench/text.hpp"
#include "check/case.hpp"

namespace ranvier::tools {
namespace {

using detail::require;

/// The enumerator of this name, in either case, among `allowed`.
template <class Enum>
Enum choose(std::string_view text, Driver driver, std::initializer_list<Enum> allowed) {
  std::string names;
  for (const Enum value : allowed) {
    if (lower_case(name_of(value)) == lower_case(text)) return value;
    names += detail::format("{}{}", names.empty() ? "" : ", ", name_of(value));
  }
  detail::fail(ErrorCode::unsupported, "--{} supports {}, but not '{}'", name_of(driver), names, text);
}

void set_direction(Job& job, std::string_view text) {
  using enum Direction;
  const auto among = [&](std::initializer_list<Direction> allowed) {
    job.direction = choose(text, job.driver, allowed);
  };
  switch (job.driver) {
    case Driver::matmul: return among({inference, training, training_with_bias});
    case Driver::pool:
    case Driver::elementwise: return among({inference, training, backward_data});
    case Driver::layer_norm: return among({inference, training, backward_data, backward_data_and_weights});
    default:
      return among(
          {inference, training, training_with_bias, backward_data, backward_weights, backward_weights_and_bias});
  }
}

void set_algorithm(Job& job, std::string_view text) {
  using enum Algorithm;
  const auto among = [&](std::initializer_list<Algorithm> allowed) {
    job.algorithm = choose(text, job.driver, allowed);
  };
  switch (job.driver) {
    case Driver::conv:
    case Driver::deconv: return among({automatic, direct});
    case Driver::pool: return among({max, average, average_with_padding});
    case Driver::elementwise: return among({relu, linear});
    default: return among({add, multiply});
  }
}

void set_types(Job& job, std::string_view text) {
  const std::vector<std::string_view> types = split(text, ':');
  require(types.size() <= 3, "expected one type, src:dst or src:weights:dst");
  job.types = {parse_type(types[0]), parse_type(types[types.size() == 3 ? 1 : 0]), parse_type(types.back())};
}

void set_source_types(Job& job, std::string_view text) {
  const std::vector<std::string_view> types = split(text, ':');
  require(types.size() <= 2, "expected one type or two");
  job.types.source = parse_type(types[0]);
  job.types.weights = parse_type(types.back());
}

void set_source_tag(Job& job, std::string_view text) {
  const std::vector<std::string_view> tags = split(text, ':');
  require(tags.size() <= (job.driver == Driver::binary ? 2 : 1), "there are more tags than sources");
  job.tags.source = parse_tag(tags[0]);
  if (job.driver == Driver::binary) job.tags.weights = parse_tag(tags.back());
}

void set_mode(Job& job, std::string_view text) {
  job.check = lower_case(text) == "c";
  require(job.check || lower_case(text) == "p", "the modes are C, which checks, and P, which times");
}

void set_batch(Job& job, std::string_view text) {
  job.batch = parse_integer(text);
  require(job.batch >= 0, "a batch size cannot be negative");
}

void set_bias(Job& job, std::string_view text) {
  job.bias = text != "undef";
  require(!job.bias || text == "f32", "a bias is f32, or undef for none");
}

void set_norm_flags(Job& job, std::string_view text) {
  require(text.find_first_not_of("CH") == std::string_view::npos, "the flags supported are C (scale) and H (shift)");
  job.scale = text.find('C') != std::string_view::npos;
  job.bias = text.find('H') != std::string_view::npos;
}

void set_budget(Job& job, std::string_view text) {
  job.budget_seconds = parse_real(text) / 1000;
  require(job.budget_seconds > 0, "the time must be above 0");
}

struct Option {
  std::string_view name;
  /// Those that take it, separated by spaces. Empty means all.
  std::string_view drivers;
  void (*set)(Job& job, std::string_view value);
};

constexpr std::string_view benchdnn_drivers = "conv deconv matmul ip pool lnorm eltwise binary";

constexpr auto options = std::to_array<Option>({
    {"mode", "", set_mode},
    {"max-ms-per-prb", "", set_budget},
    {"dir", "conv deconv matmul ip pool lnorm eltwise", set_direction},
    {"dt", benchdnn_drivers, set_types},
    {"sdt", "binary", set_source_types},
    {"ddt", "binary", [](Job& job, std::string_view text) { job.types.destination = parse_type(text); }},
    {"bia-dt", "conv deconv matmul ip", set_bias},
    {"tag", "pool lnorm eltwise", set_source_tag},
    {"stag", benchdnn_drivers, set_source_tag},
    {"wtag", "conv deconv matmul ip", [](Job& job, std::string_view text) { job.tags.weights = parse_tag(text); }},
    {"dtag", benchdnn_drivers, [](Job& job, std::string_view text) { job.tags.destination = parse_tag(text); }},
    {"mb", benchdnn_drivers, set_batch},
    {"alg", "conv deconv pool eltwise binary", set_algorithm},
    {"alpha", "eltwise", [](Job& job, std::string_view text) { job.alpha = parse_real(text); }},
    {"beta", "eltwise", [](Job& job, std::string_view text) { job.beta = parse_real(text); }},
    {"flags", "lnorm", set_norm_flags},
    {"attr-post-ops", benchdnn_drivers, [](Job& job, std::string_view text) { job.post_ops = parse_post_ops(text); }},
});

Algorithm default_algorithm(Driver driver) {
  switch (driver) {
    case Driver::pool: return Algorithm::max;
    case Driver::elementwise: return Algorithm::relu;
    case Driver::binary: return Algorithm::add;
    default: return Algorithm::automatic;
  }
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
      std::erase_if(values_, [](const auto& entry) { return !entry.first->drivers.empty(); });
    } else if (const auto* found = std::ranges::find(driver_names, name); found != driver_names.end()) {
      driver_ = static_cast<Driver>(found - driver_names.begin());
    } else {
      const bool is_option = name == "batch" || name == "vs" || name == "engine" ||
                             std::ranges::find(options, name, &Option::name) != options.end();
      require(!is_option, "it needs a value, as in --{}=VALUE", name);
      require(false,
              "there is no such driver; there are --conv, --deconv, --matmul, --ip, --pool, --lnorm, --eltwise, "
              "--binary and --op");
    }
  }

  void read_option(const std::string& name, const std::string& value) {
    if (name == "vs") {
      require(value == "onednn", "the only peer is onednn");
      request_.peer = value;
    } else if (name == "engine") {
      require(value == "cpu", "this build has only the engine cpu");
    } else {
      const Option* option = std::ranges::find(options, name, &Option::name);
      require(option != options.end(), "there is no such option; `ranvier bench --help` lists them");
      values_[option] = value;
      // A value is tried at once if it can be, so that the message points at its own line.
      if (option->drivers.empty() || (driver_ && takes(*option))) {
        for (const std::string_view one : split(value, ',')) {
          Job trial{.driver = driver_.value_or(Driver::op)};
          option->set(trial, one);
        }
      }
    }
  }

  bool takes(const Option& option) const {
    const std::vector<std::string_view> drivers = split(option.drivers, ' ');
    return option.drivers.empty() || (driver_ && std::ranges::count(drivers, name_of(*driver_)) != 0);
  }

  void read_problem(const std::string& text) {
    if (!driver_) detail::fail(ErrorCode::invalid_argument, "a driver, such as --conv, must come before a problem");
    const Driver driver = *driver_;
    std::vector<Job> jobs{{.driver = driver,
                           .text = text,
                           .options = "--" + std::string(name_of(driver)),
                           .algorithm = default_algorithm(driver)}};
    for (const auto& [option, list] : values_) {
      require(takes(*option), "--{} does not take --{}, which is in force; --reset clears it", name_of(driver),
              option->name);
      std::vector<Job> combinations;
      for (const Job& job : jobs) {
        for (const std::string_view value : split(list, ',')) {
          Job& combination = combinations.emplace_back(job);
          option->set(combination, value);
          if (!option->drivers.empty()) combination.options += detail::format(" --{}={}", option->name, value);
        }
      }
      jobs = std::move(combinations);
    }
    if (driver == Driver::op) check::parse_case(text);
    for (Job& job : jobs) {
      if (driver != Driver::op) job.geometry = parse_problem(driver, text, job.batch);
      request_.jobs.push_back(std::move(job));
    }
  }

  Request request_;
  std::optional<Driver> driver_;
  /// The options in force, in the table's order, each with its comma list.
  std::map<const Option*, std::string> values_;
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
  return request;
}

}  // namespace ranvier::tools
