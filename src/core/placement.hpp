// For code that makes tensors beside others, or fills and reads them on the host, whatever stream is current.
#pragma once

#include <optional>

#include "core/device.hpp"
#include "core/queue.hpp"
#include "core/storage.hpp"

namespace ranvier::detail {

inline bool is_gpu(const Engine& engine) { return device_of(engine).accelerator() != nullptr; }

/// Whether each can use the other's tensors.
inline bool share_memory(const Engine& a, const Engine& b) {
  return device_of(a).accelerator() == device_of(b).accelerator();
}

/// The engine itself, or for a GPU's the default one.
inline Engine host_for(const Engine& engine) { return is_gpu(engine) ? default_engine() : engine; }

/// The tensor itself if it is absent or the engine can use it, and otherwise a copy there.
inline Tensor within_reach(const Tensor& tensor, const Engine& engine) {
  return !tensor.defined() || share_memory(state_of(tensor).storage->engine(), engine) ? tensor : tensor.to(engine);
}

/// Has calls and new tensors go to an engine's memory: by the current stream if that can, else by the default one.
class EngineScope {
 public:
  explicit EngineScope(const Engine& engine) {
    const Stream* current = scoped_stream();
    if (current ? !share_memory(current->engine(), engine) : is_gpu(engine))
      scope_.emplace(Stream::default_for(engine));
  }
  /// Throws if the tensor is absent.
  explicit EngineScope(const Tensor& beside) : EngineScope(state_of(beside).storage->engine()) {}

 private:
  std::optional<StreamScope> scope_;
};

/// The same for the host's memory.
class HostScope : EngineScope {
 public:
  HostScope() : EngineScope(host_for(Engine())) {}
};

/// `copy_into` for tensors of one shape, on any two engines.
inline void copy_across(const Tensor& target, const Tensor& source) {
  const Tensor near = within_reach(source, target.engine());
  const EngineScope scope(target);
  call(Op("copy"), {near}, {target});
}

}  // namespace ranvier::detail
