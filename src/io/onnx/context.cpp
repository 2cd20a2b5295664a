#include <algorithm>
#include <cmath>

#include "base/element.hpp"
#include "base/text.hpp"
#include "core/placement.hpp"
#include "graph/tracer.hpp"
#include "io/onnx/model.hpp"
#include "io/onnx/rule.hpp"
#include "io/onnx/tensors.hpp"

namespace ranvier::detail::onnx {
namespace {

using AttributeType = Attribute::Type;

/// Null if the node lacks it.
const Attribute* typed(const NodeProto& node, std::string_view name, AttributeType type, std::string_view wanted) {
  const Attribute* attribute = find_attribute(node.attributes, name);
  require(!attribute || attribute->type == type, "attribute '{}' must be {}", name, wanted);
  return attribute;
}

template <class Value>
Value needed(const std::optional<Value>& otherwise, std::string_view name) {
  require(otherwise.has_value(), "attribute '{}' is missing", name);
  return *otherwise;
}

template <class Value>
Value only(const std::vector<Value>& values, int index) {
  require(values.size() == 1, "input {} must have one element, but has {}", index, values.size());
  return values[0];
}

bool is_left_to_the_run(const Item& item) {
  return !item.is_real() || (item.kind == Item::Kind::tensor && is_inflated(item.tensor));
}

template <class Number>
std::vector<Number> listed_numbers(const Tensor& values, int index) {
  constexpr Index longest_list = 1 << 20;
  if (values.element_count() > longest_list) {
    fail(ErrorCode::unsupported, "input {} lists {} numbers, but the most is 2^20", index, values.element_count());
  }
  return values.to_vector<Number>();
}

/// A number that could be taken for a token is as good as the least, wherever a size or an index is meant.
std::vector<Index> without_false_tokens(std::vector<Index> numbers) {
  std::ranges::replace_if(numbers, is_token, INT64_MIN);
  return numbers;
}

}  // namespace

std::string_view Context::op() const {
  return std::string_view(node_.op).substr(node_.domain.empty() ? 0 : node_.domain.size() + 1);
}

bool Context::has(std::string_view name) const { return find_attribute(node_.attributes, name) != nullptr; }

const Attribute& Context::attribute(std::string_view name) const {
  require(has(name), "attribute '{}' is missing", name);
  return *find_attribute(node_.attributes, name);
}

Index Context::integer(std::string_view name, std::optional<Index> otherwise) const {
  const Attribute* found = typed(node_, name, AttributeType::integer, "an integer");
  return found ? found->integers[0] : needed(otherwise, name);
}

double Context::real(std::string_view name, std::optional<double> otherwise) const {
  const Attribute* found = typed(node_, name, AttributeType::real, "a float");
  return found ? found->reals[0] : needed(otherwise, name);
}

std::string Context::text(std::string_view name, std::optional<std::string_view> otherwise) const {
  const Attribute* found = typed(node_, name, AttributeType::text, "a string");
  return found ? found->texts[0] : std::string(needed(otherwise, name));
}

int Context::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const std::string value = text(name, *choices.begin());
  const auto* found = std::ranges::find(choices, value);
  require(found != choices.end(), "attribute '{}' cannot be '{}'", name, plain_text(value));
  return static_cast<int>(found - choices.begin());
}

std::vector<Index> Context::integers(std::string_view name) const {
  const Attribute* found = typed(node_, name, AttributeType::integers, "a list of integers");
  return found ? without_false_tokens(found->integers) : std::vector<Index>();
}

std::vector<double> Context::reals(std::string_view name) const {
  const Attribute* found = typed(node_, name, AttributeType::reals, "a list of floats");
  return found ? found->reals : std::vector<double>();
}

std::vector<std::string> Context::texts(std::string_view name) const {
  const Attribute* found = typed(node_, name, AttributeType::texts, "a list of strings");
  return found ? found->texts : std::vector<std::string>();
}

Tensor Context::tensor(std::string_view name) const {
  const TensorProto& proto = attribute(name).tensor;
  if (!proto.lacking.empty() || proto.four_bits) {
    fail(ErrorCode::unsupported, "attribute '{}' has {}, which Ranvier lacks", name,
         proto.four_bits ? "a 4-bit type" : proto.lacking);
  }
  require(proto.value.defined(), "attribute '{}' must be a tensor", name);
  return within_reach(proto.value, Engine());
}

DType Context::dtype(std::string_view name, std::optional<DType> otherwise) const {
  if (!has(name)) return needed(otherwise, name);
  const DType dtype = dtype_from(integer(name));
  if (dtype != DType::none) return dtype;
  fail(ErrorCode::unsupported, "attribute '{}' is {}, which Ranvier lacks", name, describe_type(integer(name)));
}

