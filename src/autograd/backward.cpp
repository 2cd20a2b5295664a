// The walk back along the tape.
#include "autograd/backward.hpp"

#include <algorithm>
#include <ranvier/ops/elementwise.hpp>
#include <unordered_map>

#include "autograd/history.hpp"
#include "base/format.hpp"
#include "base/open_size.hpp"
#include "base/shape.hpp"
#include "core/placement.hpp"
#include "core/recorder.hpp"

namespace ranvier {

using namespace detail;

namespace {

/// Leaves, and whom to tell when the gradient of one is whole.
struct Watch {
  TensorList leaves;
  FunctionRef<void(std::size_t)> settled;
};

class Walk {
 public:
  /// With `targets`, only what leads to them is computed. Without, gradients go to all the leaves.
  Walk(const std::vector<Edge>& roots, const std::vector<Edge>* targets) : fills_leaves_(!targets) {
    for (const Edge& root : roots) reach(root);
    for (std::size_t next = 0; next < order_.size(); ++next) {
      for (const Edge& input : order_[next]->inputs) reach(input);
    }
    std::ranges::sort(order_, {}, &TapeNode::number);
    for (const Edge& target : targets ? *targets : std::vector<Edge>()) {
      if (const auto found = visits_.find(target.node.get()); found != visits_.end()) found->second.is_target = true;
    }
    for (const TapeNode* node : order_) {
      Visit& visit = visits_[node];
      visit.is_target = visit.is_target || (fills_leaves_ && node->is_leaf);
      visit.runs = std::ranges::any_of(node->inputs, [&](const Edge& input) { return is_wanted(input); });
      require(!visit.runs || node->backward,
              "backward: what {} saved was freed by an earlier pass; give that one keep_saved, or detach the tensor",
              node->name);
    }
  }

  /// Before anything is added.
  void report_to(const Watch& watch) {
    watch_ = &watch;
    for (std::size_t i = 0; i < watch.leaves.size(); ++i) {
      const auto found = visits_.find(edge_of(watch.leaves[i]).node.get());
      if (found == visits_.end()) {
        watch.settled(i);
      } else {
        found->second.watched_as = i;
      }
    }
  }

  void add(const Edge& edge, Tensor gradient) {
    if (!is_wanted(edge)) return;
    Visit& visit = visits_[edge.node.get()];
    if (gradient.defined()) {
      const EngineScope scope(gradient);
      Tensor& sum = visit.gradients[edge.output];
      if (gradient.dtype() != edge.dtype) gradient = cast(gradient, edge.dtype);
      sum = sum.defined() ? sum + gradient : std::move(gradient);
    }
    // A leaf gets its gradient as soon as that is whole, and in one addition.
    if (--visit.arrivals_left > 0 || !fills_leaves_) return;
    if (const std::shared_ptr<TensorState> leaf = edge.node->leaf.lock(); leaf && visit.gradients[0].defined()) {
      const EngineScope scope(visit.gradients[0]);
      accumulate(*leaf, std::exchange(visit.gradients[0], {}));
    }
    if (visit.watched_as) watch_->settled(*visit.watched_as);
  }

  void run(bool keep_saved) {
    const Stream callers = Stream::current();
    // One for the host, and one for each GPU. What passes between those is waited for as it is copied.
    std::vector<Stream> latest{callers};
    const auto move_to = [&](const Stream& stream) {
      const auto last = std::ranges::find_if(
          latest, [&](const Stream& other) { return share_memory(other.engine(), stream.engine()); });
      if (last == latest.end()) return latest.push_back(stream);
      if (stream != *last && !current_recorder()) stream.wait_for(last->record());
      *last = stream;
    };
    for (auto node = order_.rbegin(); node != order_.rend(); ++node) {
      if (!visits_[*node].runs) continue;
      const Stream stream = (*node)->stream.value_or(Stream::default_for(callers.engine()));
      move_to(stream);
      std::optional<StreamScope> scope;
      if ((*node)->stream || scoped_stream()) scope.emplace(stream);
      step(**node, keep_saved);
    }
    move_to(callers);
  }

  Tensor gradient_at(const Edge& edge) {
    return is_wanted(edge) ? visits_[edge.node.get()].gradients[edge.output] : Tensor();
  }

