#include "base/platform.hpp"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <string>
#include <thread>

#if __has_include(<unistd.h>)
#include <pthread.h>
#include <unistd.h>
#endif
#ifdef __linux__
#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#endif

namespace ranvier::detail {
namespace {

constinit std::atomic<unsigned> forks{0};
#if __has_include(<unistd.h>)
[[maybe_unused]] const int counts_forks = pthread_atfork(nullptr, nullptr, [] { ++forks; });
#endif

constexpr Index no_quota = std::numeric_limits<int>::max();

/// The quota of one control group, in whole cores. Version 2 keeps both numbers in one file, and version 1 in two.
Index quota_of(const std::string& folder) {
  Index quota = 0;
  Index period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_div(quota, period) : no_quota;
}

#ifdef __linux__
/// 0 if the kernel does not say.
Index listed_cache_bytes(int level) {
  for (const char index : {'0', '1', '2', '3'}) {
    const std::string folder = std::string("/sys/devices/system/cpu/cpu0/cache/index") + index;
    int its_level = 0;
    std::string type;
    Index kibibytes = 0;
    std::ifstream(folder + "/level") >> its_level;
    std::ifstream(folder + "/type") >> type;
    std::ifstream(folder + "/size") >> kibibytes;
    if (its_level == level && type != "Instruction") return kibibytes << 10;
  }
  return 0;
}
#endif

}  // namespace

Index quota_cores(const std::string& system_root) {
  Index cores = no_quota;
  std::ifstream groups(system_root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {  // number:controllers:path
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = ',' + line.substr(first + 1, second - first - 1) + ',';
    if (controllers != ",," && controllers.find(",cpu,") == std::string::npos) continue;
    const std::string root = system_root + (controllers == ",," ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    std::string path = line.substr(second + 1);
    for (; path.starts_with('/'); path.erase(path.rfind('/'))) cores = std::min(cores, quota_of(root + path));
    cores = std::min(cores, quota_of(root));
  }
  return cores;
}

int usable_cores() {
  Index cores = std::max(std::thread::hardware_concurrency(), 1U);
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) cores = CPU_COUNT(&allowed);
  cores = std::min(cores, quota_cores(""));
#endif
  return static_cast<int>(cores);
}

int current_core() {
#ifdef __linux__
  return sched_getcpu();
#else
  return -1;
#endif
}

void leave_core([[maybe_unused]] int core) {
#ifdef __linux__
  cpu_set_t allowed;
  if (core < 0 || core >= CPU_SETSIZE || sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (CPU_COUNT(&others) > 0 && sched_setaffinity(0, sizeof(others), &others) == 0)
    sched_setaffinity(0, sizeof(allowed), &allowed);
#endif
}

Index cache_bytes(int level) {
  Index bytes = 0;
#ifdef _SC_LEVEL1_DCACHE_SIZE
  bytes = sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : level == 2 ? _SC_LEVEL2_CACHE_SIZE : _SC_LEVEL3_CACHE_SIZE);
#endif
#ifdef __linux__
  if (bytes <= 0) bytes = listed_cache_bytes(level);
#endif
  if (level == 3) return bytes > 0 ? bytes : 32 << 20;
  // Hypervisors and emulators report nothing, or sizes that no single core has to itself.
  if (level == 1) return bytes > 0 ? std::clamp<Index>(bytes, 16 << 10, 128 << 10) : 32 << 10;
  return bytes > 0 ? std::clamp<Index>(bytes, 256 << 10, 2 << 20) : 512 << 10;
}

ArmFeatures arm_features() {
#if defined(__linux__) && defined(__aarch64__)
  // By number, since older C libraries lack the names.
  const auto has = [](unsigned long word, int bit) { return (getauxval(word) >> bit & 1) != 0; };
  return {.dot_product = has(AT_HWCAP, 20),
          .bf16 = has(AT_HWCAP2, 14),
          .fp16 = has(AT_HWCAP, 10),
          .int8_matmul = has(AT_HWCAP2, 13),
          .sve = has(AT_HWCAP, 22),
          .sme = has(AT_HWCAP2, 23)};
#else
  return {};
#endif
}

void* allocate_pages(std::size_t bytes, std::size_t alignment) {
  constexpr std::size_t huge_page = 2 << 20;
  const bool huge = bytes >= huge_page;
  if (huge) alignment = huge_page;
  void* memory = std::aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
#ifdef MADV_HUGEPAGE
  if (memory && huge) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

void free_pages(void* memory, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_DONTNEED
  constexpr std::size_t least_returned = 128 << 10;
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  if (bytes >= std::max(least_returned, page)) {
    const std::size_t before = -reinterpret_cast<std::uintptr_t>(memory) % page;
    madvise(static_cast<char*>(memory) + before, (bytes - before) / page * page, MADV_DONTNEED);
  }
#endif
  std::free(memory);
}

bool flush_to_disk(std::FILE* file) {
  if (std::fflush(file) != 0) return false;
#if __has_include(<unistd.h>)
  return fsync(fileno(file)) == 0 || errno == EINVAL;  // Some file systems have no such thing.
#else
  return true;
#endif
}

unsigned fork_generation() { return forks.load(std::memory_order_relaxed); }

bool call_around_forks([[maybe_unused]] void (*before)(), [[maybe_unused]] void (*after)()) noexcept {
#if __has_include(<unistd.h>)
  return pthread_atfork(before, after, after) == 0;
#else
  return false;
#endif
}

}  // namespace ranvier::detail
