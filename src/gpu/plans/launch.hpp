// One launch of a kernel, and the entry point that is written for it.
//
// A kernel is a plain function in src/gpu/kernels. Its entry is a few generated lines that unpack the launch's numbers
// and call it. The types of tensors and the `fixed` arguments are literals there, so the compiler specialises the
// kernel as it would a template. Sizes, strides and offsets never are, so a new shape compiles nothing: planners see to
// that by giving each kernel tensors of one rank, and by making no `fixed` argument from a size, other than a choice
// among a few.
#pragma once

#include <concepts>
#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "gpu/plans/operand.hpp"
#include "gpu/runtime/driver.hpp"

namespace ranvier::detail::gpu {

struct Grid {
  Index groups = 1;
  /// The kernel's `THREADS`. It is compiled in.
  int threads = most_threads;

  /// For a kernel that walks this many items with `FOR_EACH`.
  static Grid covering(Index items, int threads = most_threads);
};

/// For a parameter of the kernel. An integer is a `long` there, a real number a `float`, and Dims are a `Sizes`.
struct Argument {
  enum class Kind { tensor, integer, real, sizes, literal, shared, fault };

  Argument() = default;
  template <std::integral Integer>
  Argument(Integer value) : kind(Kind::integer), integer(static_cast<Index>(value)) {}
  Argument(double value) : kind(Kind::real), real(value) {}
  Argument(const Dims& sizes) : kind(Kind::sizes), operand{{DType::none, sizes}} {}

  Kind kind = Kind::literal;
  Operand operand{};
  bool written = false;
  /// Whether a tensor's type, or its absence, is left to run time.
  bool any_type = false;
  Index integer = 0;
  double real = 0;
  const char* text = nullptr;
};

/// A `Tensor` that is read, or written and maybe read. It may be absent.
Argument in(const Operand& operand);
Argument out(const Operand& operand);
/// An `int` that is compiled in, such as a mode or a tile's size.
Argument fixed(Index value);
template <class Enumeration>
  requires std::is_enum_v<Enumeration>
Argument fixed(Enumeration value) {
  return fixed(static_cast<Index>(value));
}
/// Memory of the work-group: `SHARED float*`, or of another type of 4 or 8 bytes. The count is compiled in.
Argument shared(Index count, const char* type = "float");
/// A `Fault`, for an error in the data. The pattern is a literal, with a `{}` for each number that the kernel reports.
Argument fault(const char* pattern);

struct Kernel {
  /// In src/gpu/kernels.
  std::string_view file;
  std::string_view function;
  /// Generated code, which follows the file.
  std::string generated{};
};

struct Step {
  struct Buffer {
    Place place;
    bool written = false;
    /// Which of the numbers is to be its offset.
    std::size_t offset_number = 0;
  };
  struct FaultCode {
    std::string_view pattern;
    std::size_t number;
  };
  /// Given the driver's queue, and an address for each buffer.
  using LibraryCall = std::function<void(void* queue, std::span<const Address> addresses)>;

  std::vector<Buffer> buffers{};
  /// Either this,
  LibraryCall library_call{};
  /// or a kernel. Equal entries are one compiled kernel.
  std::string entry{};
  Grid grid{};
  std::vector<Index> numbers{};
  std::vector<FaultCode> faults{};
  /// Whether the queue's status follows the buffers.
  bool uses_status = false;
};

/// With `skips_after_error`, the kernel does nothing if earlier work has failed.
Step make_step(const Kernel& kernel, Grid grid, std::span<const Argument> arguments, const DeviceFacts& facts,
               bool skips_after_error);

}  // namespace ranvier::detail::gpu
