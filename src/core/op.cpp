#include <algorithm>
#include <ranvier/op.hpp>

#include "base/format.hpp"
#include "base/lasting.hpp"
#include "core/access.hpp"
#include "core/record.hpp"

namespace ranvier {
namespace {

using detail::fail;

std::string joined(std::span<const std::string_view> names) {
  std::string text;
  for (const std::string_view name : names) text.append(text.empty() ? "" : ", ").append(name);
  return text;
}

std::string text_of(const OptionValue& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "true" : "false";
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return std::to_string(*integer);
  if (const auto* real = std::get_if<double>(&value)) return detail::formatted("{}", *real);
  if (const auto* name = std::get_if<std::string>(&value)) return *name;
  const auto listed = [](const auto& list) {
    std::string text;
    for (const auto item : list) text += detail::formatted("{}{}", text.empty() ? "" : ",", item);
    return '[' + text + ']';
  };
  if (const auto* list = std::get_if<std::vector<std::int64_t>>(&value)) return listed(*list);
  if (const auto* list = std::get_if<std::vector<double>>(&value)) return listed(*list);
  return "none";
}

std::size_t option_number(const OpSchema& schema, std::string_view name) {
  const auto found = std::ranges::find(schema.options, name, &OptionSchema::name);
  if (found != schema.options.end()) return static_cast<std::size_t>(found - schema.options.begin());
  std::vector<std::string_view> names(schema.options.size());
  std::ranges::transform(schema.options, names.begin(), &OptionSchema::name);
  fail(ErrorCode::invalid_argument, "{}: there is no option '{}'; it has {}", schema.name, name,
       names.empty() ? "none" : joined(names));
}

/// `value` as the alternative that the option holds.
OptionValue converted(std::string_view op, const OptionSchema& option, const OptionValue& value) {
  if (option.optional && std::holds_alternative<std::monostate>(value)) return value;
  const auto* integer = std::get_if<std::int64_t>(&value);
  std::string expected;
  switch (option.type) {
    case OptionType::boolean:
      if (std::holds_alternative<bool>(value)) return value;
      expected = "true or false";
      break;
    case OptionType::integer:
      if (integer) return value;
      expected = "an integer";
      break;
    case OptionType::real:
      if (integer) return static_cast<double>(*integer);
      if (std::holds_alternative<double>(value)) return value;
      expected = "a number";
      break;
    case OptionType::integers:
      if (integer) return std::vector{*integer};
      if (std::holds_alternative<std::vector<std::int64_t>>(value)) return value;
      expected = "an integer or a list of them";
      break;
    case OptionType::reals:
      if (integer) return std::vector{static_cast<double>(*integer)};
      if (const auto* real = std::get_if<double>(&value)) return std::vector{*real};
      if (const auto* list = std::get_if<std::vector<std::int64_t>>(&value))
        return std::vector<double>(list->begin(), list->end());
      if (std::holds_alternative<std::vector<double>>(value)) return value;
      expected = "a number or a list of them";
      break;
    case OptionType::choice:
      expected = "one of " + joined(option.choices);
      if (const auto* name = std::get_if<std::string>(&value)) {
        detail::require(std::ranges::find(option.choices, *name) != option.choices.end(),
                        "{}: {} is '{}', but must be {}", op, option.name, *name, expected);
        return value;
      }
      break;
  }
  fail(ErrorCode::invalid_type, "{}: {} is '{}', but must be {}", op, option.name, text_of(value), expected);
}

const detail::OpRecord* find_record(std::string_view name) {
  const std::span<const std::string_view> names = op_names();
  const auto found = std::ranges::lower_bound(names, name);
  if (found == names.end() || *found != name) {
    fail(ErrorCode::invalid_argument, "there is no op '{}'; the ops are {}", name, joined(names));
  }
  return &detail::op_records()[static_cast<std::size_t>(found - names.begin())];
}

}  // namespace

std::span<const std::string_view> op_names() {
  return detail::lasting_value([] {
    std::vector<std::string_view> list;
    for (const detail::OpRecord& record : detail::op_records()) list.push_back(record.schema.name);
    return list;
  });
}

Op::Op(std::string_view name) : Op(name, nullptr) {}

Op::Op(std::string_view name, const void* options)
    : record_(find_record(name)), options_(record_->clone_options(options)) {}

const OpSchema& Op::schema() const noexcept { return record_->schema; }

OptionValue Op::get(std::string_view option) const {
  const detail::OptionAccess& access = record_->option_access[option_number(schema(), option)];
  return access.get(static_cast<const std::byte*>(options_.get()) + access.offset);
}

Op& Op::set(std::string_view option, const OptionValue& value) {
  const std::size_t number = option_number(schema(), option);
  // Copies of this op, and queued work, share the old options.
  std::shared_ptr<void> changed = record_->clone_options(options_.get());
  const detail::OptionAccess& access = record_->option_access[number];
  const OptionValue checked = converted(name(), schema().options[number], value);
  try {
    access.set(static_cast<std::byte*>(changed.get()) + access.offset, checked);
  } catch (const Error& error) {  // Only the member knows how long a list it holds.
    fail(error.code(), "{}: {} is {}, but {}", name(), option, text_of(checked), error.what());
  }
  options_ = std::move(changed);
  return *this;
}

std::string to_string(const Op& op) {
  std::string options;
  for (const OptionSchema& option : op.schema().options) {
    const OptionValue value = op.get(option.name);
    if (value == option.default_value) continue;
    options += detail::formatted("{}{}={}", options.empty() ? "" : ", ", option.name, text_of(value));
  }
  return options.empty() ? std::string(op.name()) : detail::formatted("{}({})", op.name(), options);
}

}  // namespace ranvier
