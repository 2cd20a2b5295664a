// oneDNN as a peer: its threads, its instruction set, and the layouts that are worth a try.
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <thread>

#include "onednn/plan.hpp"

namespace ranvier::tools::onednn {
namespace {

/// A function of whichever OpenMP runtime oneDNN brought with it. Linking one ourselves could load a second.
template <class Function>
Function* openmp_function(const char* name) {
  void* address = dlsym(RTLD_DEFAULT, name);
  if (address == nullptr)
    throw std::runtime_error(std::string("oneDNN must be built with OpenMP 5, which has ") + name);
  return reinterpret_cast<Function*>(address);
}

void limit_isa(std::string_view name) {
  static const std::map<std::string_view, dnnl::cpu_isa> limits{
      {"portable", dnnl::cpu_isa::sse41}, {"sse4", dnnl::cpu_isa::sse41}, {"avx2", dnnl::cpu_isa::avx2}};
  const auto limit = limits.find(name);
  if (limit == limits.end()) return;
  // The limit can be set only once in a process.
  if (dnnl::set_max_cpu_isa(limit->second) != dnnl::status::success && dnnl::get_effective_cpu_isa() != limit->second) {
    throw std::runtime_error("oneDNN cannot be limited to " + std::string(name));
  }
}

std::vector<Layouts> layouts_to_try(Driver driver) {
  using enum Layouts::Choice;
  switch (driver) {
    case Driver::conv:
    case Driver::inner_product: return {{preferred, preferred}, {given, preferred}, {given, given}};
    case Driver::matmul: return {{given, preferred}, {given, given}};
    // Pooling cannot be asked what it prefers.
    case Driver::pool: return {{given}, {blocks_of_16}, {blocks_of_8}};
    default: return {{given, given}};
  }
}

class OneDnn final : public Peer {
 public:
  explicit OneDnn(int threads) {
    openmp_function<void(int)>("omp_set_num_threads")(threads);
    dnnl::set_primitive_cache_capacity(0);
  }

  std::string name() const override {
    const dnnl::version_t& version = *dnnl::version();
    return "oneDNN " + std::to_string(version.major) + "." + std::to_string(version.minor) + "." +
           std::to_string(version.patch);
  }

  std::vector<std::unique_ptr<PeerPlan>> plan(const Job& job, const PeerTensors& tensors) override {
    std::vector<std::unique_ptr<Plan>> plans;
    std::string refusal;
    for (const Layouts layouts : layouts_to_try(job.driver)) {
      try {
        auto candidate = std::make_unique<Plan>(stream_, job, tensors, layouts);
        const auto is_same = [&](const auto& earlier) { return earlier->same_as(*candidate); };
        if (std::ranges::none_of(plans, is_same)) plans.push_back(std::move(candidate));
      } catch (const dnnl::error& error) {
        refusal = error.what();
      }
    }
    if (plans.empty()) throw std::runtime_error("oneDNN cannot run it: " + refusal);
    // Reference code never wins, and one call of it can take minutes.
    if (!std::ranges::all_of(plans, &Plan::is_reference)) {
      std::erase_if(plans, [](const auto& candidate) { return candidate->is_reference(); });
    }
    return {std::make_move_iterator(plans.begin()), std::make_move_iterator(plans.end())};
  }

  /// OpenMP's workers spin for up to 200 ms. A shorter limit would also slow oneDNN inside its own blocks, so they are
  /// sent to sleep here instead; the next parallel region wakes them.
  void rest() override {
    constexpr int omp_pause_soft = 1;
    pause_(omp_pause_soft);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

 private:
  int (*pause_)(int kind) = openmp_function<int(int)>("omp_pause_resource_all");
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
};

}  // namespace

extern "C" [[gnu::visibility("default")]] Peer* ranvier_make_peer(int threads, const char* max_isa) {
  if (max_isa != nullptr) limit_isa(max_isa);
  return new OneDnn(threads);
}

}  // namespace ranvier::tools::onednn
