// A plain copy on an engine's threads, which is the yardstick of an op that only streams through memory.
#pragma once

#include <functional>
#include <ranvier/tensor.hpp>
#include <string>
#include <utility>

namespace ranvier::tools {

class Copier {
 public:
  struct Way {
    std::string name;
    std::function<void()> run;
  };

  explicit Copier(Engine engine) : engine_(std::move(engine)) {}

  /// The faster of `memcpy` and a loop over vectors, for reading half of `bytes` and writing the other half. It serves
  /// until the next is asked for. On a GPU it is the driver's own copy, which is queued in the default stream.
  Way fastest(double bytes);

 private:
  Way on_gpu(double bytes);

  Engine engine_;
  /// Kept, since new pages cost more than many copies.
  Tensor memory_;
};

}  // namespace ranvier::tools
