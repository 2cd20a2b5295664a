#include "gpu/cuda/cudnn.hpp"

#include <algorithm>
#include <cstring>

#include "base/format.hpp"
#include "base/small_vector.hpp"

namespace ranvier::detail::gpu::cuda {
namespace {

/// Several large networks in training have fewer, and a plan holds some hundreds of kilobytes.
constexpr std::size_t most_choices_kept = 1024;
/// Enough to transpose the tensors of any usual layer. An engine that wants more is passed over.
constexpr Index most_cudnn_workspace = Index{1} << 30;
/// cuDNN 9.19 has ten kinds of numerical note, and later versions may add some.
constexpr std::size_t most_notes = 32;
constexpr std::size_t oldest_cudnn = 90100;
/// The first that can plan for a device from its description.
constexpr std::size_t cudnn_with_descriptions = 91100;

template <class Note>
bool has(const std::vector<Note>& notes, Note note) {
  return std::ranges::count(notes, note) > 0;
}

bool keeps_promises(const std::vector<cudnnBackendNumericalNote_t>& notes, Latitude latitude) {
  const auto is_forbidden = [&](cudnnBackendNumericalNote_t note) {
    switch (note) {
      case CUDNN_NUMERICAL_NOTE_TENSOR_CORE: return !latitude.tensor_cores;
      case CUDNN_NUMERICAL_NOTE_WINOGRAD:
      case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4:
      case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6: return !latitude.winograd;
      case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
      case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
      case CUDNN_NUMERICAL_NOTE_FFT:
      case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
      case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13: return true;
      default: return false;
    }
  };
  return std::ranges::none_of(notes, is_forbidden);
}

}  // namespace

struct Cudnn::Functions {
  SharedLibrary library;
  RANVIER_IMPORT(cudnnBackendCreateDescriptor);
  RANVIER_IMPORT(cudnnBackendDestroyDescriptor);
  RANVIER_IMPORT(cudnnBackendExecute);
  RANVIER_IMPORT(cudnnBackendFinalize);
  RANVIER_IMPORT(cudnnBackendGetAttribute);
  RANVIER_IMPORT(cudnnBackendSetAttribute);
  RANVIER_IMPORT(cudnnCreate);
  RANVIER_IMPORT(cudnnDestroy);
  RANVIER_IMPORT(cudnnGetErrorString);
  RANVIER_IMPORT(cudnnGetLastErrorString);
  RANVIER_IMPORT(cudnnGetVersion);
  RANVIER_IMPORT(cudnnSetStream);

  static bool is_out_of_memory(cudnnStatus_t status) {
    return status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
           status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  }

  void check(cudnnStatus_t status, const char* call) const {
    if (status == CUDNN_STATUS_SUCCESS) return;
    char details[1024] = {};
    cudnnGetLastErrorString(details, sizeof details - 1);
    fail(is_out_of_memory(status) ? ErrorCode::out_of_memory : ErrorCode::internal, "{} failed with {}. {}", call,
         cudnnGetErrorString(status), std::string_view(details));
  }

  /// For a call whose failure only means that our own kernels take over. A lack of memory may pass, so it is thrown.
  bool succeeded(cudnnStatus_t status, const char* call) const {
    if (is_out_of_memory(status)) check(status, call);
    return status == CUDNN_STATUS_SUCCESS;
  }

  Handle create(cudnnBackendDescriptorType_t type) const {
    cudnnBackendDescriptor_t descriptor = nullptr;
    check(cudnnBackendCreateDescriptor(type, &descriptor), "cudnnBackendCreateDescriptor");
    return {descriptor, cudnnBackendDestroyDescriptor};
  }

  template <class Value>
  void set(const Handle& descriptor, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
           const Value* values, std::size_t count = 1) const {
    check(cudnnBackendSetAttribute(descriptor.get(), name, type, static_cast<Index>(count),
                                   static_cast<const void*>(values)),
          "cudnnBackendSetAttribute");
  }
  void link(const Handle& descriptor, cudnnBackendAttributeName_t name, const Handle& other) const {
    void* const value = other.get();
    set(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, &value);
  }
  bool finalize(const Handle& descriptor) const {
    return succeeded(cudnnBackendFinalize(descriptor.get()), "cudnnBackendFinalize");
  }

  /// Returns how many there are.
  template <class Value>
  std::size_t get(const Handle& descriptor, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  Value* values, std::size_t room = 1) const {
    Index count = 0;
    check(cudnnBackendGetAttribute(descriptor.get(), name, type, static_cast<Index>(room), &count,
                                   static_cast<void*>(values)),
          "cudnnBackendGetAttribute");
    return static_cast<std::size_t>(count);
  }
  /// They are read in one call. A count that was asked for with no room might be 0, and every engine would then pass.
  template <class Note>
  std::vector<Note> notes(const Handle& engine, cudnnBackendAttributeName_t name,
                          cudnnBackendAttributeType_t type) const {
    std::vector<Note> all(most_notes);
    all.resize(std::min(all.size(), get(engine, name, type, all.data(), all.size())));
    return all;
  }
};

/// The descriptors of one graph. Each refers to those before it, so a plan keeps them all.
class Cudnn::Search {
 public:
  Search(const Cudnn& owner, Latitude latitude) : owner_(owner), cudnn_(*owner.functions_), latitude_(latitude) {}

