// The roofline of a CPU engine, measured on its own threads and instruction set.
#pragma once

#include <map>
#include <ranvier/engine.hpp>

namespace ranvier::tools {

/// In bytes per second. A copy counts both what it reads and what it writes.
struct Bandwidth {
  double read = 0;
  double copy = 0;
};

/// Each figure is the best of many short runs, measured when it is first asked for.
class Ceilings {
 public:
  explicit Ceilings(Engine engine) : engine_(std::move(engine)) {}

  /// f32 operations per second, a multiply-add being two.
  double flops();
  /// How many products of 8-bit integers take the time of one in f32.
  double byte_products_per_float() const;
  /// For a working set of about this size, shared out among the threads. It is measured by size and not by the name of
  /// a cache, because a virtual machine has only part of the last level that it reports.
  Bandwidth bandwidth(double bytes);
  /// The rate of reading a working set that no cache holds. Each question tries again for a better figure.
  double memory_read_rate();
  /// The least time in which this much arithmetic and traffic could be done.
  double least_seconds(double operations, double bytes);

 private:
  Engine engine_;
  double flops_ = 0;
  double memory_read_rate_ = 0;
  std::map<int, Bandwidth> bandwidths_;
};

/// A working set that no cache holds.
double memory_working_set_bytes();

}  // namespace ranvier::tools
