// How an op is written down. Each file in this folder fills in a Definition, and registry.cpp lists the results.
#pragma once

#include <algorithm>
#include <optional>
#include <ranvier/op.hpp>
#include <type_traits>

#include "base/format.hpp"
#include "core/access.hpp"
#include "core/record.hpp"

namespace ranvier::detail {

/// The names of an enumeration's values, in order from 0. Specialise it for each that an option has.
template <class Enum>
std::vector<std::string_view> enumerator_names();
template <>
std::vector<std::string_view> enumerator_names<DType>();
template <>
std::vector<std::string_view> enumerator_names<Layout>();

/// Converts between a member of an options struct and an OptionValue.
template <class T>
struct OptionCodec {
  static void describe(OptionSchema& schema) {
    if constexpr (std::is_enum_v<T>) {
      schema.type = OptionType::choice;
      schema.choices = enumerator_names<T>();
    } else if constexpr (std::is_same_v<T, Dims>) {
      schema.type = OptionType::integers;
    } else if constexpr (std::is_same_v<T, std::vector<double>>) {
      schema.type = OptionType::reals;
    } else if constexpr (std::is_same_v<T, bool>) {
      schema.type = OptionType::boolean;
    } else {
      schema.type = std::is_integral_v<T> ? OptionType::integer : OptionType::real;
    }
  }
  static OptionValue encode(const T& member) {
    if constexpr (std::is_enum_v<T>) {
      const std::vector<std::string_view> names = enumerator_names<T>();
      const auto number = static_cast<std::size_t>(member);
      return number < names.size() ? std::string(names[number]) : std::to_string(number);
    } else if constexpr (std::is_same_v<T, Dims>) {
      return std::vector<Index>(member.begin(), member.end());
    } else {
      return member;
    }
  }
  static T decode(const OptionValue& value) {
    if constexpr (std::is_enum_v<T>) {
      const std::vector<std::string_view> names = enumerator_names<T>();
      return static_cast<T>(std::find(names.begin(), names.end(), std::get<std::string>(value)) - names.begin());
    } else if constexpr (std::is_same_v<T, Dims>) {
      return Dims(std::span(std::get<std::vector<Index>>(value)));
    } else {
      return std::get<T>(value);
    }
  }
};

template <class T>
struct OptionCodec<std::optional<T>> {
  static void describe(OptionSchema& schema) {
    OptionCodec<T>::describe(schema);
    schema.optional = true;
  }
  static OptionValue encode(const std::optional<T>& member) {
    return member ? OptionCodec<T>::encode(*member) : OptionValue{};
  }
  static std::optional<T> decode(const OptionValue& value) {
    if (std::holds_alternative<std::monostate>(value)) return std::nullopt;
    return OptionCodec<T>::decode(value);
  }
};

/// One option: `{"stride", &Conv::stride, "The step between windows."}`. A backward op, whose options are a member
/// called `forward`, lists the members of that, so that by name it has the same options as its forward op.
struct Option {
  template <class Options, class T>
  Option(std::string_view option_name, T Options::* member, std::string_view option_doc)
      : name(option_name),
        doc(option_doc),
        describe(OptionCodec<T>::describe),
        access{offset_of_member(member), read<T>, write<T>} {}

  std::string_view name;
  std::string_view doc;
  void (*describe)(OptionSchema& schema);
  OptionAccess access;

 private:
  template <class Options, class T>
  static std::size_t offset_of_member(T Options::* member) {
    const Options options{};
    return static_cast<std::size_t>(reinterpret_cast<const std::byte*>(&(options.*member)) -
                                    reinterpret_cast<const std::byte*>(&options));
  }
  template <class T>
  static OptionValue read(const void* member) {
    return OptionCodec<T>::encode(*static_cast<const T*>(member));
  }
  template <class T>
  static void write(void* member, const OptionValue& value) {
    *static_cast<T*>(member) = OptionCodec<T>::decode(value);
  }
};

template <OpOptions Options>
struct Definition {
  /// The formula, the shapes and the corner rules, for docstrings and the reference page.
  std::string_view doc;
  std::vector<OperandSchema> inputs;
  std::vector<OperandSchema> outputs;
  std::vector<Option> options{};
  Traits traits{};
  /// Validates, and appends each output's type, shape and strides. Sizes may be `open_dim`, and then strides are empty.
  void (*infer)(const Options&, Specs inputs, SpecList& outputs) = nullptr;
  /// The op as plainly as it can be written. The outputs arrive with their shapes, full of zeros.
  void (*reference)(const Options&, Arrays inputs, Arrays outputs) = nullptr;
  /// Like the reference, but gives for each result the size of the terms that it is computed from, to which its
  /// rounding error is proportional. Not needed if the op is multilinear, or if that size is the result's own.
  void (*magnitude)(const Options&, Arrays inputs, Arrays outputs) = nullptr;
  /// One tensor per input, written with other ops; absent where it is not wanted or there is none.
  std::vector<Tensor> (*gradient)(const Options&, const GradientContext&) = nullptr;
  /// By default, one per element of the largest operand.
  double (*flops)(const Options&, Specs inputs, Specs outputs) = nullptr;
  /// Small problems that reach the op's corners, and a generator of more.
  std::vector<Sample> (*samples)() = nullptr;
  Sample (*random_sample)(Random&) = nullptr;
};

// The parts of `make_record` that are the same for every op.

void describe_op(OpRecord& record, std::string_view name, std::string_view doc,
                 const std::vector<OperandSchema>& inputs, const std::vector<OperandSchema>& outputs,
                 const std::vector<Option>& options);

std::shared_ptr<void> share(void* options, void (*destroy)(void*));

template <OpOptions Options>
OpRecord make_record(const Definition<Options>& definition) {
  if constexpr (requires { &Options::forward; }) {
    static_assert(std::is_standard_layout_v<Options> && sizeof(Options) == sizeof(Options::forward),
                  "the members of `forward` are reached through a pointer to the whole struct");
  }
  OpRecord record;
  record.clone_options = [](const void* options) {
    return share(new Options(options ? *static_cast<const Options*>(options) : Options{}),
                 [](void* copy) { delete static_cast<Options*>(copy); });
  };
  describe_op(record, Options::op_name, definition.doc, definition.inputs, definition.outputs, definition.options);
  record.traits = definition.traits;
  record.infer = definition.infer;
  record.reference = definition.reference;
  record.magnitude = definition.magnitude;
  record.gradient = definition.gradient;
  record.flops = definition.flops;
  record.samples = definition.samples;
  record.random_sample = definition.random_sample;
  return record;
}

// Checks that many ops share. Those on a tensor pass if it is absent.

void require_floating(std::string_view name, const TensorSpec& spec);
void require_dtype(std::string_view name, const TensorSpec& spec, std::initializer_list<DType> allowed);
void require_same_dtype(std::string_view name, const TensorSpec& spec, std::string_view other_name,
                        const TensorSpec& other);
void require_shape(std::string_view name, const TensorSpec& spec, const Dims& expected);
void require_one_element(std::string_view name, const TensorSpec& spec);
/// An option with one value for all spatial axes or one for each, as one for each, all at least `least`.
Dims per_axis(std::string_view name, const Dims& values, int axes, Index least);

}  // namespace ranvier::detail
