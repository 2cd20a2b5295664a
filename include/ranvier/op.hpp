#pragma once

#include <ranvier/export.h>

#include <concepts>
#include <cstdint>
#include <memory>
#include <ranvier/tensor.hpp>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace ranvier {

namespace detail {
struct OpRecord;
}

/// An option's value, for callers that address options by name. An enumerator is its name; `std::monostate` is an
/// optional value left unset.
using OptionValue = std::variant<std::monostate, bool, std::int64_t, double, std::string, std::vector<std::int64_t>,
                                 std::vector<double>>;

enum class OptionType { boolean, integer, real, choice, integers, reals };

struct OptionSchema {
  std::string_view name;
  std::string_view doc;
  OptionType type = OptionType::boolean;
  OptionValue default_value{};
  std::vector<std::string_view> choices{};
  bool optional = false;  ///< It may be unset.
};

struct OperandSchema {
  std::string_view name;
  std::string_view doc;
  /// An absent tensor may stand for such an input, and at the end of the list it may be left out. Such outputs come
  /// last, and are there only if the options or the inputs call for them.
  bool optional = false;
  /// Any number of tensors. An op's lists come one after another, and are equally long. Only optional inputs follow
  /// them, and fewer than there are lists, so the number of tensors gives the length. One output at most is a list.
  bool list = false;
  bool mutated = false;     ///< The op changes this input in place.
  bool shape_only = false;  ///< Only its type, shape and layout matter; its elements are never read.
};

/// An op's signature, from which bindings for other languages can be made.
struct OpSchema {
  std::string_view name;
  std::string_view doc;
  std::vector<OperandSchema> inputs;
  std::vector<OperandSchema> outputs;
  std::vector<OptionSchema> options;
};

/// The names of all ops, in alphabetical order.
RANVIER_API std::span<const std::string_view> op_names();

/// A struct such as `Conv`, which names an op and holds its options.
template <class T>
concept OpOptions = std::is_aggregate_v<T> && std::convertible_to<decltype(T::op_name), std::string_view>;

/// Any op with its options, as a value: `Op op = Conv{.stride = 2}`, or by name, `Op("conv").set("stride", 2)`.
class RANVIER_API Op {
 public:
  /// The op of this name, with its default options.
  explicit Op(std::string_view name);
  template <OpOptions Options>
  Op(const Options& options) : Op(Options::op_name, &options) {}

  const OpSchema& schema() const noexcept;
  std::string_view name() const noexcept { return schema().name; }
  OptionValue get(std::string_view option) const;
  /// An integer is also accepted for a real number, and a number for a list of one.
  Op& set(std::string_view option, const OptionValue& value);

 private:
  friend struct detail::Access;
  /// Not a template, so that the hundreds of inline functions that make an Op cost nothing to include.
  Op(std::string_view name, const void* options);
  const detail::OpRecord* record_;
  std::shared_ptr<const void> options_;
};

/// Such as "conv(stride=[2], groups=4)": the name, and the options that are not at their defaults.
RANVIER_API std::string to_string(const Op& op);

/// Runs an op on the current stream and returns its outputs. Those given in `outputs` are written in place, whatever
/// their strides; those absent are allocated. An output may share memory with an input only where the op says so.
RANVIER_API std::vector<Tensor> call(const Op& op, TensorList inputs, TensorList outputs = {});

}  // namespace ranvier
