// The op record: everything that the library knows about an op, apart from its kernels.
//
// An op is written as a `Definition` of its options struct (ops/definition.hpp), which erases to this. The C++, C and
// Python entry points, the benchmark, the reference page and the conformance test are all driven by it.
#pragma once

#include <algorithm>
#include <random>
#include <ranvier/op.hpp>
#include <span>
#include <vector>

#include "base/shape.hpp"
#include "base/small_vector.hpp"
#include "core/access.hpp"

namespace ranvier::detail {

/// Inputs in the schema's order. Every optional one has its place, and is absent if it was left out.
using Specs = std::span<const TensorSpec>;
using SpecList = SmallVector<TensorSpec, 6>;

/// Those that are present, such as "f32[2,3], f32[3]".
std::string describe(Specs specs);

/// A contiguous tensor of doubles, which is what references work on. `dtype` is that of the tensor that it stands for.
struct Array {
  DType dtype = DType::none;
  Dims shape;
  Dims strides;
  std::vector<double> values;

  Array() = default;
  /// Zeros.
  explicit Array(const TensorSpec& spec);
  bool defined() const { return dtype != DType::none; }
  Index size() const { return static_cast<Index>(values.size()); }
  double& operator[](Index offset) { return values[static_cast<std::size_t>(offset)]; }
  double operator[](Index offset) const { return values[static_cast<std::size_t>(offset)]; }
  double& at(const Dims& index) { return (*this)[offset_of(index, strides)]; }
  double at(const Dims& index) const { return (*this)[offset_of(index, strides)]; }
  /// The element that lands on `index` when this is broadcast to a shape of that rank.
  double broadcast_at(const Dims& index) const;
};
using Arrays = std::span<Array>;

/// What a gradient rule is given. Gradients of outputs are absent where nothing depends on the output.
struct GradientContext {
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;
  std::span<const Tensor> grad_outputs;
  /// Per input, whether its gradient is asked for.
  std::vector<bool> wanted;
};

/// The least work that a call needs, by the op's plain definition.
struct Cost {
  double flops = 0;
  double bytes = 0;
};

/// An input of a sample problem, with values uniform between `low` and `high`; integers include both ends.
struct SampleInput {
  Dims shape{};
  DType dtype = DType::f32;
  double low = -1;
  double high = 1;
  /// Its values ascend, as offsets must.
  bool sorted = false;
};
inline const SampleInput absent_input{.dtype = DType::none};

struct Sample {
  Op op;
  std::vector<SampleInput> inputs;
};

/// Seeded choices that are the same with every standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : bits_(seed) {}
  /// Both ends are included.
  Index integer(Index low, Index high) {
    return low + static_cast<Index>(bits_() % static_cast<std::uint64_t>(high - low + 1));
  }
  double real(double low, double high) { return low + (high - low) * static_cast<double>(bits_() >> 11) * 0x1p-53; }
  bool chance(double probability = 0.5) { return real(0, 1) < probability; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[integer(0, static_cast<Index>(choices.size()) - 1)];
  }

 private:
  std::mt19937_64 bits_;
};

/// How an op may be fused with its neighbours.
enum class Fusion {
  none,
  /// Each output element depends only on the same element of each broadcast input, so it can be an epilogue.
  elementwise,
  /// Its kernels apply an epilogue to each tile as they finish it.
  takes_epilogue,
};

struct Traits {
  Fusion fusion = Fusion::none;
  /// A bit for each input that the first output may be, element for element.
  unsigned in_place_inputs = 0;
  /// Whether an output's size depends on the values of the inputs.
  bool data_dependent_shape = false;
  /// Whether the op is a sum of products of its inputs, so that its reference on their absolute values bounds its
  /// rounding error. Other ops that cancel give a `magnitude`.
  bool multilinear = false;
  /// How many of the first outputs a loss may depend on. Later ones are indices, or are kept for the backward pass.
  std::size_t differentiable_outputs = 1;
};

/// Reads and writes one member of an options struct, which lies `offset` bytes into it.
struct OptionAccess {
  std::size_t offset;
  OptionValue (*get)(const void* member);
  /// The value has been checked against the option's schema.
  void (*set)(void* member, const OptionValue& value);
};

/// A function of an op's own options struct, called with the Op. Unlike std::function it costs next to nothing to
/// compile, which counts with hundreds of ops.
template <class Result, class... Rest>
class OpFunction {
 public:
  OpFunction() = default;
  template <OpOptions Options>
  OpFunction(Result (*typed)(const Options&, Rest...))
      : typed_(reinterpret_cast<Erased>(typed)), call_([](Erased erased, const Op& op, Rest... rest) {
          return reinterpret_cast<decltype(typed)>(erased)(options_of<Options>(op), rest...);
        }) {}

  explicit operator bool() const { return typed_ != nullptr; }
  Result operator()(const Op& op, Rest... rest) const { return call_(typed_, op, rest...); }

 private:
  using Erased = void (*)();
  Erased typed_ = nullptr;
  Result (*call_)(Erased, const Op&, Rest...) = nullptr;
};

struct OpRecord {
  OpSchema schema;
  Traits traits;
  /// The record's place in `op_records()`, by which engines find their planners.
  std::size_t id = 0;

  std::vector<OptionAccess> option_access;
  /// A copy of the options, or the defaults if given null.
  std::shared_ptr<void> (*clone_options)(const void* options) = nullptr;

  // See `Definition` for these. `magnitude`, `gradient` and `flops` may be empty.
  OpFunction<void, Specs, SpecList&> infer;
  OpFunction<void, Arrays, Arrays> reference;
  OpFunction<void, Arrays, Arrays> magnitude;
  OpFunction<std::vector<Tensor>, const GradientContext&> gradient;
  OpFunction<double, Specs, Specs> flops;
  std::vector<Sample> (*samples)() = nullptr;
  Sample (*random_sample)(Random&) = nullptr;

  /// How many of the inputs are lists.
  std::size_t list_count() const;
  /// Which of the schema's inputs is at `position` in a call that has `count` of them.
  const OperandSchema& input_at(std::size_t position, std::size_t count) const;
  const OperandSchema& output_at(std::size_t position) const {
    return schema.outputs[std::min(position, schema.outputs.size() - 1)];
  }
  /// The op's FLOPs, and the bytes of all that it reads and writes, once each.
  Cost cost(const Op& op, Specs inputs, Specs outputs) const;
};

/// Every op, in alphabetical order. The list is in ops/registry.cpp.
std::span<const OpRecord> op_records();

}  // namespace ranvier::detail
