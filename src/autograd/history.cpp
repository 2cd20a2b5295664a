#include "autograd/history.hpp"

#include <atomic>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/movement.hpp>

#include "base/element.hpp"
#include "base/format.hpp"
#include "base/open_size.hpp"
#include "base/recycler.hpp"
#include "base/shape.hpp"
#include "core/queue.hpp"
#include "core/recorder.hpp"

namespace ranvier {
namespace detail {
namespace {

thread_local TapeMode this_threads_mode;

/// Whether its base has been written, or made a leaf, since it found its history.
bool is_stale(const TensorState& state) {
  return state.base && state.base->history &&
         state.base->history->revision != (state.history ? state.history->base_revision : 0);
}

bool is_leaf(const TensorState& state) {
  return state.history && state.history->edge.node && state.history->edge.node->leaf.lock().get() == &state;
}

bool is_of_finished_trace(const Tensor& tensor) {
  return is_traced(tensor) && !(current_recorder() && current_recorder()->owns(tensor));
}

/// One that a finished trace left behind is no gradient.
Tensor live_gradient(const History& history) { return is_of_finished_trace(history.grad) ? Tensor() : history.grad; }

/// Whether every run of the graph that is being traced will use this very memory.
bool is_kept_by_trace(const Tensor& gradient) {
  return current_recorder() && gradient.defined() && !is_traced(gradient) && current_recorder()->has_met(gradient);
}

}  // namespace

bool gradient_stayed_in_program(const Tensor& leaf) {
  const std::shared_ptr<History>& history = state_of(leaf).history;
  if (!history) return false;
  const std::lock_guard lock(history->mutex);
  return is_of_finished_trace(history->grad);
}

TapeMode& tape_mode() noexcept { return this_threads_mode; }

TapeNode::TapeNode(std::string op, std::vector<Edge> from, std::size_t output_count, Backward rule)
    : name(std::move(op)), inputs(std::move(from)), outputs(output_count), backward(std::move(rule)) {
  static std::atomic<std::uint64_t> made{0};
  number = made.fetch_add(1, std::memory_order_relaxed);
  if (const Stream* scoped = scoped_stream()) stream = *scoped;
}

// A long chain is taken apart in a loop, with neither recursion nor memory.
TapeNode::~TapeNode() {
  std::shared_ptr<TapeNode> waiting;
  const auto take_inputs = [&](TapeNode& node) {
    for (Edge& edge : node.inputs) {
      std::shared_ptr<TapeNode> input = std::move(edge.node);
      if (input.use_count() != 1) continue;
      input->next_to_free_ = std::move(waiting);
      waiting = std::move(input);
    }
  };
  take_inputs(*this);
  while (waiting) {
    const std::shared_ptr<TapeNode> node = std::exchange(waiting, std::move(waiting->next_to_free_));
    take_inputs(*node);
  }
}

void set_edge(TensorState& state, Edge edge) {
  if (!state.history) state.history = std::make_shared<History>();
  state.history->edge = std::move(edge);
  ++state.history->revision;
  if (state.base && state.base->history) state.history->base_revision = state.base->history->revision;
}

Edge edge_of(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  TensorState& state = *Access::impl(tensor);
  if (is_stale(state)) set_edge(state, edge_through_base(state));
  return state.history ? state.history->edge : Edge();
}

std::vector<Edge> edges_of(TensorList tensors) {
  std::vector<Edge> edges;
  edges.reserve(tensors.size());
  for (const Tensor& tensor : tensors) edges.push_back(edge_of(tensor));
  return edges;
}

void set_origin(TensorList outputs, const std::shared_ptr<TapeNode>& node) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (is_floating(outputs[i].dtype())) set_edge(*Access::impl(outputs[i]), {node, i, outputs[i].dtype()});
  }
}