  Choice choose(const CudnnGraph& graph) {
    if (const Declined reason = describe(graph)) return {.declined = reason};
    for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      for (const Handle& configuration : configurations(mode)) {
        if (Choice choice = plan_for(configuration); choice.plan) return choice;
      }
    }
    return {.declined =
                had_engine_ ? unbuilt_plan : "cuDNN has no engine for it that is precise enough and repeats its bits"};
  }

 private:
  Declined refusal(cudnnStatus_t status, const char* call) const {
    if (cudnn_.succeeded(status, call)) return accepted;
    return CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_BAD_PARAM ? invalid_graph : "cuDNN does not support it";
  }

  Declined describe(const Node& node) {
    const Handle descriptor = cudnn_.create(node.type);
    for (const Node::Attribute& attribute : node.attributes) {
      Index values[max_rank] = {};
      std::memcpy(values, attribute.bytes.data(), attribute.bytes.size());
      if (attribute.type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        cudnn_.link(descriptor, attribute.name, kept_[static_cast<std::size_t>(values[0])]);
        continue;
      }
      const cudnnStatus_t status =
          cudnn_.cudnnBackendSetAttribute(descriptor.get(), attribute.name, attribute.type, attribute.count, values);
      if (const Declined reason = refusal(status, "cudnnBackendSetAttribute")) return reason;
    }
    kept_.push_back(descriptor);
    return refusal(cudnn_.cudnnBackendFinalize(descriptor.get()), "cudnnBackendFinalize");
  }

  Declined describe(const CudnnGraph& graph) {
    for (const Node& node : graph.nodes()) {
      if (const Declined reason = describe(node)) return reason;
    }
    std::vector<void*> operations;
    for (const std::size_t node : graph.operations()) operations.push_back(kept_[node].get());
    graph_ = kept_.emplace_back(cudnn_.create(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR));
    cudnn_.set(graph_, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations.data(),
               operations.size());
    if (void* handle = owner_.handle_.get())
      cudnn_.set(graph_, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, &handle);
    return refusal(cudnn_.cudnnBackendFinalize(graph_.get()), "cudnnBackendFinalize");
  }

