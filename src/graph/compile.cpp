// From a Graph to a Program.
#include <algorithm>

#include "base/format.hpp"
#include "base/lasting.hpp"
#include "base/text.hpp"
#include "core/placement.hpp"
#include "core/recorder.hpp"
#include "core/validate.hpp"
#include "graph/passes/passes.hpp"
#include "graph/program.hpp"

namespace ranvier {

using namespace detail;

namespace {

struct Pass {
  std::string_view name;
  /// Null for one that is made for each set of sizes.
  void (*run)(Ir&);
  void (*run_for_gpu)(Ir&) = run;
};

constexpr Pass passes[] = {
    {"avoid_copies", avoid_copies},
    {"fold_constants", fold_constants_but_dequantize},
    {"merge_duplicates", merge_duplicates},
    {"fuse_quantization", fuse_quantization, fuse_quantized_weights},
    {"fold_constants", fold_constants},
    {"recognize_activations", recognize_activations},
    {"recognize_norms", recognize_norms},
    {"recognize_attention", recognize_attention},
    {"merge_duplicates", merge_duplicates},
    {"hoist_over_permutes", hoist_over_permutes},
    {"fold_batch_norms", fold_batch_norms, fold_wide_batch_norms},
    {"fuse_batch_norms", fuse_batch_norms},
    {"keep_pool_indices", keep_pool_indices},
    {"fuse_epilogues", fuse_epilogues},
    {"fuse_elementwise", fuse_elementwise},
    {"channels_last", prefer_channels_last},
    {"fuse_depthwise", nullptr},
    {"reuse_memory", nullptr},
};

void check_pass_names(const CompileOptions& options) {
  for (const std::string& name : options.disabled_passes) {
    if (name == "all" || std::ranges::count(pass_names(), name) != 0) continue;
    std::string known;
    for (const std::string_view pass : pass_names()) known += formatted("{}, ", pass);
    fail(ErrorCode::invalid_argument, "compile: there is no pass '{}'; there are {}and all", plain_text(name), known);
  }
}

void choose_conv_algorithm(Ir& ir, ConvAlgorithm algorithm) {
  if (algorithm == ConvAlgorithm::automatic) return;
  for (Node& node : ir.nodes) {
    auto* call = std::get_if<Call>(&node.what);
    if (call && call->op.name().starts_with("conv")) call->op.set("algorithm", "direct");
  }
}

/// They stay the caller's, so they cannot be moved as constants are.
void check_variables(const Ir& ir, const Engine& engine) {
  for (const Node& node : ir.nodes) {
    const Constant* constant = node.as<Constant>();
    if (!constant || !constant->variable || is_usable_on(engine, constant->tensor)) continue;
    check_engine(engine, constant->tensor, formatted("compile: the variable {}", constant->tensor.spec()));
  }
}

Program compiled(Ir ir, const Engine& engine, const CompileOptions& options) {
  check_pass_names(options);
  const auto enabled = [&](std::string_view name) {
    return std::ranges::none_of(options.disabled_passes,
                                [&](const std::string& off) { return off == name || off == "all"; });
  };
  check_variables(ir, engine);
  // What the passes make is the host's, until the program takes it.
  const StreamScope at_once(Stream::default_for(host_for(engine)));
  const RecorderScope unrecorded(nullptr);
  for (const Pass& pass : passes) {
    if (pass.run && enabled(pass.name)) (is_gpu(engine) ? pass.run_for_gpu : pass.run)(ir);
  }
  choose_conv_algorithm(ir, options.conv_algorithm);

  std::map<std::size_t, std::vector<Program>> bodies;
  for (std::size_t n = 0; n < ir.nodes.size(); ++n) {
    if (auto* host = std::get_if<Host>(&ir.nodes[n].what)) {
      for (Graph& body : std::exchange(host->bodies, {})) bodies[n].push_back(std::move(body).compile(engine, options));
    }
  }
  const ScheduleOptions scheduling{enabled("avoid_copies"), enabled("fuse_depthwise"), enabled("reuse_memory"),
                                   options.contiguous_outputs};
  return Access::make<Program>(std::make_shared<ProgramState>(std::move(ir), engine, scheduling, std::move(bodies)));
}

}  // namespace

std::span<const std::string_view> pass_names() {
  return detail::lasting_value([] {
    std::vector<std::string_view> list;
    for (const Pass& pass : passes) {
      if (std::ranges::count(list, pass.name) == 0) list.push_back(pass.name);
    }
    return list;
  });
}

Program Graph::compile(const Engine& engine, const CompileOptions& options) const& {
  return compiled(*impl_, engine, options);
}

Program Graph::compile(const Engine& engine, const CompileOptions& options) && {
  check_pass_names(options);
  return compiled(impl_.use_count() == 1 ? std::exchange(*impl_, {}) : *impl_, engine, options);
}

}  // namespace ranvier
