// The text form of a Case, which case.hpp describes.
#include <algorithm>
#include <cerrno>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "base/format.hpp"
#include "check/case.hpp"

namespace ranvier::check {

using namespace detail;

namespace {

template <class Numbers>
std::string joined(const Numbers& values) {
  std::string text;
  for (const auto value : values) text += detail::formatted("{}{}", text.empty() ? "" : "x", value);
  return text;
}

std::string option_text(const OptionValue& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "true" : "false";
  if (const auto* integer = std::get_if<Index>(&value)) return std::to_string(*integer);
  if (const auto* real = std::get_if<double>(&value)) return detail::formatted("{}", *real);
  if (const auto* choice = std::get_if<std::string>(&value)) return *choice;
  if (const auto* integers = std::get_if<std::vector<Index>>(&value)) return joined(*integers);
  if (const auto* reals = std::get_if<std::vector<double>>(&value)) return joined(*reals);
  return "unset";
}

std::string op_text(const Op& op) {
  std::string text(op.name());
  for (const OptionSchema& option : op.schema().options) {
    const OptionValue value = op.get(option.name);
    if (value != option.default_value) text += detail::formatted(",{}={}", option.name, option_text(value));
  }
  return text;
}

std::string operand_text(const Operand& operand) {
  const TensorSpec& spec = operand.spec;
  if (!spec.defined()) return "none";
  std::string text = detail::formatted("{}:{}", spec.dtype, joined(spec.shape));
  if (!spec.strides.empty() && spec.strides != strides_for(spec.shape)) {
    text += ",strides=" + joined(spec.strides);
  }
  if (operand.low != Operand{}.low || operand.high != Operand{}.high) {
    text += detail::formatted(",range={}:{}", operand.low, operand.high);
  }
  if (operand.sorted) text += ",sorted";
  if (operand.constant) text += ",const";
  if (operand.is_output) text += ",output";
  return text;
}

/// What comes before the first `separator`, and what comes after it.
std::pair<std::string_view, std::string_view> cut(std::string_view text, char separator) {
  const std::size_t place = text.find(separator);
  if (place == std::string_view::npos) return {text, {}};
  return {text.substr(0, place), text.substr(place + 1)};
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  if (text.empty()) return pieces;
  for (std::size_t begin = 0; begin <= text.size(); begin += pieces.back().size() + 1) {
    pieces.push_back(cut(text.substr(begin), separator).first);
  }
  return pieces;
}

template <class Number>
Number parse_number(std::string_view text) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  require(error == std::errc() && stop == end, "expected an integer, but found '{}'", text);
  return value;
}

/// libc++ 19 has no `from_chars` for floats, and streams read neither infinity nor NaN.
template <>
double parse_number(std::string_view text) {
  static const locale_t plain_locale = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string terminated(text);
  char* stop = nullptr;
  errno = 0;
  const double value = strtod_l(terminated.c_str(), &stop, plain_locale);
  const bool lost = errno == ERANGE && (value == 0 || std::isinf(value));
  require(!text.empty() && !lost && stop == terminated.c_str() + text.size(), "expected a number, but found '{}'",
          text);
  return value;
}

Dims parse_dims(std::string_view text) {
  Dims dims;
  for (const std::string_view piece : split(text, 'x')) dims.push_back(parse_number<Index>(piece));
  return dims;
}

OptionValue parse_option(const OptionSchema& option, std::string_view text) {
  if (option.optional && text == "unset") return {};
  switch (option.type) {
    case OptionType::boolean:
      require(text == "true" || text == "false", "{} is true or false, but found '{}'", option.name, text);
      return text == "true";
    case OptionType::integer: return parse_number<Index>(text);
    case OptionType::real: return parse_number<double>(text);
    case OptionType::choice: return std::string(text);
    case OptionType::reals: {
      std::vector<double> reals;
      for (const std::string_view piece : split(text, 'x')) reals.push_back(parse_number<double>(piece));
      return reals;
    }
    case OptionType::integers: break;
  }
  std::vector<Index> integers;
  for (const std::string_view piece : split(text, 'x')) integers.push_back(parse_number<Index>(piece));
  return integers;
}

Op parse_op(std::string_view text) {
  const auto [name, settings] = cut(text, ',');
  Op op(name);
  const std::vector<OptionSchema>& options = op.schema().options;
  for (const std::string_view setting : split(settings, ',')) {
    const auto [key, value] = cut(setting, '=');
    const auto option = std::ranges::find(options, key, &OptionSchema::name);
    // For an unknown name the op's own error is the best, since it lists the known ones.
    op.set(key, option == options.end() ? OptionValue{} : parse_option(*option, value));
  }
  return op;
}

DType parse_dtype(std::string_view name) {
  for (auto number = static_cast<int>(DType::f32); number <= static_cast<int>(DType::boolean); ++number) {
    if (to_string(static_cast<DType>(number)) == name) return static_cast<DType>(number);
  }
  fail(ErrorCode::invalid_argument, "expected a tensor such as f32:2x3, or none, then:, out:, accumulate or seed:");
}

Operand parse_operand(std::string_view text) {
  if (text == "none") return {};
  const auto [head, settings] = cut(text, ',');
  const auto [dtype, shape] = cut(head, ':');
  Operand operand{{parse_dtype(dtype), parse_dims(shape)}};
  for (const std::string_view setting : split(settings, ',')) {
    const auto [key, value] = cut(setting, '=');
    if (key == "strides") {
      operand.spec.strides = parse_dims(value);
    } else if (key == "range") {
      operand.low = parse_number<double>(cut(value, ':').first);
      operand.high = parse_number<double>(cut(value, ':').second);
      require(operand.low <= operand.high, "a range runs from low to high, but found '{}'", value);
    } else if (setting == "sorted") {
      operand.sorted = true;
    } else if (setting == "const") {
      operand.constant = true;
    } else {
      require(setting == "output", "expected strides=, range=, sorted, const or output, but found '{}'", setting);
      operand.is_output = true;
    }
  }
  require(!operand.constant || !operand.is_output, "a constant cannot be the output");
  checked_spec(operand.spec);
  return operand;
}

void parse_output(std::string_view text, Case& problem) {
  const auto [number, setting] = cut(text, ',');
  const auto [key, value] = cut(setting, '=');
  const auto position = parse_number<std::size_t>(number);
  const std::vector<OperandSchema>& outputs = problem.op.schema().outputs;
  constexpr std::size_t longest_list = 65536;
  const std::size_t count = !outputs.empty() && outputs.back().list ? longest_list : outputs.size();
  require(position < count, "{} has {} outputs, counted from 0", problem.op.name(), count);
  require(key == "strides", "expected strides=, but found '{}'", setting);
  problem.output_strides.resize(std::max(problem.output_strides.size(), position + 1));
  problem.output_strides[position] = parse_dims(value);
}

void parse_part(std::string_view part, Case& problem) {
  const auto [kind, rest] = cut(part, ':');
  if (part == "accumulate") {
    problem.accumulate = true;
  } else if (kind == "seed") {
    problem.seed = parse_number<std::uint64_t>(rest);
  } else if (kind == "then") {
    problem.epilogue.push_back({parse_op(rest)});
  } else if (kind == "out") {
    parse_output(rest, problem);
  } else if (problem.epilogue.empty()) {
    problem.inputs.push_back(parse_operand(part));
    require(!problem.inputs[0].constant, "the first input cannot be a constant");
  } else {
    EpilogueOp& step = problem.epilogue.back();
    require(!step.operand.spec.defined(), "{} already has its operand", step.op.name());
    step.operand = parse_operand(part);
    require(!step.operand.constant, "an operand of the epilogue cannot be a constant");
  }
}

}  // namespace

std::string to_string(const Case& problem) {
  std::string text = op_text(problem.op);
  for (const Operand& input : problem.inputs) text += "/" + operand_text(input);
  for (const EpilogueOp& step : problem.epilogue) {
    text += "/then:" + op_text(step.op);
    if (step.operand.spec.defined()) text += "/" + operand_text(step.operand);
  }
  for (std::size_t i = 0; i < problem.output_strides.size(); ++i) {
    const Dims& strides = problem.output_strides[i];
    if (!strides.empty()) text += detail::formatted("/out:{},strides={}", i, joined(strides));
  }
  if (problem.accumulate) text += "/accumulate";
  if (problem.seed != 0) text += detail::formatted("/seed:{}", problem.seed);
  return text;
}

Case parse_case(std::string_view text) {
  const auto [op, rest] = cut(text, '/');
  std::string_view current = op;
  try {
    Case problem{parse_op(op)};
    for (const std::string_view part : split(rest, '/')) {
      current = part;
      parse_part(part, problem);
    }
    return problem;
  } catch (const Error& error) {
    fail(error.code(), "in '{}': {}", current, error.what());
  }
}

}  // namespace ranvier::check
