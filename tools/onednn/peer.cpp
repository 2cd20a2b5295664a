// oneDNN as a peer: its threads, its instruction set, and its ways of doing a job.
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <thread>

#include "onednn/counterparts.hpp"

namespace ranvier::tools::onednn {
namespace {

/// Whichever OpenMP runtime oneDNN brought with it. Linking one ourselves could load a second.
class OpenMp {
 public:
  explicit OpenMp(int threads) {
    auto* set_threads = find<void(int)>("omp_set_num_threads");
    if (set_threads == nullptr || (!is_llvm() && pause_ == nullptr)) {
      throw std::runtime_error("oneDNN must be built with OpenMP 5, so that its threads can be set and stopped");
    }
    set_threads(threads);
  }

  /// Idle workers spin, in LLVM's runtime for 200 ms. A shorter limit throughout would slow oneDNN inside its own
  /// blocks, so they are sent to sleep only here, and the next parallel region wakes them.
  void stop_spinning() const {
    if (is_llvm()) {
      // A worker reads the limit when it starts to wait, and ignores a pause after that; hence the empty region.
      const int milliseconds = get_spin_limit_();
      set_spin_limit_(0);
      parallel_([](void* /*data*/) {}, nullptr, 0, 0);
      set_spin_limit_(milliseconds);
    } else {
      constexpr int omp_pause_soft = 1;
      pause_(omp_pause_soft);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

 private:
  using Parallel = void(void (*body)(void*), void* data, unsigned threads, unsigned flags);

  template <class Function>
  static Function* find(const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  }
  bool is_llvm() const { return get_spin_limit_ != nullptr && set_spin_limit_ != nullptr && parallel_ != nullptr; }

  int (*get_spin_limit_)() = find<int()>("kmp_get_blocktime");
  void (*set_spin_limit_)(int milliseconds) = find<void(int)>("kmp_set_blocktime");
  Parallel* parallel_ = find<Parallel>("GOMP_parallel");
  int (*pause_)(int kind) = find<int(int)>("omp_pause_resource_all");
};

void limit_isa(std::string_view name) {
  static const std::map<std::string_view, dnnl::cpu_isa> limits{{"portable", dnnl::cpu_isa::sse41},
                                                                {"sse4", dnnl::cpu_isa::sse41},
                                                                {"avx2", dnnl::cpu_isa::avx2},
                                                                {"avx2_vnni", dnnl::cpu_isa::avx2_vnni},
                                                                {"avx512", dnnl::cpu_isa::avx512_core}};
  const auto limit = limits.find(name);
  if (limit == limits.end()) return;
  // The limit can be set only once in a process.
  if (dnnl::set_max_cpu_isa(limit->second) != dnnl::status::success && dnnl::get_effective_cpu_isa() != limit->second) {
    throw std::runtime_error("oneDNN cannot be limited to " + std::string(name));
  }
}

Counterpart counterpart_of(std::string_view driver) {
  for (const auto family :
       {contraction_counterparts, elementwise_counterparts, norm_counterparts, recurrent_counterparts}) {
    for (const Counterpart& counterpart : family()) {
      if (counterpart.driver == driver) return counterpart;
    }
  }
  throw std::invalid_argument("--" + std::string(driver) + " has no counterpart in oneDNN");
}

class OneDnn final : public Peer {
 public:
  explicit OneDnn(int threads) : openmp_(threads) { dnnl::set_primitive_cache_capacity(0); }

  std::string name() const override {
    const dnnl::version_t& version = *dnnl::version();
    return "oneDNN " + std::to_string(version.major) + "." + std::to_string(version.minor) + "." +
           std::to_string(version.patch);
  }

  std::vector<std::unique_ptr<PeerPlan>> plan(const Job& job, const PeerTensors& tensors) override {
    std::vector<std::unique_ptr<Plan>> plans;
    std::string refusal;
    const Counterpart counterpart = counterpart_of(job.driver);
    for (const Layouts layouts : counterpart.layouts) {
      try {
        auto candidate = std::make_unique<Plan>(stream_, job, tensors, layouts, counterpart.set_up);
        const auto is_same = [&](const auto& earlier) { return earlier->same_as(*candidate); };
        if (std::ranges::none_of(plans, is_same)) plans.push_back(std::move(candidate));
      } catch (const dnnl::error& error) {
        refusal = error.what();
      }
    }
    if (plans.empty()) throw std::runtime_error("oneDNN cannot run it: " + refusal);
    // Reference code never wins, and one call of it can take minutes.
    if (!counterpart.reference_is_fast && !std::ranges::all_of(plans, &Plan::is_reference)) {
      std::erase_if(plans, [](const auto& candidate) { return candidate->is_reference(); });
    }
    return {std::make_move_iterator(plans.begin()), std::make_move_iterator(plans.end())};
  }

  void rest() override { openmp_.stop_spinning(); }

 private:
  OpenMp openmp_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
};

}  // namespace

extern "C" [[gnu::visibility("default")]] Peer* ranvier_make_peer(int threads, const char* max_isa) {
  if (max_isa != nullptr) limit_isa(max_isa);
  return new OneDnn(threads);
}

}  // namespace ranvier::tools::onednn