 private:
  struct Visit {
    std::vector<Tensor> gradients;
    int arrivals_left = 0;
    bool is_target = false;
    bool runs = false;
    std::optional<std::size_t> watched_as;
  };

  void reach(const Edge& edge) {
    if (!edge.node) return;
    Visit& visit = visits_[edge.node.get()];
    if (visit.arrivals_left++ > 0) return;
    visit.gradients.resize(edge.node->outputs);
    order_.push_back(edge.node.get());
  }

  bool is_wanted(const Edge& edge) const {
    const auto found = visits_.find(edge.node.get());
    return found != visits_.end() && (found->second.is_target || found->second.runs);
  }

  void step(TapeNode& node, bool keep_saved) {
    Visit& visit = visits_[&node];
    std::vector<bool> wanted;
    for (const Edge& input : node.inputs) wanted.push_back(is_wanted(input));
    std::vector<Tensor> results;
    try {
      if (const auto given = std::ranges::find_if(visit.gradients, &Tensor::defined); given != visit.gradients.end()) {
        const EngineScope scope(*given);
        results = node.backward(visit.gradients, wanted);
      }
    } catch (const Error& error) {
      fail(error.code(), "the gradient of {}: {}", node.name, error.what());
    }
    results.resize(node.inputs.size());
    if (!visit.is_target) visit.gradients = {};
    if (node.holds_tensors && !keep_saved) node.backward = nullptr;
    for (std::size_t i = 0; i < results.size(); ++i) add(node.inputs[i], std::move(results[i]));
  }

  bool fills_leaves_;
  const Watch* watch_ = nullptr;
  std::vector<TapeNode*> order_;  // The roots keep them alive.
  std::unordered_map<const TapeNode*, Visit> visits_;
};

Tensor first_gradient(const Tensor& output, const Tensor& given) {
  require(output.requires_grad(), "backward: {} depends on no tensor that requires a gradient", output.spec());
  if (!given.defined()) {
    require(output.element_count() == 1, "backward: {} has not one element, so its gradient must be given",
            output.spec());
    return Tensor::full(output.shape(), 1, output.dtype(), Layout::contiguous, output.engine());
  }
  require(given.dtype() == output.dtype() && may_equal(with_open_dims(given.shape()), with_open_dims(output.shape())),
          "backward: the gradient given for {} is {}", output.spec(), given.spec());
  return given.detach();
}

std::vector<Tensor> walk_back(TensorList outputs, TensorList grad_outputs, const std::vector<Edge>* targets,
                              const BackwardOptions& options, const Watch* watch = nullptr) {
  require(grad_outputs.empty() || grad_outputs.size() == outputs.size(),
          "backward: there are {} outputs, but {} gradients of them", outputs.size(), grad_outputs.size());
  const std::vector<Edge> roots = edges_of(outputs);
  const NoGradScope unremembered;
  std::vector<Tensor> firsts;
  for (std::size_t i = 0; i < outputs.size(); ++i)
    firsts.push_back(first_gradient(outputs[i], grad_outputs.empty() ? Tensor() : grad_outputs[i]));
  Walk walk(roots, targets);
  if (watch) walk.report_to(*watch);
  for (std::size_t i = 0; i < roots.size(); ++i) walk.add(roots[i], std::move(firsts[i]));
  walk.run(options.keep_saved);
  std::vector<Tensor> results;
  for (const Edge& target : targets ? *targets : std::vector<Edge>()) results.push_back(walk.gradient_at(target));
  return results;
}

}  // namespace

void Tensor::backward(const Tensor& grad_output, const BackwardOptions& options) const {
  walk_back({*this}, {grad_output}, nullptr, options);
}

void detail::backward_reporting(const Tensor& output, const Tensor& grad_output, const BackwardOptions& options,
                                TensorList leaves, FunctionRef<void(std::size_t)> settled) {
  const Watch watch{leaves, settled};
  walk_back({output}, {grad_output}, nullptr, options, &watch);
}

std::vector<Tensor> gradients(TensorList outputs, TensorList inputs, TensorList grad_outputs,
                              const BackwardOptions& options) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    require(inputs[i].requires_grad(), "gradients: input {}, {}, does not require a gradient", i, inputs[i].spec());
  }
  const std::vector<Edge> targets = edges_of(inputs);
  return walk_back(outputs, grad_outputs, &targets, options);
}

}  // namespace ranvier
