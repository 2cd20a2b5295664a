#include "drivers/driver.hpp"

#include <algorithm>
#include <array>

#include "base/format.hpp"
#include "bench/notation.hpp"
#include "bench/text.hpp"

namespace ranvier::tools {
namespace {

using detail::require;

std::string_view choose(const Option& option, std::string_view text, const Job& job) {
  if (const auto chosen = first_spelling(option.values, text)) return *chosen;
  std::string names;
  for (const std::string_view value : split(option.values, ' ')) {
    names += detail::formatted("{}{}", names.empty() ? "" : ", ", split(value, '|')[0]);
  }
  detail::fail(ErrorCode::unsupported, "--{} supports {}, but not '{}'", job.driver, names, text);
}

template <class T>
std::vector<T> parse_each(std::string_view text, T (*parse)(std::string_view)) {
  std::vector<T> values;
  for (const std::string_view piece : split(text, ':')) values.push_back(parse(piece));
  return values;
}

void set_types(const Option& /*option*/, std::string_view text, Job& job) {
  std::string bytes(text);
  const std::vector<std::string_view> names = split(text, ':');
  job.nibble_weights = names.size() == 3 && (names[1] == "s4" || names[1] == "u4");
  if (job.nibble_weights) bytes[names[0].size() + 2] = '8';
  const std::vector<DType> types = parse_each(bytes, parse_type);
  require(types.size() <= 3, "expected one type, src:dst or src:weights:dst");
  job.types = {{types[0]}, types[types.size() == 3 ? 1 : 0], types.back()};
}

void set_tags(const Option& /*option*/, std::string_view text, Job& job) {
  const std::vector<std::string> tags = parse_each(text, parse_tag);
  require(tags.size() <= 3, "expected one tag, src:dst or src:weights:dst");
  job.tags = {{tags[0]}, tags.size() == 3 ? tags[1] : job.tags.weights, tags.size() > 1 ? tags.back() : "any"};
}

void set_batch(const Option& /*option*/, std::string_view text, Job& job) {
  job.batch = parse_integer(text);
  require(job.batch >= 0, "a batch size cannot be negative");
}

constexpr std::array data_options{
    Option{"dt", set_types},
    Option{"sdt",
           [](const Option&, std::string_view text, Job& job) { job.types.sources = parse_each(text, parse_type); }},
    Option{"ddt", [](const Option&, std::string_view text, Job& job) { job.types.destination = parse_type(text); }},
    Option{"tag", set_tags},
    Option{"stag",
           [](const Option&, std::string_view text, Job& job) { job.tags.sources = parse_each(text, parse_tag); }},
    Option{"dtag", [](const Option&, std::string_view text, Job& job) { job.tags.destination = parse_tag(text); }},
    Option{"mb", set_batch},
};

Driver any_op_driver() {
  return {.name = "op",
          .example = "sum,axes=0/f32:4096x64",
          .read_problem = [](std::string_view text, Job&) { check::parse_case(text); },
          .add_calls = [](const Job& job, Workload& work) { work.call(check::parse_case(job.text)); },
          .is_benchdnn = false};
}

}  // namespace

std::span<const Driver> drivers() {
  static const std::vector<Driver> all = [] {
    std::vector<Driver> list{conv_driver(),       deconv_driver(),
                             matmul_driver(),     inner_product_driver(),
                             pool_driver(),       resampling_driver(),
                             eltwise_driver(),    binary_driver(),
                             sum_driver(),        prelu_driver(),
                             batch_norm_driver(), layer_norm_driver(),
                             group_norm_driver(), local_response_norm_driver(),
                             softmax_driver(),    reduction_driver(),
                             rnn_driver(),        concat_driver(),
                             shuffle_driver(),    reorder_driver(),
                             any_op_driver()};
    for (Driver& driver : list) {
      if (driver.is_benchdnn) driver.options.insert(driver.options.end(), data_options.begin(), data_options.end());
    }
    return list;
  }();
  return all;
}

const Driver& driver_named(std::string_view name) {
  std::string names;
  for (const Driver& driver : drivers()) {
    if (driver.name == name) return driver;
    names += detail::formatted("{}--{}", names.empty() ? "" : ", ", driver.name);
  }
  detail::fail(ErrorCode::invalid_argument, "there is no such driver; there are {}", names);
}

void read_problem(Job& job) {
  const Driver& driver = driver_named(job.driver);
  const std::string_view text = job.text;
  if (!driver.is_benchdnn) return driver.read_problem(text, job);
  const std::size_t name_at = std::min(text.find('n'), text.size());
  driver.read_problem(text.substr(0, name_at), job);
  std::string_view name = text.substr(std::min(name_at + 1, text.size()));
  if (name.size() > 1 && name.starts_with('"') && name.ends_with('"')) name = name.substr(1, name.size() - 2);
  job.geometry.name = name;
  require(job.tags.sources.size() <= job.geometry.sources.size(), "there are more tags than sources");
  require(job.types.sources.size() <= job.geometry.sources.size(), "there are more types than sources");
}

Job in_f32(Job job) {
  job.types = {{DType::f32}, DType::f32, DType::f32};
  job.nibble_weights = false;
  if (driver_named(job.driver).is_benchdnn) return job;
  for (const std::string_view narrow : {"/bf16:", "/f16:"}) {
    for (std::size_t at = job.text.find(narrow); at != std::string::npos; at = job.text.find(narrow, at)) {
      job.text.replace(at, narrow.size(), "/f32:");
    }
  }
  read_problem(job);
  return job;
}

Workload workload_of(const Job& job) {
  require(job.forward() || job.post_ops.empty(), "{} takes no post-ops", name_of(job.direction));
  require(!job.nibble_weights || (job.driver == "matmul" && job.weight_only()),
          "4-bit weights are for --matmul with float activations");
  Workload work(job);
  driver_named(job.driver).add_calls(job, work);
  return work;
}

std::optional<std::string_view> first_spelling(std::string_view values, std::string_view text) {
  for (const std::string_view value : split(values, ' ')) {
    const std::vector<std::string_view> spellings = split(value, '|');
    for (const std::string_view spelling : spellings) {
      if (lower_case(spelling) == lower_case(text)) return spellings[0];
    }
  }
  return std::nullopt;
}

Option direction_option(std::string_view values, std::string_view name) {
  const auto set = [](const Option& option, std::string_view text, Job& job) {
    const auto* found = std::ranges::find(direction_names, choose(option, text, job));
    job.direction = static_cast<Direction>(found - direction_names.begin());
  };
  return {name, set, values};
}

Option word_option(std::string_view name, std::string_view values) {
  const auto set = [](const Option& option, std::string_view text, Job& job) {
    job.words[option.name] = choose(option, text, job);
  };
  return {name, set, values, values.substr(0, values.find_first_of(" |"))};
}

Option flags_option(std::string_view values) {
  const auto set = [](const Option& option, std::string_view text, Job& job) {
    require(text.find_first_not_of(option.values) == std::string_view::npos, "the flags of --{} are any of {}",
            job.driver, option.values);
    job.words[option.name] = text;
  };
  return {"flags", set, values, ""};
}

Option integer_option(std::string_view name, std::string_view initial) {
  const auto set = [](const Option& option, std::string_view text, Job& job) {
    constexpr std::int64_t largest = std::int64_t{1} << 30;
    const std::int64_t value = parse_integer(text);
    require(value >= 0 && value <= largest, "it must be from 0 to {}", largest);
    job.numbers[option.name] = {static_cast<double>(value)};
  };
  return {name, set, initial, initial};
}

Option real_option(std::string_view name, std::string_view initial) {
  const auto set = [](const Option& option, std::string_view text, Job& job) {
    job.numbers[option.name] = {parse_real(text)};
  };
  return {name, set, initial, initial};
}

Option weights_tag_option() {
  return {"wtag", [](const Option&, std::string_view text, Job& job) { job.tags.weights = parse_tag(text); },
          "any TAG"};
}

Option bias_option() {
  const auto set = [](const Option& option, std::string_view text, Job& job) {
    job.bias = choose(option, text, job) == "f32";
  };
  return {"bia-dt", set, "undef f32"};
}

int axis_of(const Job& job) {
  const std::int64_t axis = job.integer("axis");
  require(axis < std::ssize(job.geometry.source()), "{} has no axis {}", Dims(job.geometry.source()), axis);
  return static_cast<int>(axis);
}

}  // namespace ranvier::tools