void accumulate(TensorState& leaf, const Tensor& gradient) {
  if (!leaf.history) return;
  const std::lock_guard lock(leaf.history->mutex);
  Tensor& sum = leaf.history->grad = live_gradient(*leaf.history);
  if (sum.defined()) {
    call(Add{}, {sum, gradient}, {sum});
    return;
  }
  // It will be written, so it must be nobody else's; and optimisers are fastest if it lies as the leaf does.
  const std::shared_ptr<TensorState>& state = Access::impl(gradient);
  if (state->traced()) {
    sum = copy(gradient);
  } else if (state.use_count() == 1 && state->storage.use_count() == (state->base ? 2 : 1) &&
             (!state->base || state->base.use_count() == 1) && state->storage->is_own() && !state->read_only &&
             state->spec == spec_like(leaf.spec)) {
    sum = gradient.detach();
  } else {
    sum = call(Copy{}, {gradient}, {Tensor::from_spec(spec_like(leaf.spec), leaf.storage->engine())})[0];
  }
  state_of(sum).storage->set_trained();
}

SavedTensor::SavedTensor(const Tensor& tensor)
    : tensor_(tensor.detach()), version_(tensor.defined() ? state_of(tensor).storage->version() : 0) {}

void SavedTensor::drop_elements() {
  if (!tensor_.defined() || is_traced(tensor_)) return;
  auto nothing = make_recycled<Storage>(tensor_.engine(), 0);
  nothing->set_unwritten(true);
  version_ = nothing->version();
  // Any address but null, which means absent.
  auto* const place = reinterpret_cast<std::byte*>(nothing.get());
  tensor_ = Access::make<Tensor>(make_recycled<TensorState>(std::move(nothing), place, tensor_.spec(), true));
}

}  // namespace detail

using namespace detail;

NoGradScope::NoGradScope() noexcept : outer_(std::exchange(tape_mode().remembers, false)) {}
NoGradScope::~NoGradScope() { tape_mode().remembers = outer_; }
NanCheckScope::NanCheckScope() noexcept : outer_(std::exchange(tape_mode().checks_nans, true)) {}
NanCheckScope::~NanCheckScope() { tape_mode().checks_nans = outer_; }

bool Tensor::requires_grad() const noexcept {
  const TensorState* state = impl_ && is_stale(*impl_) ? impl_->base.get() : impl_.get();
  return state && state->history && state->history->edge.node;
}

Tensor Tensor::set_requires_grad(bool required) const {
  const TensorState& state = state_of(*this);
  require(!requires_grad() || is_leaf(state), "set_requires_grad: {} was computed from a leaf; detach it first",
          spec());
  if (required && !is_floating(dtype())) fail(ErrorCode::invalid_type, "set_requires_grad: {} is not a float", spec());
  if (required == requires_grad()) return *this;
  impl_->base = nullptr;
  Edge edge;
  if (required) {
    edge = {std::make_shared<TapeNode>("leaf", std::vector<Edge>(), 1, nullptr), 0, dtype()};
    edge.node->is_leaf = true;
    edge.node->leaf = impl_;
    edge.node->stream.reset();
    state.storage->set_trained();
  }
  set_edge(*impl_, std::move(edge));
  return *this;
}

Tensor Tensor::grad() const {
  if (!impl_ || !impl_->history) return {};
  const std::lock_guard lock(impl_->history->mutex);
  return live_gradient(*impl_->history);
}

void Tensor::set_grad(const Tensor& gradient) const {
  const TensorState& state = state_of(*this);
  if (!gradient.defined() && !state.history) return;
  require(!gradient.defined() || is_leaf(state), "set_grad: {} is not a leaf that requires a gradient", spec());
  require(!gradient.defined() ||
              (gradient.dtype() == dtype() && may_equal(with_open_dims(gradient.shape()), with_open_dims(shape()))),
          "set_grad: the gradient is {}, but the tensor is {}", gradient.spec(), spec());
  Tensor replacement = gradient.detach();
  // To let go of it would not be recorded, and each run would add to the gradients of all the runs before.
  if (const Tensor kept = grad(); is_kept_by_trace(kept)) {
    replacement.defined() ? copy_into(kept, replacement) : fill(kept, 0);
    return;
  }
  if (replacement.defined()) state_of(replacement).storage->set_trained();
  const std::lock_guard lock(state.history->mutex);
  std::swap(state.history->grad, replacement);
}

Tensor Tensor::detach() const {
  if (!impl_) return {};
  auto state = make_recycled<TensorState>(*impl_);
  state->base = nullptr;
  state->history = nullptr;
  return Tensor(std::move(state));
}

}  // namespace ranvier
