// Reading and writing a window, whose place may be known only when the plan runs.
#include <algorithm>
#include <optional>

#include "cpu/plans/blocking.hpp"
#include "cpu/plans/mosaic.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"

namespace ranvier::detail::cpu {
namespace {

/// Copies between a window of `whole` and `part`, which has the window's shape. Samples that have offsets of their own
/// are copied one by one.
class WindowCopy {
 public:
  WindowCopy(const Slice& options, const TensorSpec& whole, const TensorSpec& part, const TensorSpec& offsets,
             bool writes_window, const Machine& machine)
      : pool_(machine.pool),
        whole_(whole),
        offsets_(offsets),
        window_(slice_window(options, whole.shape, writes_window ? &part.shape : nullptr)),
        writes_window_(writes_window),
        samples_(offsets.rank() == 2 ? offsets.shape[0] : 1),
        part_stride_(offsets.rank() == 2 ? part.strides[0] : 0),
        mosaic_(one_sample(writes_window ? window_spec() : part), one_sample(writes_window ? part : window_spec()),
                machine) {}

  void check(const void* offsets) const {
    if (!offsets_.defined() || mosaic_.chunks() == 0) return;
    for (Index sample = 0; sample < samples_; ++sample) {
      for (int i = 0; i < window_.axes.size(); ++i) {
        const Dims position = position_of(sample, i);
        check_slice_offset(window_, whole_.shape, i, load_index(offsets, offsets_, position), position);
      }
    }
  }

  /// The offsets have been checked.
  void run(void* whole, void* part, const void* offsets) const {
    const Index width = bytes_of(whole_.dtype);
    const Index chunks = samples_ * mosaic_.chunks();
    const Index tasks =
        mosaic_.chunks() > 1 ? chunks : std::min(chunks, streaming_tasks(element_count(window_.shape) * width / 4));
    pool_.parallel_for(tasks, [&](Index task, int /*worker*/) {
      const Range own = even_part(chunks, tasks, task);
      for (Index chunk = own.begin; chunk < own.end; ++chunk) {
        const Index sample = chunk / mosaic_.chunks();
        void* window = static_cast<std::byte*>(whole) + window_start(offsets, sample) * width;
        void* other = static_cast<std::byte*>(part) + sample * part_stride_ * width;
        mosaic_.run_chunk(chunk % mosaic_.chunks(), writes_window_ ? window : other,
                          {writes_window_ ? &other : &window, 1});
      }
    });
  }

 private:
  TensorSpec window_spec() const {
    TensorSpec spec{whole_.dtype, window_.shape, whole_.strides};
    for (int axis = 0; axis < spec.rank(); ++axis) spec.strides[axis] *= spec.shape[axis] > 1 ? window_.steps[axis] : 1;
    return spec;
  }
  TensorSpec one_sample(TensorSpec spec) const {
    if (offsets_.rank() == 2) spec.shape[0] = 1;
    return spec;
  }
  Dims position_of(Index sample, int number) const {
    return offsets_.rank() == 2 ? Dims{sample, number} : Dims::filled(offsets_.rank(), number);
  }
  Index window_start(const void* offsets, Index sample) const {
    Dims first = window_.first;
    if (offsets_.rank() == 2) first[0] = sample;
    for (int i = 0; offsets_.defined() && i < window_.axes.size(); ++i) {
      first[static_cast<int>(window_.axes[i])] += load_index(offsets, offsets_, position_of(sample, i));
    }
    return offset_of(first, whole_.strides);
  }

  const ThreadPool& pool_;
  TensorSpec whole_;
  TensorSpec offsets_;
  SliceWindow window_;
  bool writes_window_;
  Index samples_;
  Index part_stride_;
  Mosaic mosaic_;
};

class ReadWindowPlan final : public Plan {
 public:
  ReadWindowPlan(const Problem& problem, const Machine& machine)
      : copy_(problem.options<Slice>(), problem.inputs[0], problem.outputs[0], problem.inputs[1], false, machine) {}

  void run(const Arguments& arguments) const override {
    copy_.check(arguments.inputs[1]);
    copy_.run(arguments.inputs[0], arguments.outputs[0], arguments.inputs[1]);
  }
  std::string kernel() const override { return "window"; }

 private:
  WindowCopy copy_;
};

/// Writes into the output if there is one, and else into the first input.
class WriteWindowPlan final : public Plan {
 public:
  WriteWindowPlan(const Slice& options, const Problem& problem, const Machine& machine)
      : copy_(options, problem.outputs.empty() ? problem.inputs[0] : problem.outputs[0], problem.inputs[1],
              problem.inputs[2], true, machine) {
    if (!problem.outputs.empty()) rest_.emplace(problem.outputs[0], problem.inputs[0], machine);
  }

  void run(const Arguments& arguments) const override {
    copy_.check(arguments.inputs[2]);
    void* whole = rest_ ? arguments.outputs[0] : arguments.inputs[0];
    if (whole != arguments.inputs[0]) rest_->run(whole, arguments.inputs);
    copy_.run(whole, arguments.inputs[1], arguments.inputs[2]);
  }
  std::string kernel() const override { return "window"; }

 private:
  WindowCopy copy_;
  std::optional<Mosaic> rest_;
};

}  // namespace

Planned plan_slice(const Problem& problem, const Machine& machine) {
  return std::make_unique<ReadWindowPlan>(problem, machine);
}

Planned plan_slice_assign(const Problem& problem, const Machine& machine) {
  return std::make_unique<WriteWindowPlan>(as_slice(problem.options<SliceAssign>()), problem, machine);
}

Planned plan_slice_scatter(const Problem& problem, const Machine& machine) {
  return std::make_unique<WriteWindowPlan>(as_slice(problem.options<SliceScatter>()), problem, machine);
}

}  // namespace ranvier::detail::cpu
