// From a log's columns to benchdnn's arguments. Their parser has the last word on what is supported.
#include <algorithm>
#include <cctype>
#include <map>

#include "base/format.hpp"
#include "bench/text.hpp"
#include "drivers/driver.hpp"
#include "replay/log.hpp"

namespace ranvier::tools {
namespace {

using detail::formatted;
using detail::Index;
using detail::require;

const Driver& driver_of(std::string_view primitive) {
  for (const Driver& driver : drivers()) {
    if (driver.read_log != nullptr && std::ranges::count(split(driver.primitives, ' '), primitive) != 0) return driver;
  }
  detail::fail(ErrorCode::unsupported, "{} is not supported", primitive);
}

/// Early releases print `scratchpad_mode:user;post_ops:'sum;eltwise_relu;';`.
std::string in_current_spelling(std::string_view attributes) {
  std::string spelt;
  bool quoted = false;
  for (const char letter : attributes) {
    if (letter == '\'') {
      quoted = !quoted;
    } else if (letter == ';') {
      spelt += quoted ? '+' : ' ';
    } else {
      spelt += !quoted && letter == '_' && spelt.ends_with("post") ? '-' : letter;
    }
  }
  return spelt;
}

/// Scales or zero points, which are logged as `TENSOR:MASK:TYPE[:GROUPS]`, joined by `+`.
void add_quantization(std::string_view name, std::string_view parts, bool is_matmul, LogLine& line) {
  const LoggedTensor source = line.tensor("src");
  const bool weight_only = is_matmul && source.type != "s8" && source.type != "u8";
  std::string policies;
  for (const std::string_view part : split(parts, '+')) {
    const std::vector<std::string_view> words = split(part, ':');
    const std::string_view tensor = words[0] == "src0" ? "src" : words[0];
    const Index mask = words.size() > 1 ? parse_integer(words[1]) : 0;
    if (weight_only) {
      require(tensor == "wei", "under float activations, the {} {} are not supported", name, part);
      if (name == "zero-points") line.add("wei-zero-points", mask == 0 ? "common" : "per_group");
      if (name == "scales" && words.size() > 3) line.add("wei-group", split(words[3], 'x')[0]);
      continue;
    }
    // A matmul's columns are its last axis. Elsewhere the output channels come first, after any groups.
    const Index per_channel = is_matmul ? Index{1} << (split(split(line.problem, ':')[0], 'x').size() - 1) % 32 : 1;
    require(mask == 0 || (tensor == "wei" && words.size() <= 3 && (mask == per_channel || (!is_matmul && mask == 3))),
            "the {} {} are not supported", name, part);
    policies += formatted("{}{}:{}", policies.empty() ? "" : "+", tensor, mask == 0 ? "common" : "per_oc");
  }
  if (!weight_only) line.add(formatted("attr-{}", name), policies);
}

void add_attributes(std::string_view text, bool is_matmul, LogLine& line) {
  const std::string attributes = in_current_spelling(text);
  for (const std::string_view attribute : split(attributes, ' ')) {
    const std::string_view name = without_prefix(split(attribute, ':')[0], "attr-");
    // These say where scratch comes from, or how exact the result need be.
    if (name.empty() || name.starts_with("scratchpad") || name == "fpmath" || name == "deterministic") continue;
    if (name == "scales" || name == "zero-points") {
      add_quantization(name, attribute.substr(attribute.find(':') + 1), is_matmul, line);
      continue;
    }
    require(name == "post-ops", "the attribute {} is not supported", attribute);
    std::string post_ops;
    for (std::string_view post_op : split(attribute.substr(attribute.find(':') + 1), '+')) {
      // The layout of an operand follows the destination's.
      while (post_op.starts_with("binary_") && split(post_op, ':').size() > 3) {
        post_op = post_op.substr(0, post_op.rfind(':'));
      }
      if (!post_op.empty()) post_ops += formatted("{}{}", post_ops.empty() ? "" : "+", post_op);
    }
    line.add("attr-post-ops", post_ops);
  }
}

}  // namespace

bool is_needless_reorder(const LoggedCall& call) {
  if (call.primitive != "reorder") return false;
  try {
    const LogLine line(call.tensors, call.auxiliary, call.problem);
    return line.tensor("src").tag.empty() || line.tensor("dst").tag.empty();
  } catch (const Error&) {
    return true;
  }
}

std::vector<std::string> bench_arguments(const LoggedCall& call) {
  static const std::map<std::string_view, std::string_view> directions{{"forward_inference", "FWD_I"},
                                                                       {"forward_training", "FWD_D"},
                                                                       {"backward_data", "BWD_D"},
                                                                       {"backward_weights", "BWD_W"},
                                                                       {"backward", "BWD_DW"}};
  require(call.fault.empty(), "{}", call.fault);
  require(!call.is_partition, "a graph's partition is left out of the totals, as its primitives are logged too");
  require(call.engine == "cpu", "it ran on the engine '{}', and only cpu is replayed", call.engine);
  const Driver& driver = driver_of(call.primitive);
  // Nothing in a log may pass for an option, such as --batch.
  require(!call.problem.empty() && std::isalnum(static_cast<unsigned char>(call.problem[0])) != 0,
          "'{}' is not a problem", call.problem);

  LogLine line(call.tensors, call.auxiliary, call.problem);
  line.options.push_back(formatted("--{}", driver.name));
  if (call.direction != "undef") {
    require(directions.contains(call.direction), "'{}' is not a direction", call.direction);
    line.add("dir", directions.at(call.direction));
  }
  driver.read_log(line);
  add_attributes(call.attributes, call.primitive == "matmul", line);
  line.options.push_back(line.problem);
  return line.options;
}

}  // namespace ranvier::tools
