// One problem with its options, in oneDNN's terms. It is plain data, so that a peer's module can read it too.
#pragma once

#include <array>
#include <cstdint>
#include <ranvier/dtype.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace ranvier::tools {

using Sizes = std::vector<std::int64_t>;

// Each list of names is in the order of its enumerators, and spelt as on the command line.

enum class Driver { conv, deconv, matmul, inner_product, pool, layer_norm, elementwise, binary, op };
inline constexpr std::array<std::string_view, 9> driver_names{"conv",  "deconv",  "matmul", "ip", "pool",
                                                              "lnorm", "eltwise", "binary", "op"};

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

enum class Algorithm { automatic, direct, max, average, average_with_padding, relu, linear, add, multiply, sum };
inline constexpr std::array<std::string_view, 10> algorithm_names{"auto", "direct", "max", "avg_np", "avg_p",
                                                                  "relu", "linear", "add", "mul",    "sum"};

constexpr bool is_convolution(Driver driver) { return driver == Driver::conv || driver == Driver::deconv; }

constexpr std::string_view name_of(Driver driver) { return driver_names[static_cast<std::size_t>(driver)]; }
constexpr std::string_view name_of(Direction direction) { return direction_names[static_cast<std::size_t>(direction)]; }
constexpr std::string_view name_of(Algorithm algorithm) { return algorithm_names[static_cast<std::size_t>(algorithm)]; }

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
  Sizes source;
  /// [O,C/groups,...] in a convolution, [C,O/groups,...] in a transposed one, [O,C] in an inner product, and the second
  /// operand of matmul and binary ops.
  Sizes weights;
  Sizes destination;
  std::int64_t groups = 1;
  Window window;
  std::string name;
};

/// `sum` adds what the destination held before. `add` and `multiply` take one more tensor.
struct PostOp {
  Algorithm algorithm = Algorithm::relu;
  /// `linear` is alpha·x + beta.
  double alpha = 0;
  double beta = 0;
  /// A bit for each axis of the destination along which the tensor varies.
  std::uint64_t mask = 0;
};

/// A value for each of the three tensors that options are given for.
template <class T>
struct PerTensor {
  T source;
  T weights;
  T destination;
};

struct Job {
  Driver driver = Driver::conv;
  /// The problem as it was written, and the options that were in force.
  std::string text;
  std::string options;
  Geometry geometry;

  bool check = false;
  Direction direction = Direction::inference;
  PerTensor<DType> types{DType::f32, DType::f32, DType::f32};
  PerTensor<std::string> tags{"any", "any", "any"};
  /// In place of the problem's batch size, unless 0.
  std::int64_t batch = 0;
  /// `automatic` is the driver's default.
  Algorithm algorithm = Algorithm::automatic;
  double alpha = 0;
  double beta = 0;
  bool bias = false;
  /// Whether a layer norm has a weight.
  bool scale = false;
  std::vector<PostOp> post_ops;
  double budget_seconds = 0.25;

  bool forward() const { return direction <= Direction::training_with_bias; }
  bool has_bias() const {
    return bias || direction == Direction::training_with_bias || direction == Direction::backward_weights_and_bias;
  }
};

/// What a tensor is to a job. A backward pass keeps the names of the forward pass.
enum class Role {
  source,
  weights,
  bias,
  destination,
  grad_source,
  grad_weights,
  grad_bias,
  grad_destination,
  mean,
  inverse_deviation,
  /// Post-op i has this role plus i.
  post_op_operand
};

constexpr Role post_op_role(std::size_t i) {
  return static_cast<Role>(static_cast<std::size_t>(Role::post_op_operand) + i);
}

}  // namespace ranvier::tools
