// Arithmetic on shapes. Exporters spell out each open size with Shape, Gather, Concat and the like, and none of that
// need run: it becomes expressions in the graph's table of sizes. A boolean is a size of 0 or 1.
#include <algorithm>

#include "base/element.hpp"
#include "base/shape.hpp"
#include "io/onnx/apply.hpp"
#include "io/onnx/tensors.hpp"

namespace ranvier::detail::onnx {
namespace {

/// Sums and products of numbers up to this cannot be taken for tokens.
constexpr Index largest_operand = INT32_MAX;

using Operands = std::vector<Symbols>;

/// Ops that only move the elements of their first inputs, and how many inputs those are.
constexpr std::pair<std::string_view, int> movers[] = {
    {"Concat", INT32_MAX}, {"Expand", 1}, {"Flatten", 1}, {"Gather", 1},    {"Reshape", 1},
    {"Slice", 1},          {"Split", 1},  {"Squeeze", 1}, {"Transpose", 1}, {"Unsqueeze", 1}};

/// To an op that only moves them, tokens are numbers like any other. So its own rule is run, on tensors of tokens.
std::optional<Results> moved(const Rule& rule, Context& node, int moved_inputs) {
  std::vector<Item> inputs;
  DType dtype = DType::none;
  for (int index = 0; index < node.input_count(); ++index) {
    inputs.push_back(node.item(index));
    if (index >= moved_inputs) {
      if (!inputs.back().is_real()) return {};
      continue;
    }
    const std::optional<Symbols> symbols = node.symbols(index);
    if (!symbols || (index > 0 && symbols->dtype != dtype)) return {};
    dtype = symbols->dtype;
    inputs.back() = Tensor::from_values(symbols->elements, symbols->shape);
  }
  Results results;
  {
    const RecorderScope at_once(nullptr);
    Context eager(node.proto(), node.opset(), inputs, nullptr);
    results = rule.import(eager);
  }
  for (Item& result : results) {
    if (result.tensor.element_count() > max_symbols) return {};
    result = Symbols{dtype, result.tensor.shape(), result.tensor.to_vector<Index>()};
  }
  return results;
}

Size at_least_one(Size size) { return minimum(maximum(size, Size(0)), Size(1)); }
Size opposite(Size truth) { return maximum(1 - truth, Size(0)); }
Size absolute(Size size) { return never_negative(size) ? size : maximum(maximum(size, -size), Size(0)); }

Size less(Size a, Size b) {
  if (a == b) return Size(0);
  if (never_negative(a) && b.known() && b <= 0) return Size(0);
  if (never_negative(b) && a.known() && a < 0) return Size(1);
  return at_least_one(b - a);
}

Size differs(Size a, Size b) { return maximum(less(a, b), less(b, a)); }

using Element = std::optional<Size>;

/// A size that may turn out to be −1 means something else to Reshape, so it is left for the run to find.
Element chosen(Size condition, Size a, Size b) {
  if (condition.known()) return condition != 0 ? a : b;
  if (a == b) return a;
  if (!never_negative(a) || !never_negative(b)) return {};
  return condition * a + opposite(condition) * b;
}

Element quotient(Size a, Size b) {
  if (b == 0 || !never_negative(b)) return {};
  return truncated_quotient(a, b);
}

struct Function {
  std::string_view op;
  std::size_t operands;
  bool gives_booleans;
  Element (*apply)(Size a, Size b, Size c);
};

// clang-format off
constexpr Function functions[] = {
    {"Abs", 1, false, [](Size a, Size, Size) -> Element { return absolute(a); }},
    {"Add", 2, false, [](Size a, Size b, Size) -> Element { return a + b; }},
    {"And", 2, true, [](Size a, Size b, Size) -> Element { return minimum(a, b); }},
    {"Div", 2, false, [](Size a, Size b, Size) { return quotient(a, b); }},
    {"Equal", 2, true, [](Size a, Size b, Size) -> Element { return opposite(differs(a, b)); }},
    {"Greater", 2, true, [](Size a, Size b, Size) -> Element { return less(b, a); }},
    {"GreaterOrEqual", 2, true, [](Size a, Size b, Size) -> Element { return opposite(less(a, b)); }},
    {"Less", 2, true, [](Size a, Size b, Size) -> Element { return less(a, b); }},
    {"LessOrEqual", 2, true, [](Size a, Size b, Size) -> Element { return opposite(less(b, a)); }},
    {"Max", 2, false, [](Size a, Size b, Size) -> Element { return maximum(a, b); }},
    {"Min", 2, false, [](Size a, Size b, Size) -> Element { return minimum(a, b); }},
    {"Mod", 2, false, [](Size a, Size b, Size) { return b != 0 && never_negative(b) ? Element(maximum(a % b, Size(0))) : Element(); }},
    {"Mul", 2, false, [](Size a, Size b, Size) -> Element { return a * b; }},
    {"Neg", 1, false, [](Size a, Size, Size) -> Element { return -a; }},
    {"Not", 1, true, [](Size a, Size, Size) -> Element { return opposite(a); }},
    {"Or", 2, true, [](Size a, Size b, Size) -> Element { return maximum(a, b); }},
    {"Sub", 2, false, [](Size a, Size b, Size) -> Element { return a - b; }},
    {"Where", 3, false, chosen},
};
// clang-format on

std::optional<Results> mapped(const Function& function, const Operands& operands) {
  if (operands.size() != function.operands) return {};
  Symbols result{function.gives_booleans ? DType::boolean : operands.back().dtype};
  for (const Symbols& operand : operands) result.shape = broadcast_together(result.shape, operand.shape);
  if (element_count(result.shape) > max_symbols) return {};
  for (Index position = 0; position < element_count(result.shape); ++position) {
    Size arguments[3];
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Dims strides = broadcast_strides(checked_spec({DType::i64, operands[i].shape}), result.shape);
      const Index offset = offset_of(unravel(position, result.shape), strides);
      arguments[i] = Size(operands[i].elements[static_cast<std::size_t>(offset)]);
    }
    const Element element = function.apply(arguments[0], arguments[1], arguments[2]);
    if (!element) return {};
    result.elements.push_back(*element);
  }
  return Results{result};
}

std::optional<Results> converted(Symbols symbols, DType dtype) {
  // No size that a model can work with is changed by these.
  if (dtype != DType::i64 && dtype != DType::i32 && dtype != DType::f32 && dtype != DType::f64 &&
      dtype != DType::boolean)
    return {};
  symbols.dtype = dtype;
  for (Index& element : symbols.elements) {
    if (dtype == DType::boolean) element = differs(Size(element), Size(0));
  }
  return Results{symbols};
}

/// Over the only axis.
std::optional<Results> reduced(Context& node, const Symbols& list, std::string_view pairwise) {
  if (list.shape.size() != 1 || node.flag("noop_with_empty_axes") || (node.has(1) && !node.is_known(1))) return {};
  checked_axes(dims_of(node.integers("axes", 1)), 1);
  const Function& function = *std::ranges::find(functions, pairwise, &Function::op);
  Size total(list.elements[0]);
  for (const Index element : std::span(list.elements).subspan(1)) total = *function.apply(total, Size(element), Size());
  return Results{Symbols{list.dtype, node.flag("keepdims", true) ? Dims(1) : Dims(), {total}}};
}

constexpr std::pair<std::string_view, std::string_view> reductions[] = {
    {"ReduceMax", "Max"}, {"ReduceMin", "Min"}, {"ReduceProd", "Mul"}, {"ReduceSum", "Add"}};

bool is_moderate(const Symbols& symbols) {
  return std::ranges::all_of(symbols.elements,
                             [](Index i) { return is_token(i) || (i >= -largest_operand && i <= largest_operand); });
}

}  // namespace

std::optional<Results> fold_symbols(const Rule& rule, Context& node) {
  bool symbolic = false;
  for (int index = 0; index < node.input_count(); ++index) symbolic |= node.item(index).kind == Item::Kind::symbols;
  if (!symbolic) return {};
  for (const auto& [op, moved_inputs] : movers) {
    if (rule.op == op) return moved(rule, node, moved_inputs);
  }

  Operands operands;
  for (int index = 0; index < node.input_count(); ++index) {
    std::optional<Symbols> symbols = node.symbols(index);
    if (!symbols || !is_moderate(*symbols)) return {};
    operands.push_back(*std::move(symbols));
  }
  if (rule.op == "Cast") return converted(operands[0], node.dtype("to"));
  if (std::ranges::any_of(operands, is_floating, &Symbols::dtype) || node.flag("fmod")) return {};
  for (const auto& [op, pairwise] : reductions) {
    if (rule.op == op && !operands[0].elements.empty()) return reduced(node, operands[0], pairwise);
  }
  const Function* function = std::ranges::find(functions, rule.op, &Function::op);
  if (function == std::end(functions)) return {};
  return mapped(*function, operands);
}

}  // namespace ranvier::detail::onnx
