// The gradients of views, and of writes through them.
#include <ranvier/ops/movement.hpp>
#include <ranvier/ops/reduce.hpp>

#include "autograd/history.hpp"
#include "base/format.hpp"
#include "base/overlap.hpp"
#include "base/shape.hpp"

namespace ranvier::detail {
namespace {

Edge edge_to(std::string name, Edge input, std::function<Tensor(const Tensor&)> rule) {
  const DType dtype = input.dtype;
  const auto backward = [rule = std::move(rule)](TensorList given, const std::vector<bool>&) {
    return std::vector{rule(given[0])};
  };
  return {std::make_shared<TapeNode>(std::move(name), std::vector{std::move(input)}, 1, backward), 0, dtype};
}

Tensor view_gradient(const View& view, const TensorSpec& input, const Tensor& gradient) {
  switch (view.kind) {
    case View::Kind::view:
    case View::Kind::reshape: return gradient.reshape(input.shape);
    case View::Kind::to_layout: return gradient;
    case View::Kind::permute: {
      Dims inverse = view.dims;
      for (int place = 0; place < inverse.size(); ++place)
        inverse[checked_axis(view.dims[place], inverse.size())] = place;
      return gradient.permute(inverse);
    }
    case View::Kind::broadcast_to: return sum_to(gradient, input.shape);
    case View::Kind::slice:
    case View::Kind::select: break;
  }
  const Layout layout = !input.strides.empty() && !is_channels_first(input) && has_layout(input, Layout::channels_last)
                            ? Layout::channels_last
                            : Layout::contiguous;
  const Tensor whole = Tensor::zeros(input.shape, input.dtype, layout, gradient.engine());
  copy_into(take_view(whole, view), gradient);
  return whole;
}

/// Where a view lies in its base, so that it can be found in another tensor with the base's strides.
class Placement {
 public:
  explicit Placement(const TensorState& view)
      : base_(view.base->spec), view_(view.spec), offset_((view.data - view.base->data) / bytes_of(view.spec.dtype)) {
    if (view.traced() || view.base->traced()) {
      fail(ErrorCode::unsupported,
           "in a trace, a tensor that requires a gradient cannot be written while it has views; use slice_scatter");
    }
  }

  Tensor like_base(const Engine& engine) const { return Tensor::from_spec(base_, engine); }
  Tensor view_in(const Tensor& whole) const { return whole.as_strided(view_.shape, view_.strides, offset_); }

  /// The base's gradient, from the view's.
  Tensor spread(const Tensor& gradient) const {
    const Tensor whole = like_base(gradient.engine());
    fill(whole, 0);
    Tensor part = view_in(whole);
    for (int axis = 0; axis < part.rank(); ++axis) {
      if (part.strides()[axis] == 0) part = part.slice(axis, 0, 1);
    }
    if (may_overlap_itself(part.spec())) fail(ErrorCode::unsupported, "the view {} overlaps itself", view_);
    if (part.element_count() > 0) copy_into(part, sum_to(gradient, part.shape()));
    return whole;
  }

 private:
  TensorSpec base_;
  TensorSpec view_;
  Index offset_;
};

}  // namespace

Edge edge_through_base(const TensorState& view) {
  const Edge& base = view.base->history->edge;
  if (!base.node) return {};
  return edge_to("as_strided", base,
                 [place = Placement(view)](const Tensor& gradient) { return place.spread(gradient); });
}

void remember_view(const Tensor& view, const Tensor& of, const View* how) {
  TensorState& state = *Access::impl(view);
  if (!tape_mode().remembers) {
    state.base = nullptr;
  } else if (how) {
    set_edge(state, edge_to("a view", edge_of(of), [view = *how, input = of.spec()](const Tensor& gradient) {
               return view_gradient(view, input, gradient);
             }));
  }
}

void remember_transfer(const Tensor& copy, const Tensor& of) {
  set_edge(*Access::impl(copy),
           edge_to("to", edge_of(of), [engine = of.engine()](const Tensor& gradient) { return gradient.to(engine); }));
}

void assign_on_tape(const Tensor& target, const Tensor& value) {
  TensorState& state = *Access::impl(target);
  TensorState& base = state.base ? *state.base : state;
  const Edge before = base.history ? base.history->edge : Edge();
  require(!before.node || before.node->leaf.lock().get() != &base,
          "{} is a leaf that requires a gradient, or a view of one, so it can be changed only in a NoGradScope",
          target.spec());
  const Edge source = edge_of(value);
  const std::optional<Placement> place = state.base ? std::optional(Placement(state)) : std::nullopt;
  {
    const NoGradScope unremembered;
    slice_assign(target, value, {});
  }
  if (!place) {
    // A node of its own keeps the target apart from the value, which may be a leaf.
    return set_edge(
        state, source.node ? edge_to("assignment", source, [](const Tensor& gradient) { return gradient; }) : Edge());
  }
  const auto backward = [place = *place](TensorList given, const std::vector<bool>&) {
    const Tensor whole = place.like_base(given[0].engine());
    copy_into(whole, given[0]);
    const Tensor part = copy(place.view_in(whole));
    fill(place.view_in(whole), 0);
    return std::vector{whole, part};
  };
  set_edge(base,
           {std::make_shared<TapeNode>("assignment", std::vector{before, source}, 1, backward), 0, target.dtype()});
}

}  // namespace ranvier::detail
