// Prints docs/ops.md from the op records.
#include <iostream>
#include <string>

#include "base/format.hpp"
#include "core/record.hpp"

namespace ranvier::detail {
namespace {

constexpr std::string_view introduction = R"(# Ops and their options

<!-- Made from the records in src/ops. Edit those, then run scripts/generate. -->

An op has the same name, inputs and options in C++, C and Python. Inputs are listed in the order in which `call` and a
`Primitive` take them. Dimensions are N, C, then spatial, with any strides. In C++ the options are a struct named after the
op, such as `Conv`, and those of a backward op are its member `forward`.
)";

/// Prose as Markdown, in which the brackets of a shape or an index must not make a link, nor a bar end a table's cell.
std::string escaped(std::string_view prose) {
  std::string text;
  bool in_code = false;
  for (const char c : prose) {
    if (c == '`') in_code = !in_code;
    if (c == '|' || (!in_code && (c == '*' || c == '<' || (c == '(' && text.ends_with(']'))))) text += '\\';
    text += c;
  }
  return text;
}

void add_item(std::string& list, std::string_view item) { list.append(list.empty() ? "" : ", ").append(item); }

std::string values_of(const OptionSchema& option) {
  switch (option.type) {
    case OptionType::boolean: return "boolean";
    case OptionType::integer: return "integer";
    case OptionType::real: return "number";
    case OptionType::integers: return "integers";
    case OptionType::reals: return "numbers";
    case OptionType::choice: break;
  }
  std::string names;
  for (const std::string_view choice : option.choices) add_item(names, formatted("`{}`", choice));
  return names;
}

std::string default_of(const OptionSchema& option) {
  const OptionValue& value = option.default_value;
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "true" : "false";
  if (const auto* integer = std::get_if<Index>(&value)) return std::to_string(*integer);
  if (const auto* real = std::get_if<double>(&value)) return formatted("{}", *real);
  if (const auto* name = std::get_if<std::string>(&value)) return formatted("`{}`", *name);
  std::string items;
  if (const auto* list = std::get_if<std::vector<Index>>(&value)) {
    for (const Index item : *list) add_item(items, std::to_string(item));
  }
  if (const auto* list = std::get_if<std::vector<double>>(&value)) {
    for (const double item : *list) add_item(items, formatted("{}", item));
  }
  return items.empty() ? "unset" : items;
}

std::string operand_row(const OperandSchema& operand, std::string role) {
  if (operand.list) add_item(role, "a list");
  if (operand.optional) add_item(role, "optional");
  if (operand.mutated) add_item(role, "changed in place");
  if (operand.shape_only) add_item(role, "never read");
  return formatted("| `{}` | {} | {} |\n", operand.name, role, escaped(operand.doc));
}

std::string traits_of(const OpRecord& record) {
  std::string inputs;
  for (std::size_t i = 0; i < record.schema.inputs.size(); ++i) {
    if ((record.traits.in_place_inputs >> i & 1U) == 0) continue;
    inputs += formatted("{}`{}`", inputs.empty() ? "" : " or ", record.schema.inputs[i].name);
  }
  std::string text;
  if (!inputs.empty()) text += formatted("- In place: `{}` may be {}.\n", record.schema.outputs[0].name, inputs);
  if (record.traits.fusion == Fusion::elementwise) text += "- It can be a step of an epilogue.\n";
  if (record.traits.fusion == Fusion::takes_epilogue) text += "- Its kernels can fuse an epilogue.\n";
  if (record.traits.data_dependent_shape) text += "- The size of an output depends on the values of the inputs.\n";
  return text;
}

std::string section_of(const OpRecord& record) {
  const OpSchema& schema = record.schema;
  std::string text = formatted("\n## {}\n\n{}\n", schema.name, escaped(schema.doc));
  text += "\n| Tensor | Role | Meaning |\n|---|---|---|\n";
  for (const OperandSchema& input : schema.inputs) text += operand_row(input, "input");
  for (const OperandSchema& output : schema.outputs) text += operand_row(output, "output");
  if (!schema.options.empty()) text += "\n| Option | Values | Default | Meaning |\n|---|---|---|---|\n";
  for (const OptionSchema& option : schema.options) {
    text +=
        formatted("| `{}` | {} | {} | {} |\n", option.name, values_of(option), default_of(option), escaped(option.doc));
  }
  const std::string traits = traits_of(record);
  return traits.empty() ? text : text + '\n' + traits;
}

std::string page() {
  std::string contents;
  std::string sections;
  for (const OpRecord& record : op_records()) {
    contents += formatted("{}[{}](#{})", contents.empty() ? "" : ",\n", record.schema.name, record.schema.name);
    sections += section_of(record);
  }
  return formatted("{}\n{}\n{}", introduction, contents, sections);
}

}  // namespace
}  // namespace ranvier::detail

int main() { return std::cout << ranvier::detail::page() << std::flush ? 0 : 1; }