Item& Context::item(int index) {
  require(index < input_count(), "input {} is missing", index);
  return inputs_[static_cast<std::size_t>(index)];
}

bool Context::has(int index) const {
  return index < input_count() && inputs_[static_cast<std::size_t>(index)].kind != Item::Kind::absent;
}

Tensor Context::input(int index) {
  require(has(index), "input {} is missing", index);
  const Item& found = item(index);
  require(!found.is_sequence(), "input {} is a sequence, but must be a tensor", index);
  if (is_traced(found.tensor) && current_tracer().is_opaque(found.tensor)) defer();
  return found.carrier();
}

void Context::expect(int index, DType dtype, int rank) {
  if (!has(index)) return;
  Tensor& tensor = item(index).tensor;
  if (!is_traced(tensor) || !current_tracer().is_opaque(tensor)) return;
  const Port port{.dtype = dtype, .shape = Dims::filled(rank, open_dim)};
  const auto unchanged = [](TensorList inputs, const HostContext&) { return std::vector{inputs[0]}; };
  tensor = current_tracer().defer({"check_rank", unchanged}, {tensor}, {&port, 1})[0];
}

std::vector<Tensor> Context::inputs() {
  std::vector<Tensor> all{input(0)};
  for (int index = 1; index < input_count(); ++index) all.push_back(input(index));
  return all;
}

bool Context::is_known(int index) const { return has(index) && inputs_[static_cast<std::size_t>(index)].is_real(); }

Tensor Context::known_input(int index) {
  if (has(index) && (!is_known(index) || (scope_ && is_left_to_the_run(item(index))))) defer();
  return input(index);
}

std::vector<Index> Context::integers(int index) {
  if (!has(index)) return {};
  return without_false_tokens(listed_numbers<Index>(known_input(index), index));
}

std::vector<double> Context::reals(int index) {
  return has(index) ? listed_numbers<double>(known_input(index), index) : std::vector<double>();
}

std::vector<Index> Context::sizes(int index) {
  return has(index) && item(index).kind == Item::Kind::symbols ? item(index).symbols.elements : integers(index);
}

Index Context::integer(int index) { return only(integers(index), index); }
double Context::real(int index) { return only(reals(index), index); }
Index Context::size(int index) { return only(sizes(index), index); }

Index Context::known(Index size) {
  if (is_token(size)) defer();
  return size;
}

Dims Context::known(const Dims& shape) {
  if (has_token(shape)) defer();
  return shape;
}

void Context::need_real_tensors() {
  if (scope_ && (find_rule(node_.op)->random || std::ranges::any_of(inputs_, is_left_to_the_run))) defer();
  if (!suspension_) suspension_.emplace(nullptr);
}

void Context::need_data() {
  if (const Engine engine; is_gpu(engine)) {
    fail(ErrorCode::unsupported, "the {} engine has no kernel for it; run the model on the cpu engine", engine.kind());
  }
  need_real_tensors();
}

void Context::defer() const {
  if (scope_) throw Deferral();
  fail(ErrorCode::internal, "it was deferred while it ran");
}

std::optional<Symbols> Context::symbols(int index) {
  if (!has(index)) return {};
  const Item& found = item(index);
  if (found.kind == Item::Kind::symbols) return found.symbols;
  const Tensor& values = found.tensor;
  if (found.kind != Item::Kind::tensor || is_traced(values) || values.element_count() > max_symbols) return {};
  Symbols result{values.dtype(), values.shape(), values.to_vector<Index>()};
  if (std::ranges::any_of(result.elements, is_token)) return {};
  const auto same = [](double real, Index whole) {
    return real == static_cast<double>(whole) && std::signbit(real) == (whole < 0);
  };
  if (is_floating(values.dtype()) && !std::ranges::equal(values.to_vector<double>(), result.elements, same)) return {};
  return result;
}

std::vector<Item> Context::sequence(int index) {
  const Item& found = item(index);
  require(found.is_sequence(), "input {} must be a sequence", index);
  if (found.kind == Item::Kind::packed_sequence) defer();
  return found.elements;
}

int Context::output_count() const { return static_cast<int>(node_.outputs.size()); }

bool Context::wants(int output) const {
  return output < output_count() && !node_.outputs[static_cast<std::size_t>(output)].empty();
}

void Context::promise(int output, const Outline& outline) {
  promises_ = promises();
  if (output < output_count()) promises_[static_cast<std::size_t>(output)] = outline;
}

std::vector<Outline> Context::promises() const {
  return promises_.empty() ? std::vector<Outline>(node_.outputs.size()) : promises_;
}

}  // namespace ranvier::detail::onnx
