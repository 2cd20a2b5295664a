// A gradient rule is given all of its op's inputs and outputs, but seldom reads them all. Which it does read is found
// by running it on tensors that have no elements, so no op has to keep a list of them true.
#include <algorithm>

#include "autograd/history.hpp"
#include "base/element.hpp"
#include "base/open_size.hpp"
#include "core/recorder.hpp"
#include "core/validate.hpp"

namespace ranvier::detail {
namespace {

class ReadFinder final : public Recorder {
 public:
  /// A stand-in's number is that of the saved tensor that it shows, or one more for any other.
  explicit ReadFinder(std::size_t saved) : reads(saved + 1) {}

  Tensor stand_in(const TensorSpec& spec, std::size_t number) const {
    if (!spec.defined()) return {};
    // Any size serves for an open one, unless it must match a known size, and then everything counts as read.
    Dims shape = spec.shape;
    std::ranges::replace_if(shape, is_token, 2);
    auto state = std::make_shared<TensorState>(nothing_, nullptr, TensorSpec{spec.dtype, shape}, false);
    state->traced_value = static_cast<int>(number);
    return Access::make<Tensor>(std::move(state));
  }
  Tensor derived(const TensorSpec& spec) const { return stand_in(spec, reads.size() - 1); }
  void read(const Tensor& tensor) {
    if (is_traced(tensor)) reads[static_cast<std::size_t>(state_of(tensor).traced_value)] = true;
  }

  std::vector<Tensor> record(const Op& op, TensorList inputs) override {
    SpecList specs;
    for (const Tensor& input : inputs) specs.push_back(input.defined() ? checked_spec(input.spec()) : TensorSpec());
    complete_inputs(record_of(op), specs);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!record_of(op).input_at(i, specs.size()).shape_only) read(inputs[i]);
    }
    std::vector<Tensor> outputs;
    for (const TensorSpec& output : infer_outputs(op, specs)) outputs.push_back(derived(output));
    return outputs;
  }
  Tensor record(const View& view, const Tensor& input) override {
    const std::optional<Window> window = window_of(view, checked_spec(input.spec()));
    // Of a real tensor these could be copies.
    if (view.kind == View::Kind::reshape || view.kind == View::Kind::to_layout) read(input);
    return stand_in(window ? window->spec : input.spec(), static_cast<std::size_t>(state_of(input).traced_value));
  }
  Index element_count(const Dims& shape) override { return detail::element_count(shape); }
  bool has_met(const Tensor& /*tensor*/) const override { return false; }
  bool records_writes() const override { return false; }
  bool owns(const Tensor& tensor) const override { return state_of(tensor).storage == nothing_; }

  std::vector<bool> reads;

 private:
  std::shared_ptr<Storage> nothing_ = std::make_shared<Storage>(Engine(), 0);
};

}  // namespace

std::vector<bool> find_gradient_reads(const Op& op, std::span<const SavedTensor> saved,
                                      const std::vector<bool>& wanted) {
  const OpRecord& record = record_of(op);
  ReadFinder finder(saved.size());
  if (!record.gradient) return finder.reads;
  std::vector<Tensor> tensors;
  std::vector<Tensor> grad_outputs;
  for (std::size_t i = 0; i < saved.size(); ++i) {
    const TensorSpec& spec = saved[i].tensor().spec();
    tensors.push_back(finder.stand_in(spec, i));
    if (i < wanted.size()) continue;
    const bool flows = grad_outputs.size() < record.traits.differentiable_outputs && is_floating(spec.dtype);
    grad_outputs.push_back(flows ? finder.derived(spec) : Tensor());
  }
  try {
    const RecorderScope scope(&finder);
    const TensorList all = tensors;
    for (const Tensor& gradient :
         record.gradient(op, {all.first(wanted.size()), all.subspan(wanted.size()), grad_outputs, wanted})) {
      finder.read(gradient);
    }
  } catch (const Error&) {
    finder.reads.assign(finder.reads.size(), true);
  }
  return finder.reads;
}

}  // namespace ranvier::detail
