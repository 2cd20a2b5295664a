// From a log's columns to benchdnn's arguments. Their parser has the last word on what is supported.
#include <algorithm>
#include <cctype>
#include <map>

#include "base/format.hpp"
#include "bench/text.hpp"
#include "replay/log.hpp"

namespace ranvier::tools {
namespace {

using detail::format;
using detail::require;
using Arguments = std::vector<std::string>;
using Names = std::map<std::string_view, std::string_view>;

std::string_view without_prefix(std::string_view text, std::string_view prefix) {
  return text.substr(text.starts_with(prefix) ? prefix.size() : 0);
}

struct LoggedTensor {
  /// src, wei, bia or dst, for a gradient too.
  std::string_view name;
  std::string_view type;
  /// Empty if the layout is private to oneDNN.
  std::string_view tag;
};

/// `src_f32::blocked:abcd:f0`, or from release 3.6 `src:f32:a:blocked:abcd::f0`.
LoggedTensor parse_tensor(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, ':');
  require(parts.size() >= 4, "'{}' is not a tensor", text);
  LoggedTensor tensor{.name = parts[0], .type = parts[1], .tag = {}};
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

class Tensors {
 public:
  explicit Tensors(std::string_view text) {
    for (const std::string_view one : split(text, ' ')) {
      if (!one.empty()) tensors_.push_back(parse_tensor(one));
    }
    std::erase_if(tensors_, [](const LoggedTensor& tensor) { return tensor.type == "undef"; });
  }

  std::vector<LoggedTensor> all(std::string_view name) const {
    std::vector<LoggedTensor> found = tensors_;
    std::erase_if(found, [&](const LoggedTensor& tensor) { return tensor.name != name; });
    return found;
  }

  LoggedTensor first(std::string_view name) const {
    require(!all(name).empty(), "the line has no {} tensor", name);
    return all(name)[0];
  }

