// How much slower a layer gets on fewer cores than it has threads, and beside busy processes.
//
// Each condition is timed in turns with an undisturbed run. "Fair" is the slow-down that the lost share of
// the cores explains, for work that all threads share perfectly. Run it in a control group to see a CPU quota's effect.
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <ranvier/ranvier.hpp>
#include <vector>

#include "base/format.hpp"
#include "bench/timing.hpp"
#include "check/instance.hpp"

namespace {

namespace rv = ranvier;
using rv::detail::formatted;
using rv::detail::require;

struct Condition {
  std::string_view name;
  int threads;
  bool one_core;
  int busy_processes;
  double fair;
};

/// A process that only spins, for as long as this lives.
class BusyProcess {
 public:
  BusyProcess() : id_(fork()) {
    require(id_ >= 0, "a process could not be started");
    if (id_ > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    while (true) rv::tools::now_seconds();
  }
  ~BusyProcess() {
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }
  BusyProcess(const BusyProcess&) = delete;
  BusyProcess& operator=(const BusyProcess&) = delete;

 private:
  pid_t id_;
};

void bind_to_this_core() {
  cpu_set_t one{};
  CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one);
  require(sched_setaffinity(0, sizeof one, &one) == 0, "the affinity mask could not be set");
}

/// The mean, since a median would hide the calls that wait for a core.
double seconds_per_call(std::string_view text, const Condition& condition) {
  cpu_set_t before{};
  sched_getaffinity(0, sizeof before, &before);
  if (condition.one_core) bind_to_this_core();
  const std::vector<BusyProcess> neighbours(static_cast<std::size_t>(condition.busy_processes));
  const rv::check::Instance instance(rv::check::parse_case(text), rv::Engine::cpu({.threads = condition.threads}));
  const auto time_for = [&](double seconds) {
    const double start = rv::tools::now_seconds();
    int calls = 0;
    for (; rv::tools::now_seconds() < start + seconds; ++calls) instance.run();
    return (rv::tools::now_seconds() - start) / calls;
  };
  time_for(0.05);
  const double seconds = time_for(0.2);
  sched_setaffinity(0, sizeof before, &before);
  return seconds;
}

double slow_down(std::string_view text, const Condition& condition, int cores) {
  std::vector<double> ratios(5);
  for (double& ratio : ratios) {
    const double undisturbed = seconds_per_call(text, {"", cores, false, 0, 1});
    ratio = seconds_per_call(text, condition) / undisturbed;
  }
  std::ranges::sort(ratios);
  return ratios[ratios.size() / 2];
}

}  // namespace

int main() try {
  const int cores = rv::Engine().threads();
  const auto all = static_cast<double>(cores);
  std::cout << formatted("Slow-down against {} undisturbed threads.\n\n{:>8}{:>8}{:>8}{:>8}  condition\n", cores,
                         "fair", "small", "medium", "large");
  for (const Condition& condition : std::vector<Condition>{{"one thread", 1, false, 0, all},
                                                           {"all threads on one core", cores, true, 0, all},
                                                           {"four threads for each core", 4 * cores, false, 0, 1},
                                                           {"one busy process", cores, false, 1, (all + 1) / all},
                                                           {"a busy process for each core", cores, false, cores, 2}}) {
    std::cout << formatted("{:>8.2f}", condition.fair);
    for (const std::string_view text : {"linear/f32:32x256/f32:256x256,const",
                                        "conv,padding=1/f32:1x64x56x56,strides=200704x1x3584x64/f32:64x64x3x3,const",
                                        "matmul/f32:1024x1024/f32:1024x1024,const"}) {
      std::cout << formatted("{:>8.2f}", slow_down(text, condition, cores)) << std::flush;
    }
    std::cout << "  " << condition.name << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << "crowding: " << error.what() << '\n';
  return 1;
}
