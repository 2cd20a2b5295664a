#include "gpu/plans/launch.hpp"

#include <algorithm>
#include <bit>

#include "base/element.hpp"
#include "base/format.hpp"

namespace ranvier::detail::gpu {
namespace {

/// CUDA's limit, and many times what keeps a GPU busy.
constexpr Index most_groups = 0x7fffffff;
/// The least that OpenCL promises for a kernel's parameters.
constexpr std::size_t most_parameter_bytes = 1024;

class EntryWriter {
 public:
  EntryWriter(Step& step, bool float_types_vary) : step_(step), float_types_vary_(float_types_vary) {}

  void add(const Argument& argument) {
    if (!call_.empty()) call_ += ", ";
    switch (argument.kind) {
      case Argument::Kind::tensor: return add_tensor(argument);
      case Argument::Kind::integer: return add_number(argument.integer);
      case Argument::Kind::real:
        call_ += "as_float((uint)";
        add_number(std::bit_cast<std::uint32_t>(static_cast<float>(argument.real)));
        call_ += ')';
        return;
      case Argument::Kind::sizes: return add_sizes(argument.operand.shape(), "1");
      case Argument::Kind::literal: call_ += std::to_string(argument.integer); return;
      case Argument::Kind::shared: return add_shared(argument);
      case Argument::Kind::fault:
        step_.faults.push_back({argument.text, step_.numbers.size()});
        call_ += "make_fault(status, ";
        add_number(0);
        call_ += ')';
    }
  }

  void finish(const Kernel& kernel, bool skips_after_error) {
    step_.uses_status = skips_after_error || !step_.faults.empty();
    if (step_.uses_status) parameters_ += "GLOBAL int* status, ";
    if (step_.numbers.empty()) step_.numbers.push_back(0);
    if ((step_.numbers.size() + step_.buffers.size() + 1) * sizeof(Index) > most_parameter_bytes ||
        shared_bytes_ > most_shared_bytes || step_.grid.threads > most_threads) {
      fail(ErrorCode::internal, "{} has more parameters, shared memory or threads than a device may", kernel.function);
    }
    if (step_.grid.groups > most_groups) fail(ErrorCode::unsupported, "it needs over {} work-groups", most_groups);
    // After an early return, PoCL 3.1 sends all threads the first one's way from the last barrier on.
    const bool rejoins = skips_after_error && shared_arrays_ > 0;
    step_.entry = formatted(
        "#define THREADS {}\n#include \"dialect.cl\"\n#include \"tensor.cl\"\n#include \"{}\"\n{}\n"
        "typedef struct {{ long at[{}]; }} Numbers;\nKERNEL void entry({}Numbers n) {{\n{}{}  {}({});{}\n}}\n",
        step_.grid.threads, kernel.file, kernel.generated, step_.numbers.size(), parameters_, declarations_,
        skips_after_error ? "  if (*status != 0) return;\n" : "", kernel.function, call_,
        rejoins ? " sync_group();" : "");
  }

 private:
  void add_number(Index value) {
    call_.append("n.at[").append(std::to_string(step_.numbers.size())) += ']';
    step_.numbers.push_back(value);
  }

  void add_sizes(const Dims& sizes, std::string_view beyond) {
    call_ += "make_sizes(";
    for (int axis = 0; axis < max_rank; ++axis) {
      if (axis < sizes.size()) {
        add_number(sizes[axis]);
      } else {
        call_ += beyond;
      }
      call_ += axis + 1 < max_rank ? ',' : ')';
    }
  }

  void add_tensor(const Argument& argument) {
    const Operand& operand = argument.operand;
    if (!operand.defined() && !argument.any_type) {
      call_ += "absent_tensor()";
      return;
    }
    const std::string name = "buffer" + std::to_string(step_.buffers.size());
    parameters_.append("GLOBAL char* ").append(name) += ", ";
    step_.buffers.push_back({operand.count() > 0 ? operand.place : Place(), argument.written, step_.numbers.size()});
    call_.append("make_tensor(").append(name) += " + ";
    add_number(0);
    const bool floating = is_floating(operand.dtype());
    if (argument.any_type) {
      call_ += ", ";
      add_number(floating ? 1 : 0);
      call_ += " != 0, (int)";
    } else {
      call_ += floating ? ", true, (int)" : ", false, ";
    }
    if (argument.any_type || (floating && float_types_vary_)) {
      add_number(static_cast<Index>(operand.dtype()));
    } else {
      call_ += std::to_string(static_cast<int>(operand.dtype()));
    }
    call_ += ", ";
    add_sizes(operand.defined() ? operand.strides() : Dims::filled(max_rank, 0), "0");
    call_ += ')';
  }

  void add_shared(const Argument& argument) {
    const std::string name = "shared" + std::to_string(shared_arrays_++);
    declarations_ += formatted("  SHARED_ARRAY({}, {}, {});\n", argument.text, name, argument.integer);
    shared_bytes_ += argument.integer * (std::string_view(argument.text).ends_with("long") ? 8 : 4);
    call_ += name;
  }

  Step& step_;
  bool float_types_vary_;
  std::string parameters_;
  std::string declarations_;
  std::string call_;
  int shared_arrays_ = 0;
  Index shared_bytes_ = 0;
};

Argument of_kind(Argument::Kind kind, Index integer, const char* text = nullptr) {
  Argument argument(integer);
  argument.kind = kind;
  argument.text = text;
  return argument;
}

}  // namespace

Grid Grid::covering(Index items, int threads) { return {std::min(ceil_div(items, threads), most_groups), threads}; }

Argument in(const Operand& operand) {
  if (operand.dtype() == DType::f64) fail(ErrorCode::internal, "a kernel was given f64, other than as bits");
  Argument argument = of_kind(Argument::Kind::tensor, 0);
  argument.operand = operand;
  return argument;
}

Argument out(const Operand& operand) {
  Argument argument = in(operand);
  argument.written = true;
  return argument;
}

Argument fixed(Index value) { return of_kind(Argument::Kind::literal, value); }
Argument shared(Index count, const char* type) { return of_kind(Argument::Kind::shared, count, type); }
Argument fault(const char* pattern) { return of_kind(Argument::Kind::fault, 0, pattern); }

Step make_step(const Kernel& kernel, Grid grid, std::span<const Argument> arguments, const DeviceFacts& facts,
               bool skips_after_error) {
  const auto is_narrow = [](const Argument& argument) {
    return argument.operand.dtype() == DType::bf16 || argument.operand.dtype() == DType::f16;
  };
  Step step{.grid = grid};
  EntryWriter writer(step, facts.is_cpu && std::ranges::any_of(arguments, is_narrow));
  for (const Argument& argument : arguments) writer.add(argument);
  writer.finish(kernel, skips_after_error);
  return step;
}

}  // namespace ranvier::detail::gpu