 private:
  std::vector<LoggedTensor> tensors_;
};

/// Channels-last is our counterpart of a blocked layout.
std::string_view activation_tag(const LoggedTensor& tensor) { return tensor.tag.empty() ? "axb" : tensor.tag; }
std::string_view tag_or_any(const LoggedTensor& tensor) { return tensor.tag.empty() ? "any" : tensor.tag; }

void add_weighted(std::string_view driver, const LoggedCall& call, const Tensors& tensors, Arguments& arguments) {
  const LoggedTensor source = tensors.first("src");
  const LoggedTensor weights = tensors.first("wei");
  const LoggedTensor destination = tensors.first("dst");
  // Weights that oneDNN was given plain were packed inside its clock, so they are inside ours.
  if (driver == "matmul") arguments.emplace_back(weights.tag.empty() ? "--dir=FWD_I" : "--dir=FWD_D");
  arguments.push_back(format("--dt={}:{}:{}", source.type, weights.type, destination.type));
  arguments.push_back(format("--stag={}", tag_or_any(source)));
  // A transposed convolution's weights have other axes in oneDNN.
  if (driver != "deconv") arguments.push_back(format("--wtag={}", tag_or_any(weights)));
  arguments.push_back(format("--dtag={}", tag_or_any(destination)));
  if (tensors.all("bia").empty()) return;
  arguments.emplace_back("--bia-dt=f32");
  if (const std::size_t at = call.tensors.find("_mask"); at != std::string::npos) {
    const std::int64_t mask = parse_integer(split(std::string_view(call.tensors).substr(at + 5), ' ')[0]);
    const std::size_t last_axis = std::min<std::size_t>(split(split(call.problem, ':')[0], 'x').size() - 1, 62);
    require((mask & ~(std::int64_t{1} << last_axis)) == 0, "only a bias along the columns is supported");
  }
}

void add_binary(const Tensors& tensors, Arguments& arguments) {
  const std::vector<LoggedTensor> sources = tensors.all("src");
  require(sources.size() == 2, "it has {} inputs, and only two are supported", sources.size());
  const LoggedTensor destination = tensors.first("dst");
  arguments.push_back(format("--sdt={}:{}", sources[0].type, sources[1].type));
  arguments.push_back(format("--ddt={}", destination.type));
  arguments.push_back(format("--stag={}:{}", activation_tag(sources[0]), activation_tag(sources[1])));
  arguments.push_back(format("--dtag={}", activation_tag(destination)));
}

void add_unary(const Tensors& tensors, Arguments& arguments) {
  const LoggedTensor source = tensors.first("src");
  const LoggedTensor destination = tensors.all("dst").empty() ? source : tensors.first("dst");
  arguments.push_back(format("--dt={}:{}", source.type, destination.type));
  arguments.push_back(format("--stag={}", activation_tag(source)));
  arguments.push_back(format("--dtag={}", activation_tag(destination)));
}

/// Such as `alg:eltwise_relu alpha:0 beta:0` or `flags:CH`.
void add_auxiliary(std::string_view text, Arguments& arguments) {
  static const Names algorithms{{"pooling_max", "max"},
                                {"pooling_avg_exclude_padding", "avg_np"},
                                {"pooling_avg_include_padding", "avg_p"},
                                {"eltwise_relu", "relu"},
                                {"eltwise_relu_use_dst_for_bwd", "relu"},
                                {"eltwise_linear", "linear"},
                                {"binary_add", "add"},
                                {"binary_mul", "mul"}};
  for (const std::string_view word : split(text, ' ')) {
    const std::vector<std::string_view> parts = split(word, ':');
    if (parts.size() != 2) continue;
    if (parts[0] == "alg") {
      require(algorithms.contains(parts[1]), "{} is not supported", parts[1]);
      arguments.push_back(format("--alg={}", algorithms.at(parts[1])));
    } else if (parts[0] == "alpha" || parts[0] == "beta" || parts[0] == "flags") {
      arguments.push_back(format("--{}={}", parts[0], parts[1]));
    }
  }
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

void add_attributes(std::string_view text, Arguments& arguments) {
  const std::string attributes = in_current_spelling(text);
  for (const std::string_view attribute : split(attributes, ' ')) {
    const std::string_view name = without_prefix(split(attribute, ':')[0], "attr-");
    // These say where scratch comes from, or how exact the result need be.
    if (name.empty() || name.starts_with("scratchpad") || name == "fpmath" || name == "deterministic") continue;
    require(name == "post-ops", "the attribute {} is not supported", attribute);
    std::string post_ops;
    for (std::string_view post_op : split(attribute.substr(attribute.find(':') + 1), '+')) {
      // The layout of an operand follows the destination's.
      if (post_op.starts_with("binary_") && split(post_op, ':').size() == 4)
        post_op = post_op.substr(0, post_op.rfind(':'));
      if (!post_op.empty()) post_ops += format("{}{}", post_ops.empty() ? "" : "+", post_op);
    }
    arguments.push_back("--attr-post-ops=" + post_ops);
  }
}

}  // namespace

std::vector<std::string> bench_arguments(const LoggedCall& call) {
  static const Names drivers{{"convolution", "conv"},
                             {"deconvolution", "deconv"},
                             {"matmul", "matmul"},
                             {"inner_product", "ip"},
                             {"pooling", "pool"},
                             {"pooling_v2", "pool"},
                             {"layer_normalization", "lnorm"},
                             {"eltwise", "eltwise"},
                             {"binary", "binary"},
                             {"sum", "binary"}};
  static const Names directions{{"forward_inference", "FWD_I"},
                                {"forward_training", "FWD_D"},
                                {"backward_data", "BWD_D"},
                                {"backward_weights", "BWD_W"},
                                {"backward", "BWD_DW"}};
  require(call.fault.empty(), "{}", call.fault);
  require(!call.is_partition, "a graph's partition is left out of the totals, as its primitives are logged too");
  require(call.engine == "cpu", "it ran on the engine '{}', and only cpu is replayed", call.engine);
  require(drivers.contains(call.primitive), "{} is not supported", call.primitive);
  // Nothing in a log may pass for an option, such as --batch.
  require(!call.problem.empty() && std::isalnum(static_cast<unsigned char>(call.problem[0])) != 0,
          "'{}' is not a problem", call.problem);

  const std::string_view driver = drivers.at(call.primitive);
  Arguments arguments{format("--{}", driver)};
  if (driver != "matmul" && driver != "binary") {
    require(directions.contains(call.direction), "'{}' is not a direction", call.direction);
    arguments.push_back(format("--dir={}", directions.at(call.direction)));
  }
  const Tensors tensors(call.tensors);
  if (driver == "conv" || driver == "deconv" || driver == "matmul" || driver == "ip") {
    add_weighted(driver, call, tensors, arguments);
  } else {
    (driver == "binary" ? add_binary : add_unary)(tensors, arguments);
    add_auxiliary(call.auxiliary, arguments);
  }
  add_attributes(call.attributes, arguments);
  arguments.push_back(call.primitive == "sum" ? call.problem + ":" + call.problem : call.problem);
  return arguments;
}

}  // namespace ranvier::tools
