// All that the library asks of the operating system. Each answer has a portable fallback.
#pragma once

#include <cstddef>
#include <cstdio>
#include <string>

#include "base/math.hpp"

namespace ranvier::detail {

/// The cores that this process may use, under its affinity mask and its control group's CPU quota.
int usable_cores();

/// The tightest quota among this process's control group and its ancestors, rounded up to whole cores, or the largest
/// int. It looks for /proc and /sys in `system_root`, which is empty except in tests.
Index quota_cores(const std::string& system_root);

/// The core that this thread is on, or -1.
int current_core();

/// Moves this thread to another of the cores that it may use, if there is one, without binding it there.
void leave_core(int core);

/// The size of one core's data cache at level 1 or 2, or of the shared one at level 3.
Index cache_bytes(int level);

/// What an Arm CPU has beyond NEON, which only the system may ask it. All are false if it does not say.
struct ArmFeatures {
  bool dot_product = false;
  bool bf16 = false;
  bool fp16 = false;
  bool int8_matmul = false;
  bool sve = false;
  bool sme = false;
};
ArmFeatures arm_features();

/// Aligned memory for `free_pages`, or null. Large blocks ask for huge pages, which spares the TLB.
void* allocate_pages(std::size_t bytes, std::size_t alignment);
/// Large blocks go back to the system, which the C library would not see to once it has freed one.
void free_pages(void* memory, std::size_t bytes);

/// Returns when what has been written to the file would survive a loss of power, or false, with the cause in `errno`.
bool flush_to_disk(std::FILE* file);

/// A number that changes in the child of each `fork`, where only the forking thread lives on.
unsigned fork_generation();

/// Has the forking thread call `before` ahead of each `fork`, and `after` in both processes. False if it cannot.
bool call_around_forks(void (*before)(), void (*after)()) noexcept;

}  // namespace ranvier::detail
