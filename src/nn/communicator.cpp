#include <ranvier/nn/distributed.hpp>
#include <ranvier/ops/movement.hpp>

#include "base/element.hpp"
#include "base/format.hpp"
#include "base/overlap.hpp"
#include "base/shape.hpp"
#include "base/text.hpp"
#include "core/placement.hpp"
#include "core/recorder.hpp"
#include "nn/collectives.hpp"

namespace ranvier::nn {

using namespace detail;

namespace {

std::size_t hash_of_elements(const Tensor& tensor) {
  const HostScope on_the_host;
  const Tensor packed = on_host(tensor).detach().to(Layout::contiguous);
  const auto bytes = static_cast<std::size_t>(packed.element_count() * bytes_of(packed.dtype()));
  return std::hash<std::string_view>()({static_cast<const char*>(packed.data<const void>()), bytes});
}

}  // namespace

Communicator::Communicator(Transport* transport)
    : impl_(transport && transport->size() > 1 ? std::make_shared<Collectives>(*transport) : nullptr) {}

int Communicator::rank() const noexcept { return impl_ ? impl_->rank() : 0; }
int Communicator::rank_count() const noexcept { return impl_ ? impl_->size() : 1; }

void Communicator::broadcast(const NamedTensors& tensors, int root) const {
  require(!current_recorder(), "broadcast: it cannot be traced");
  require(root >= 0 && root < rank_count(), "broadcast: the root is {}, but the ranks are 0 to {}", root,
          rank_count() - 1);
  std::vector<std::string> lines;
  std::vector<Tensor> written;
  for (const auto& [name, tensor] : tensors) {
    require(tensor.defined() && !is_traced(tensor), "broadcast: '{}' has no elements to send", plain_text(name));
    lines.push_back(formatted("'{}' {}", plain_text(name), TensorSpec{tensor.dtype(), tensor.shape()}));
    if (tensor.read_only()) {
      if (impl_) lines.back() += formatted(" (read-only, with the checksum {:x})", hash_of_elements(tensor));
      continue;
    }
    require(!may_overlap_itself(tensor.spec()), "broadcast: '{}' is written, but overlaps itself", plain_text(name));
    written.push_back(tensor);
  }
  if (!impl_) return;
  impl_->require_same("broadcast", lines);
  impl_->broadcast(written, root);
}

Tensor Communicator::average(const Tensor& tensor) const {
  if (!is_floating(tensor.dtype())) fail(ErrorCode::invalid_type, "average: {} is not a float", tensor.spec());
  if (!impl_) return copy(tensor.detach());
  const Port result{.dtype = tensor.dtype(), .shape = tensor.shape()};
  return call_on_host("average", {tensor.detach()}, {&result, 1}, [ranks = impl_](TensorList inputs) {
    const Tensor mean = Tensor::empty(inputs[0].shape(), inputs[0].dtype(), Layout::contiguous, inputs[0].engine());
    copy_into(mean, inputs[0]);
    ranks->start_average(mean.view(mean.element_count()),
                         formatted("averages {}", TensorSpec{mean.dtype(), mean.shape()}));
    ranks->wait();
    return std::vector{mean};
  })[0];
}

void Communicator::barrier() const {
  require(!current_recorder(), "barrier: it cannot be traced");
  if (impl_) impl_->barrier();
}

}  // namespace ranvier::nn
