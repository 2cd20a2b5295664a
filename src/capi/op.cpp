// Ops in C: their signatures, their options by name, and single calls.
#include <algorithm>

#include "base/format.hpp"
#include "capi/handles.hpp"

using namespace ranvier;
using namespace ranvier::detail;
using namespace ranvier::detail::capi;

static_assert(OptionType{RV_OPTION_BOOLEAN} == OptionType::boolean &&
              OptionType{RV_OPTION_INTEGER} == OptionType::integer && OptionType{RV_OPTION_REAL} == OptionType::real &&
              OptionType{RV_OPTION_CHOICE} == OptionType::choice &&
              OptionType{RV_OPTION_INTEGERS} == OptionType::integers &&
              OptionType{RV_OPTION_REALS} == OptionType::reals);

namespace {

const OpSchema& schema_of(const rv_op* op) { return given(op, "op")->value.schema(); }

template <class List>
const auto& item_at(const List& list, std::size_t index, std::string_view what) {
  require(index < list.size(), "the index is {}, but there are {} {}", index, list.size(), what);
  return list[index];
}

template <class Schema>
void offer_name_and_doc(const Schema& schema, const char** name, const char** doc) {
  const char* lasting_name = lasting(schema.name);
  offer(doc, lasting(schema.doc));
  offer(name, lasting_name);
}

void offer_operand(const OperandSchema& operand, const char** name, const char** doc, std::uint32_t* flags) {
  offer_name_and_doc(operand, name, doc);
  offer(flags, (operand.optional ? RV_SCHEMA_OPTIONAL : 0) | (operand.list ? RV_SCHEMA_LIST : 0) |
                   (operand.mutated ? RV_SCHEMA_MUTATED : 0) | (operand.shape_only ? RV_SCHEMA_SHAPE_ONLY : 0));
}

void set_option(rv_op* op, const char* option, const OptionValue& value) {
  given(op, "op")->value.set(given(option, "option"), value);
}

OptionValue get_option(const rv_op* op, const char* option) {
  return given(op, "op")->value.get(given(option, "option"));
}

template <class T>
T get_option_as(const rv_op* op, const char* option, std::string_view kind) {
  const OptionValue value = get_option(op, option);
  if (const T* held = std::get_if<T>(&value)) return *held;
  require(!std::holds_alternative<std::monostate>(value), "{}: {} is unset", op->value.name(), option);
  fail(ErrorCode::invalid_type, "{}: {} is not {}", op->value.name(), option, kind);
}

template <class T>
void set_list(rv_op* op, const char* option, const T* values, std::size_t count) {
  const std::span list = given(values, count, "values");
  set_option(op, option, std::vector(list.begin(), list.end()));
}

template <class T>
void get_list(const rv_op* op, const char* option, std::string_view kind, T* values, std::size_t capacity,
              std::size_t* count) {
  given(values, capacity, "values");
  const auto list = get_option_as<std::vector<T>>(op, option, kind);
  *given(count, "count") = list.size();
  std::copy_n(list.begin(), std::min(capacity, list.size()), values);
}

}  // namespace

rv_status rv_op_count(size_t* count) {
  return guarded(__func__, [&] { *given(count, "count") = op_names().size(); });
}

rv_status rv_op_name(size_t index, const char** name) {
  return guarded(__func__, [&] { *given(name, "name") = lasting(item_at(op_names(), index, "ops")); });
}

rv_status rv_op_create(const char* name, rv_op** op) {
  return guarded(__func__, [&] {
    given(op, "op");
    *op = new_handle<rv_op>(Op(given(name, "name")));
  });
}

void rv_op_destroy(rv_op* op) { destroy(op); }

rv_status rv_op_to_string(const rv_op* op, char* buffer, size_t capacity, size_t* length) {
  return guarded(__func__, [&] { write_text(to_string(given(op, "op")->value), buffer, capacity, length); });
}

rv_status rv_op_describe(const rv_op* op, const char** name, const char** doc, size_t* input_count,
                         size_t* output_count, size_t* option_count) {
  return guarded(__func__, [&] {
    const OpSchema& schema = schema_of(op);
    offer_name_and_doc(schema, name, doc);
    offer(input_count, schema.inputs.size());
    offer(output_count, schema.outputs.size());
    offer(option_count, schema.options.size());
  });
}

rv_status rv_op_describe_input(const rv_op* op, size_t index, const char** name, const char** doc, uint32_t* flags) {
  return guarded(__func__, [&] { offer_operand(item_at(schema_of(op).inputs, index, "inputs"), name, doc, flags); });
}

