#pragma once

#include <algorithm>
#include <utility>

#include "convert.hpp"

namespace ranvier::python {

/// The arguments of a function that is declared in Python. Reading one as the wrong type is an error that names it.
class Keywords {
 public:
  Keywords(std::string_view function, nb::dict values) : function_(function), values_(std::move(values)) {}

  /// Whether it is there, and is not None.
  bool has(const char* name) const { return values_.contains(name) && !get(name).is_none(); }
  nb::object get(const char* name) const { return values_[name]; }
  std::string what(const char* name) const { return std::string(function_) + ": " + name; }

  std::int64_t integer(const char* name) const { return to_integer(get(name), what(name)); }
  std::optional<std::int64_t> optional_integer(const char* name) const {
    return has(name) ? std::optional(integer(name)) : std::nullopt;
  }
  int small(const char* name) const {
    const std::int64_t value = integer(name);
    if (!std::in_range<int>(value)) throw Error(ErrorCode::invalid_argument, what(name) + " does not fit in 32 bits");
    return static_cast<int>(value);
  }
  Dims dims(const char* name) const { return to_dims(get(name), what(name)); }
  double real(const char* name) const {
    if (!is_number(get(name))) wrong_type(what(name), "a number", get(name));
    return nb::cast<double>(get(name));
  }
  bool flag(const char* name) const {
    if (!PyBool_Check(get(name).ptr())) wrong_type(what(name), "True or False", get(name));
    return get(name).is(Py_True);
  }
  /// Its place among `choices`.
  std::ptrdiff_t choice(const char* name, std::initializer_list<std::string_view> choices) const {
    if (!PyUnicode_Check(get(name).ptr())) wrong_type(what(name), "a string", get(name));
    const auto value = nb::cast<std::string>(get(name));
    const auto* found = std::ranges::find(choices, value);
    if (found != choices.end()) return found - choices.begin();
    std::string all;
    for (const std::string_view option : choices) all.append(all.empty() ? "" : ", ").append(option);
    throw Error(ErrorCode::invalid_argument, what(name) + " is '" + value + "', but must be one of " + all);
  }
  /// An Op, or the name of one.
  Op op(const char* name) const {
    if (PyUnicode_Check(get(name).ptr())) return Op(nb::cast<std::string>(get(name)));
    if (!nb::isinstance<Op>(get(name))) wrong_type(what(name), "an Op or the name of one", get(name));
    return nb::cast<Op>(get(name));
  }
  Tensor tensor(const char* name) const { return to_present(get(name), function_, name); }
  Tensor optional_tensor(const char* name) const { return to_operand(get(name), function_, name); }

 private:
  std::string_view function_;
  nb::dict values_;
};

}  // namespace ranvier::python
