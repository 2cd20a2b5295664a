// Hosts that lack things, or forbid them by way of seccomp.
#if defined(__linux__) && defined(__x86_64__)
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cmath>
#include <cstddef>
#include <fstream>
#include <iostream>
#include <ranvier/onnx.hpp>

#include "check/check.hpp"
#include "hosts/host.hpp"

namespace ranvier::test {
namespace {

/// From now on the system call fails with `error`: always, or if its third argument has one of `bits`.
bool forbid(unsigned call, unsigned error, unsigned bits = 0) {
  std::vector<sock_filter> filter{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, bits, 0, static_cast<unsigned char>(bits == 0 ? 0 : 1)),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

bool runs_every_op_and_a_model() {
  for (const detail::OpRecord& record : detail::op_records()) {
    const check::Case problem = check::case_of(record.samples().front());
    const check::Verdict verdict = check::Expectation(problem).check(problem, Engine(), check::Placement::before_guard);
    if (verdict.passed()) continue;
    std::cerr << to_string(problem) << ": " << verdict.failure << '\n';
    return false;
  }
  const std::string model = onnx_model();
  const Tensor probabilities = onnx::load(std::as_bytes(std::span(model))).compile()({noise({3, 32})})[0];
  return std::abs(sum(probabilities).item() - 3) < 1e-5;
}

/// scripts/test-old-cpus runs this one under an emulator.
TEST(AnyCpu, RunsEveryOpAndAModel) {
  EXPECT_TRUE(runs_every_op_and_a_model());
  std::cout << "instruction set: " << Engine().isa() << '\n';
}

TEST(Sandbox, WithNoExecutableMemoryAndNoFilesRunsEveryOpAndAModel) {
  if (address_sanitizer || thread_sanitizer) GTEST_SKIP() << "the sanitizer cannot start a thread there";
  expect_in_a_new_process([] {
    const bool forbidden = forbid(SYS_mmap, EPERM, PROT_EXEC) && forbid(SYS_mprotect, EPERM, PROT_EXEC) &&
                           forbid(SYS_pkey_mprotect, EPERM, PROT_EXEC) && forbid(SYS_open, EACCES) &&
                           forbid(SYS_openat, EACCES) && forbid(SYS_sched_getaffinity, EPERM) &&
                           forbid(SYS_sched_setaffinity, EPERM) && forbid(SYS_madvise, EPERM);
    if (!forbidden || mmap(nullptr, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED ||
        std::ifstream("/sys/devices/system/cpu/online").is_open()) {
      std::cerr << "the sandbox does not hold\n";
      return false;
    }
    return runs_every_op_and_a_model();
  });
}

TEST(Sandbox, WithNoNewThreadsComputesOnTheCallersAndRefusesAStream) {
  expect_in_a_new_process([] {
    if (!forbid(SYS_clone, EAGAIN) || !forbid(SYS_clone3, EAGAIN)) return false;
    const Engine engine = Engine::cpu({.threads = 4});
    return throws(ErrorCode::internal, "could not start a thread", [&] { Stream{engine}; }) &&
           Service(engine).run(48) == Service(Engine::cpu({.threads = 1})).run(48);
  });
}

}  // namespace
}  // namespace ranvier::test
#endif
