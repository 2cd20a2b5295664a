// The host's tensors on a GPU, with the gaps and the bytes around them, so that a stray write shows there too.
#pragma once

#include <vector>

#include "check/guarded.hpp"
#include "core/placement.hpp"

namespace ranvier::check {

using detail::host_for;

/// On a CPU engine, each tensor is its own twin.
class Mirror {
 public:
  Mirror(Engine engine, Placement placement) : engine_(std::move(engine)), placement_(placement) {}

  /// With the same strides, alignment and bytes. The tensor must outlive the mirror's use.
  Tensor twin_of(const Tensor& tensor);
  void upload() const;
  void download() const;

 private:
  struct Region {
    std::byte* host;
    Tensor bytes;
  };
  void upload(const Region& region) const;

  Engine engine_;
  Placement placement_;
  std::vector<Region> regions_;
};

}  // namespace ranvier::check