rv_status rv_op_describe_output(const rv_op* op, size_t index, const char** name, const char** doc, uint32_t* flags) {
  return guarded(__func__, [&] { offer_operand(item_at(schema_of(op).outputs, index, "outputs"), name, doc, flags); });
}

rv_status rv_op_describe_option(const rv_op* op, size_t index, const char** name, const char** doc, uint32_t* flags,
                                rv_option_type* type, size_t* choice_count) {
  return guarded(__func__, [&] {
    const OptionSchema& option = item_at(schema_of(op).options, index, "options");
    offer_name_and_doc(option, name, doc);
    offer(flags, option.optional ? RV_SCHEMA_OPTIONAL : 0);
    offer(type, option.type);
    offer(choice_count, option.choices.size());
  });
}

rv_status rv_op_describe_choice(const rv_op* op, size_t option_index, size_t index, const char** name) {
  return guarded(__func__, [&] {
    const OptionSchema& option = item_at(schema_of(op).options, option_index, "options");
    offer(name, lasting(item_at(option.choices, index, "choices")));
  });
}

rv_status rv_op_set_boolean(rv_op* op, const char* option, bool value) {
  return guarded(__func__, [&] { set_option(op, option, value); });
}

rv_status rv_op_set_integer(rv_op* op, const char* option, int64_t value) {
  return guarded(__func__, [&] { set_option(op, option, value); });
}

rv_status rv_op_set_real(rv_op* op, const char* option, double value) {
  return guarded(__func__, [&] { set_option(op, option, value); });
}

rv_status rv_op_set_choice(rv_op* op, const char* option, const char* value) {
  return guarded(__func__, [&] { set_option(op, option, std::string(given(value, "value"))); });
}

rv_status rv_op_set_integers(rv_op* op, const char* option, const int64_t* values, size_t count) {
  return guarded(__func__, [&] { set_list(op, option, values, count); });
}

rv_status rv_op_set_reals(rv_op* op, const char* option, const double* values, size_t count) {
  return guarded(__func__, [&] { set_list(op, option, values, count); });
}

rv_status rv_op_unset(rv_op* op, const char* option) {
  return guarded(__func__, [&] { set_option(op, option, std::monostate()); });
}

rv_status rv_op_is_set(const rv_op* op, const char* option, bool* is_set) {
  return guarded(__func__,
                 [&] { *given(is_set, "is_set") = !std::holds_alternative<std::monostate>(get_option(op, option)); });
}

rv_status rv_op_get_boolean(const rv_op* op, const char* option, bool* value) {
  return guarded(__func__, [&] { *given(value, "value") = get_option_as<bool>(op, option, "a boolean"); });
}

rv_status rv_op_get_integer(const rv_op* op, const char* option, int64_t* value) {
  return guarded(__func__, [&] { *given(value, "value") = get_option_as<std::int64_t>(op, option, "an integer"); });
}

rv_status rv_op_get_real(const rv_op* op, const char* option, double* value) {
  return guarded(__func__, [&] { *given(value, "value") = get_option_as<double>(op, option, "a real number"); });
}

rv_status rv_op_get_choice(const rv_op* op, const char* option, const char** value) {
  return guarded(__func__,
                 [&] { *given(value, "value") = lasting(get_option_as<std::string>(op, option, "a choice")); });
}

rv_status rv_op_get_integers(const rv_op* op, const char* option, int64_t* values, size_t capacity, size_t* count) {
  return guarded(__func__, [&] { get_list(op, option, "a list of integers", values, capacity, count); });
}

rv_status rv_op_get_reals(const rv_op* op, const char* option, double* values, size_t capacity, size_t* count) {
  return guarded(__func__, [&] { get_list(op, option, "a list of real numbers", values, capacity, count); });
}

rv_status rv_call(const rv_stream* stream, const rv_op* op, rv_tensor* const* inputs, size_t input_count,
                  rv_tensor** outputs, size_t output_count) {
  return guarded(__func__, [&] {
    const StreamScope scope(given(stream, "stream")->value);
    const std::span places = given(outputs, output_count, "outputs");
    const std::vector<Tensor> results =
        call(given(op, "op")->value, GatheredTensors(given(inputs, input_count, "inputs")).list(),
             GatheredTensors(places).list());
    store_handles(
        places, [&](std::size_t i) { return !places[i] && i < results.size(); },
        [&](std::size_t i) { return results[i]; });
  });
}