  /// The best first.
  std::vector<Handle> configurations(cudnnBackendHeurMode_t mode) const {
    const Handle heuristics = cudnn_.create(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    cudnn_.link(heuristics, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph_);
    cudnn_.set(heuristics, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode);
#if CUDNN_VERSION >= 91100
    if (owner_.described_device_) cudnn_.link(heuristics, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, owner_.described_device_);
#endif
    const auto ask = [&](std::vector<void*>& results) {
      Index count = 0;
      const cudnnStatus_t status = cudnn_.cudnnBackendGetAttribute(
          heuristics.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
          static_cast<Index>(results.size()), &count, static_cast<void*>(results.data()));
      return cudnn_.succeeded(status, "cudnnBackendGetAttribute") ? static_cast<std::size_t>(count) : 0;
    };
    std::vector<void*> results;
    std::vector<Handle> all(cudnn_.finalize(heuristics) ? ask(results) : 0);
    for (Handle& configuration : all) {
      configuration = cudnn_.create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
      results.push_back(configuration.get());
    }
    if (!all.empty()) all.resize(std::min(all.size(), ask(results)));
    return all;
  }

  Choice plan_for(const Handle& configuration) {
    const Handle engine = cudnn_.create(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    void* filled = engine.get();
    cudnn_.get(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, &filled);
    const auto numerics =
        cudnn_.notes<cudnnBackendNumericalNote_t>(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE);
    const auto behaviour =
        cudnn_.notes<cudnnBackendBehaviorNote_t>(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE);
    if (!keeps_promises(numerics, latitude_)) return {};
    if (has(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) && !latitude_.compiling) return {};

    const Handle plan = cudnn_.create(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    cudnn_.link(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
    if (void* handle = owner_.handle_.get())
      cudnn_.set(plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, &handle);
#if CUDNN_VERSION >= 91100
    if (owner_.described_device_) cudnn_.link(plan, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, owner_.described_device_);
#endif
    if (!cudnn_.finalize(plan)) {
      had_engine_ = true;
      return {};
    }
    Choice choice{.is_winograd = !keeps_promises(numerics, {.tensor_cores = true}),
                  .uses_tensor_cores = has(numerics, CUDNN_NUMERICAL_NOTE_TENSOR_CORE)};
    cudnn_.get(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &choice.workspace_bytes);
    if (choice.workspace_bytes > most_cudnn_workspace) return {};

    auto* whole = new std::vector<Handle>(kept_);
    whole->insert(whole->end(), {engine, configuration, plan});
    const auto release = [](std::vector<Handle>* descriptors) {
      while (!descriptors->empty()) descriptors->pop_back();
      delete descriptors;
    };
    // A plan that was compiled owns a module of the context.
    choice.plan = Handle(owner_.context_ ? owner_.context_->own(whole, release) : Handle(whole, release), plan.get());
    return choice;
  }

  const Cudnn& owner_;
  const Functions& cudnn_;
  Latitude latitude_;
  /// One for each node, and then the graph's.
  std::vector<Handle> kept_;
  Handle graph_;
  bool had_engine_ = false;
};

std::unique_ptr<Cudnn> Cudnn::open_library() {
  const SharedLibrary library{"libcudnn.so.9", "/usr/local/cuda/lib64/libcudnn.so.9"};
  if (!library) return nullptr;
  auto functions = std::make_shared<const Functions>(Functions{library});
  if (functions->cudnnGetVersion() < oldest_cudnn) return nullptr;
  return std::unique_ptr<Cudnn>(new Cudnn(std::move(functions)));
}

std::unique_ptr<Cudnn> Cudnn::open(const PrimaryContext& context) {
  std::unique_ptr<Cudnn> cudnn = open_library();
  const auto current = context.enter();
  cudnnHandle_t handle = nullptr;
  if (!cudnn || !cudnn->functions_->succeeded(cudnn->functions_->cudnnCreate(&handle), "cudnnCreate")) return nullptr;
  cudnn->context_ = &context;
  cudnn->handle_ = context.own(handle, cudnn->functions_->cudnnDestroy);
  return cudnn;
}

std::unique_ptr<Cudnn> Cudnn::open_for_description([[maybe_unused]] std::string_view device) {
  std::unique_ptr<Cudnn> cudnn = open_library();
  if (!cudnn || cudnn->functions_->cudnnGetVersion() < cudnn_with_descriptions) return nullptr;
#if CUDNN_VERSION >= 91100
  const Functions& functions = *cudnn->functions_;
  const Handle& described = cudnn->described_device_ = functions.create(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
  const std::string text(device);
  functions.set(described, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, text.c_str(), text.size() + 1);
  functions.check(functions.cudnnBackendFinalize(described.get()), "cudnnBackendFinalize");
  return cudnn;
#else
  return nullptr;
#endif
}

std::size_t Cudnn::version() const { return functions_->cudnnGetVersion(); }

Cudnn::Choice Cudnn::choose(const CudnnGraph& graph, Latitude latitude) {
  std::string key = graph.key();
  for (const bool allowed : {latitude.tensor_cores, latitude.winograd, latitude.compiling}) key += allowed ? 'y' : 'n';
  const std::lock_guard lock(mutex_);
  if (const auto found = by_key_.find(key); found != by_key_.end()) {
    recent_.splice(recent_.begin(), recent_, found->second);
    return recent_.front().second;
  }
  std::optional<PrimaryContext::Current> current;
  if (context_) current.emplace(context_->handle());
  recent_.emplace_front(std::move(key), Search(*this, latitude).choose(graph));
  by_key_.emplace(recent_.front().first, recent_.begin());
  if (recent_.size() > most_choices_kept) {
    by_key_.erase(recent_.back().first);
    recent_.pop_back();
  }
  return recent_.front().second;
}

void Cudnn::add_call(Recipe& recipe, const CudnnGraph& graph, const Choice& choice) {
  std::vector<Index> numbers = graph.tensor_numbers();
  numbers.insert(numbers.end(), graph.scalar_numbers().begin(), graph.scalar_numbers().end());
  struct alignas(library_alignment) Scalar {
    float value;
  };
  std::vector<Scalar> scalars;
  for (const float value : graph.scalars()) scalars.push_back({value});
  add_library_call(recipe, context_, graph.tensors(), choice.workspace_bytes,
                   [this, plan = choice.plan, numbers = std::move(numbers), scalars = std::move(scalars)](
                       CUstream stream, std::span<void* const> tensors, void* workspace) mutable {
                     SmallVector<void*, 16> addresses(tensors);
                     for (Scalar& scalar : scalars) addresses.push_back(&scalar.value);
                     run(plan, stream, numbers, addresses, workspace);
                   });
}

void Cudnn::run(const Handle& plan, CUstream stream, std::span<const Index> numbers, std::span<void* const> addresses,
                void* workspace) {
  const Functions& cudnn = *functions_;
  const Handle pack = cudnn.create(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  cudnn.set(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses.data(), addresses.size());
  cudnn.set(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, numbers.data(), numbers.size());
  cudnn.set(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, &workspace);
  cudnn.check(cudnn.cudnnBackendFinalize(pack.get()), "cudnnBackendFinalize");

  const std::lock_guard lock(mutex_);
  auto* handle = static_cast<cudnnHandle_t>(handle_.get());
  cudnn.check(cudnn.cudnnSetStream(handle, stream), "cudnnSetStream");
  cudnn.check(cudnn.cudnnBackendExecute(handle, plan.get(), pack.get()), "cudnnBackendExecute");
}

}  // namespace ranvier::detail::gpu::cuda
