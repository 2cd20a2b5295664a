#include "ops/definition.hpp"

#include "base/element.hpp"

namespace ranvier::detail {

template <>
std::vector<std::string_view> enumerator_names<DType>() {
  std::vector<std::string_view> names{to_string(DType::none)};
  while (bits_of(static_cast<DType>(names.size())) > 0) names.push_back(to_string(static_cast<DType>(names.size())));
  return names;
}

template <>
std::vector<std::string_view> enumerator_names<Layout>() {
  return {"contiguous", "channels_last"};
}

void describe_op(OpRecord& record, std::string_view name, std::string_view doc,
                 const std::vector<OperandSchema>& inputs, const std::vector<OperandSchema>& outputs,
                 const std::vector<Option>& options) {
  record.schema = {name, doc, inputs, outputs, {}};
  const std::shared_ptr<void> defaults = record.clone_options(nullptr);
  for (const Option& option : options) {
    OptionSchema& schema = record.schema.options.emplace_back();
    schema.name = option.name;
    schema.doc = option.doc;
    option.describe(schema);
    schema.default_value = option.access.get(static_cast<const std::byte*>(defaults.get()) + option.access.offset);
    record.option_access.push_back(option.access);
  }
}

std::shared_ptr<void> share(void* options, void (*destroy)(void*)) { return {options, destroy}; }

void require_floating(std::string_view name, const TensorSpec& spec) {
  if (spec.defined() && !is_floating(spec.dtype)) {
    fail(ErrorCode::invalid_type, "{} {} is {}, but must be of a floating-point type", name, spec.shape, spec.dtype);
  }
}

void require_dtype(std::string_view name, const TensorSpec& spec, std::initializer_list<DType> allowed) {
  if (!spec.defined() || std::ranges::find(allowed, spec.dtype) != allowed.end()) return;
  std::string names;
  for (const DType dtype : allowed) names += formatted("{}{}", names.empty() ? "" : " or ", dtype);
  fail(ErrorCode::invalid_type, "{} {} is {}, but must be {}", name, spec.shape, spec.dtype, names);
}

void require_same_dtype(std::string_view name, const TensorSpec& spec, std::string_view other_name,
                        const TensorSpec& other) {
  if (spec.defined() && other.defined() && spec.dtype != other.dtype) {
    fail(ErrorCode::invalid_type, "{} {} is {}, but must be {} like {}", name, spec.shape, spec.dtype, other.dtype,
         other_name);
  }
}

void require_shape(std::string_view name, const TensorSpec& spec, const Dims& expected) {
  require(!spec.defined() || may_equal(spec.shape, expected), "{} has shape {}, but must have {}", name, spec.shape,
          expected);
}

void require_one_element(std::string_view name, const TensorSpec& spec) {
  require(std::ranges::all_of(spec.shape, [](Index size) { return may_equal(size, 1); }),
          "{} has shape {}, but must have one element", name, spec.shape);
}

Dims per_axis(std::string_view name, const Dims& values, int axes, Index least) {
  // No real window comes near this, and products of two such values cannot overflow.
  constexpr Index most = (Index{1} << 31) - 1;
  require(values.size() == 1 || values.size() == axes,
          "{} is {}, but must have one value, or one for each of {} spatial axes", name, values, axes);
  for (const Index value : values) {
    require(value >= least && value <= most, "{} is {}, but must be at least {} and at most {}", name, values, least,
            most);
  }
  return values.size() == axes ? values : Dims::filled(axes, values[0]);
}

}  // namespace ranvier::detail
