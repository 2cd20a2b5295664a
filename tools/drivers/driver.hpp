// A driver is all that the command knows about one oneDNN primitive: its options, its notation, the Ranvier calls that
// do its work, and its lines in a log. A new one is a function here and a row in driver.cpp, and for --vs=onednn a
// counterpart in tools/onednn.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "bench/job.hpp"
#include "bench/workload.hpp"
#include "drivers/log_line.hpp"

namespace ranvier::tools {

struct Option {
  std::string_view name;
  /// Throws if `text` is not one of its values.
  void (*set)(const Option& option, std::string_view text, Job& job) = nullptr;
  /// Separated by spaces, and a value's other spellings by `|`. Empty for an option that all drivers have.
  std::string_view values{};
  /// What it is set to unless it is given.
  std::optional<std::string_view> initial{};
};

struct Driver {
  std::string_view name;
  std::string_view example;
  /// What logs call the primitive, separated by spaces.
  std::string_view primitives;
  std::vector<Option> options;
  /// Fills in the job's geometry from a problem without its name. The options have been set.
  void (*read_problem)(std::string_view text, Job& job) = nullptr;
  void (*add_calls)(const Job& job, Workload& work) = nullptr;
  /// Adds the options that a line calls for, apart from the direction and the post-ops.
  void (*read_log)(LogLine& line) = nullptr;
  /// Whether problems are in benchdnn's notation, which gives them names and the options for types and layouts.
  bool is_benchdnn = true;
};

std::span<const Driver> drivers();
/// Throws, listing the drivers, if there is none.
const Driver& driver_named(std::string_view name);
/// Reads the job's text.
void read_problem(Job& job);
/// The same job with f32 for every type. In the text of an `--op`, only the narrow floats change.
Job in_f32(Job job);
/// Throws if the library would refuse a call.
Workload workload_of(const Job& job);

/// Which of an option's `values` is spelt by `text`, in either case.
std::optional<std::string_view> first_spelling(std::string_view values, std::string_view text);

// The kinds of option that drivers have.

/// Some of `direction_names`.
Option direction_option(std::string_view values, std::string_view name = "dir");
/// One of `values`, in either case. The first is the default.
Option word_option(std::string_view name, std::string_view values);
/// Any of the letters in `values`.
Option flags_option(std::string_view values);
Option integer_option(std::string_view name, std::string_view initial);
Option real_option(std::string_view name, std::string_view initial);
Option weights_tag_option();
Option bias_option();

/// `--axis`, which the source must have.
int axis_of(const Job& job);

Driver conv_driver();
Driver deconv_driver();
Driver matmul_driver();
Driver inner_product_driver();
Driver pool_driver();
Driver resampling_driver();
Driver eltwise_driver();
Driver binary_driver();
Driver sum_driver();
Driver prelu_driver();
Driver batch_norm_driver();
Driver layer_norm_driver();
Driver group_norm_driver();
Driver local_response_norm_driver();
Driver softmax_driver();
Driver reduction_driver();
Driver rnn_driver();
Driver concat_driver();
Driver shuffle_driver();
Driver reorder_driver();

}  // namespace ranvier::tools
