#include "drivers/log_line.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "bench/text.hpp"

namespace ranvier::tools {
namespace {

using detail::formatted;
using detail::require;

/// `src_f32::blocked:abcd:f0`, or from release 3.6 `src:f32:a:blocked:abcd::f0`.
LoggedTensor parse_tensor(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, ':');
  require(parts.size() >= 4, "'{}' is not a tensor", text);
  LoggedTensor tensor{.name = parts[0], .type = parts[1], .tag = {}, .flags = parts.back()};
  const bool type_stands_alone = parts[1].size() > 1 && parts[1].find_first_of("bfsu") == 0;
  if (!type_stands_alone) {
    const std::size_t underscore = parts[0].rfind('_');
    tensor.name = parts[0].substr(0, underscore);
    tensor.type = parts[0].substr(underscore + 1);
  }
  tensor.name = tensor.name == "data" ? "src" : without_prefix(tensor.name, "diff_");
  const auto kind = std::ranges::find(parts, "blocked");
  if (parts.end() - kind > 1 && kind[1] == lower_case(kind[1])) tensor.tag = kind[1];
  return tensor;
}

}  // namespace

LogLine::LogLine(std::string_view tensors, std::string_view auxiliary, std::string_view logged_problem)
    : problem(logged_problem), auxiliary_(auxiliary) {
  for (const std::string_view one : split(tensors, ' ')) {
    if (!one.empty()) tensors_.push_back(parse_tensor(one));
  }
  std::erase_if(tensors_, [](const LoggedTensor& one) { return one.type == "undef"; });
}

std::vector<LoggedTensor> LogLine::tensors(std::string_view name) const {
  std::vector<LoggedTensor> found = tensors_;
  std::erase_if(found, [&](const LoggedTensor& one) { return one.name != name; });
  return found;
}

LoggedTensor LogLine::tensor(std::string_view name) const {
  require(has_tensor(name), "the line has no {} tensor", name);
  return tensors(name)[0];
}

std::optional<std::string_view> LogLine::setting(std::string_view key) const {
  for (const std::string_view word : split(auxiliary_, ' ')) {
    const std::vector<std::string_view> parts = split(word, ':');
    if (parts.size() == 2 && parts[0] == key) return parts[1];
  }
  return std::nullopt;
}

void LogLine::add(std::string_view option, std::string_view value) {
  options.push_back(formatted("--{}={}", option, value));
}

void LogLine::add_settings(std::initializer_list<std::string_view> keys, std::string_view prefix) {
  for (const std::string_view key : keys) {
    if (const auto value = setting(key)) add(key, without_prefix(*value, prefix));
  }
}

void LogLine::add_data(std::size_t sources) {
  const LoggedTensor destination = tensor(has_tensor("dst") ? "dst" : "src");
  const std::vector<LoggedTensor> found = tensors("src");
  require(found.size() >= std::max<std::size_t>(sources, 1), "the line has too few src tensors");
  std::string types;
  std::string tags;
  for (std::size_t i = 0; i < sources; ++i) {
    types += formatted("{}{}", i == 0 ? "" : ":", found[i].type);
    tags += formatted("{}{}", i == 0 ? "" : ":", found[i].tag_or("axb"));
  }
  add("sdt", types);
  add("ddt", destination.type);
  add("stag", tags);
  add("dtag", destination.tag_or("axb"));
}

void LogLine::add_weighted_data(bool with_weights_tag) {
  add("dt", formatted("{}:{}:{}", tensor("src").type, tensor("wei").type, tensor("dst").type));
  add("stag", tensor("src").tag_or("any"));
  if (with_weights_tag) add("wtag", tensor("wei").tag_or("any"));
  add("dtag", tensor("dst").tag_or("any"));
  if (has_tensor("bia")) add("bia-dt", "f32");
}

}  // namespace ranvier::tools
