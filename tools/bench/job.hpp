// One problem with its options, in oneDNN's terms. It is plain data, so that a peer's module can read it too.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <ranvier/dtype.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace ranvier::tools {

using Sizes = std::vector<std::int64_t>;

enum class Direction {
  inference,
  training,
  training_with_bias,
  backward_data,
  backward_weights,
  backward_weights_and_bias,
  backward_data_and_weights
};
inline constexpr std::array<std::string_view, 7> direction_names{"FWD_I", "FWD_D",  "FWD_B", "BWD_D",
                                                                 "BWD_W", "BWD_WB", "BWD_DW"};
constexpr std::string_view name_of(Direction direction) { return direction_names[static_cast<std::size_t>(direction)]; }

/// Per spatial axis. A dilation of 0 is dense, and the padding at the end may be negative.
struct Window {
  Sizes kernel;
  Sizes stride;
  Sizes dilation;
  Sizes padding;
  Sizes padding_end;
};

/// What a problem's text says.
struct Geometry {
  std::vector<Sizes> sources;
  /// [O,C/groups,...] in a convolution, [C,O/groups,...] in a transposed one, and [O,C] in an inner product.
  Sizes weights;
  Sizes destination;
  std::int64_t groups = 1;
  Window window;
  std::string name;

  const Sizes& source() const { return sources.front(); }
};

struct PostOp {
  /// `sum` adds what the destination held before. `binary` and `prelu` take one more tensor.
  enum class Kind { sum, eltwise, binary, prelu };
  Kind kind = Kind::sum;
  std::string algorithm{};
  /// An element-wise function's constants. `alpha` is also the factor of a sum.
  double alpha = 0;
  double beta = 0;
  /// A bit for each axis of the destination along which the tensor varies.
  std::uint64_t mask = 0;
};

/// A value for each of the tensors that options are given for.
template <class T>
struct PerTensor {
  /// The last also serves any further sources.
  std::vector<T> sources;
  T weights;
  T destination;

  const T& source(std::size_t i = 0) const { return sources[std::min(i, sources.size() - 1)]; }
};

struct Job {
  /// Such as "conv".
  std::string_view driver;
  /// The problem as it was written, and the options that were in force.
  std::string text;
  std::string options;
  Geometry geometry;

  bool check = false;
  bool has_peer = false;
  /// Whether that peer is Ranvier itself, on the same problem in f32.
  bool against_f32 = false;
  double budget_seconds = 0.25;
  Direction direction = Direction::inference;
  PerTensor<DType> types{{DType::f32}, DType::f32, DType::f32};
  /// Whether the weights are s4 or u4, which lie two to a byte of their type.
  bool nibble_weights = false;
  PerTensor<std::string> tags{{"any"}, "any", "any"};
  /// In place of the problem's batch size, unless 0.
  std::int64_t batch = 0;
  bool bias = false;
  std::vector<PostOp> post_ops;

  // The options and keys that are the driver's own, by name. A word is in the driver's first spelling of it.

  std::map<std::string_view, std::string> words;
  std::map<std::string_view, std::vector<double>> numbers;

  const std::string& algorithm() const { return words.at("alg"); }
  bool has_flag(char flag) const { return words.at("flags").find(flag) != std::string::npos; }
  double real(std::string_view name) const { return numbers.at(name).front(); }
  std::int64_t integer(std::string_view name) const { return static_cast<std::int64_t>(real(name)); }

  bool forward() const { return direction <= Direction::training_with_bias; }
  /// Whether integer weights meet float activations.
  bool weight_only() const {
    const auto is_byte = [](DType dtype) { return dtype == DType::i8 || dtype == DType::u8; };
    return is_byte(types.weights) && !is_byte(types.source());
  }
  /// Whether each call must find its weights in no cache.
  bool cold_weights() const { return words.contains("cold-cache") && words.at("cold-cache") == "wei"; }
  bool has_bias() const {
    return bias || direction == Direction::training_with_bias || direction == Direction::backward_weights_and_bias;
  }
};

// A job's tensors have the names of oneDNN's arguments: "src", "weights", "bias", "dst", "diff_dst" and so on. A peer
// passes over any other name.

inline std::string source_name(std::size_t i) { return i == 0 ? "src" : "src_" + std::to_string(i); }
/// The weights, or their scales or zero points.
inline bool is_of_weights(const std::string& name) { return name.starts_with("weight"); }
inline std::string post_op_operand_name(std::size_t i) { return "post_op_" + std::to_string(i); }
/// What a `select` chooses by.
inline std::string post_op_condition_name(std::size_t i) { return post_op_operand_name(i) + "_condition"; }

}  // namespace ranvier::tools
