// What a call costs beyond its kernel, on problems so small that little else is left.
//
// Each is timed four ways, in turns: its plan alone on raw pointers, a kept Primitive into the caller's outputs, the
// same Primitive allocating them, and a one-off call.
#include <algorithm>
#include <iostream>
#include <ranvier/ranvier.hpp>
#include <vector>

#include "base/format.hpp"
#include "bench/timing.hpp"
#include "check/instance.hpp"
#include "cpu/plans/planner.hpp"

namespace {

namespace rv = ranvier;
using rv::detail::formatted;

/// The plan that the engine would choose, with none of the engine around it.
class BareKernel {
 public:
  BareKernel(const rv::check::Instance& instance, const rv::Engine& engine) {
    const std::vector<rv::TensorSpec> inputs = rv::check::specs_of(instance.inputs);
    const std::vector<rv::TensorSpec> outputs = rv::check::specs_of(instance.outputs);
    const rv::detail::Problem problem{instance.primitive.op(), inputs, outputs};
    for (const rv::detail::cpu::Planner& planner : rv::detail::cpu::planners()) {
      if (!plan_ && planner.op == problem.op.name())
        plan_ = planner.plan(problem, rv::detail::cpu::machine_of(engine)).plan;
    }
    rv::detail::require(plan_ != nullptr, "{} has no kernel", problem.op.name());
    for (const rv::Tensor& input : instance.inputs) inputs_.push_back(address_of(input));
    for (const rv::Tensor& output : instance.outputs) outputs_.push_back(address_of(output));
    scratch_ = static_cast<std::byte*>(address_of(instance.scratch));
  }

  void run() const { plan_->run({inputs_, outputs_, scratch_}); }

 private:
  static void* address_of(const rv::Tensor& tensor) { return tensor.defined() ? tensor.data() : nullptr; }

  std::unique_ptr<rv::detail::Plan> plan_;
  std::vector<void*> inputs_;
  std::vector<void*> outputs_;
  std::byte* scratch_ = nullptr;
};

void measure(std::string_view text) {
  constexpr int turns = 20;
  const rv::Engine engine;
  const rv::check::Instance instance(rv::check::parse_case(text), engine);
  const BareKernel kernel(instance, engine);
  const rv::Primitive& primitive = instance.primitive;
  const std::vector<std::function<void()>> ways{
      [&] { kernel.run(); },
      [&] { primitive.run(instance.stream, instance.inputs, instance.outputs); },
      [&] { primitive(instance.inputs); },
      [&] { rv::call(primitive.op(), instance.inputs); },
  };
  std::vector<double> best(ways.size(), 1);
  for (int turn = 0; turn < turns; ++turn) {
    for (std::size_t i = 0; i < ways.size(); ++i)
      best[i] = std::min(best[i], rv::tools::time_block(ways[i], 2e-4, 1e-3));
  }
  std::cout << formatted("{:>8.3f}{:>8.3f}{:>10.3f}{:>8.3f}{:>9.3f}  {}\n", best[0] * 1e6, best[1] * 1e6,
                         (best[1] - best[0]) * 1e6, best[2] * 1e6, best[3] * 1e6, text);
}

}  // namespace

int main() try {
  std::cout << "Microseconds per call. `run` writes the caller's outputs; `kept` and `one-off` allocate theirs.\n\n"
            << formatted("{:>8}{:>8}{:>10}{:>8}{:>9}  problem\n", "kernel", "run", "overhead", "kept", "one-off");
  for (const std::string_view text :
       {"relu/f32:16", "add/f32:4x16/f32:16", "matmul/f32:4x16/f32:16x16/f32:16",
        "conv,padding=1/f32:1x8x4x4,strides=128x1x32x8/f32:16x8x3x3/f32:16",
        "max_pool,kernel=2/f32:1x16x4x4,strides=256x1x64x16", "layer_norm/f32:2x32/f32:32/f32:32"}) {
    measure(text);
  }
} catch (const std::exception& error) {
  std::cerr << "overhead: " << error.what() << '\n';
  return 1;
}
