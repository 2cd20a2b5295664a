// The gradient of max pooling from indices of places, which may point anywhere in their plane.
//
// One task adds all gradients of some planes, in the order of the windows. It clears the planes only just ahead of
// where the windows lie, so that it adds to memory that is in cache. Narrow planes are summed in f32 in scratch memory,
// and then rounded.
#include "cpu/plans/unpool.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "cpu/plans/staging.hpp"
#include "ops/pool.hpp"

namespace ranvier::detail::cpu {
namespace {

/// The strides of [N,C,...] with three spatial axes.
struct ImageStrides {
  Index image;
  Index channel;
  std::array<Index, 3> pixel{};

  explicit ImageStrides(const TensorSpec& spec) : image(spec.strides[0]), channel(spec.strides[1]) {
    for (int axis = 2; axis < spec.rank(); ++axis) pixel[3 - spec.rank() + axis] = spec.strides[axis];
  }
  Index at(Index n, Index c, Index depth, Index height) const {
    return n * image + c * channel + depth * pixel[0] + height * pixel[1];
  }
};

class UnpoolPlan final : public Plan {
 public:
  UnpoolPlan(const Pooling& pooling, const Problem& problem, const Machine& machine)
      : machine_(machine),
        pooling_(pooling),
        indices_(problem.inputs[2]),
        gradient_strides_(problem.inputs[0]),
        index_strides_(indices_),
        result_strides_(problem.outputs[0]),
        strides_(result_strides_),
        dtype_(problem.outputs[0].dtype),
        channels_(indices_.shape[1]) {
    const TensorSpec& image = problem.outputs[0];
    const Index images = image.shape[0];
    const Index pixels = pooling.input_pixels();
    if (const std::optional<Dims> flat = view_strides(image, {images, channels_, pixels})) pixel_stride_ = (*flat)[2];
    // Interleaved planes are cut no finer than the threads need, since each block passes over the whole image.
    const Index parts = ceil_div(machine.threads(), images);
    block_channels_ = is_channels_first(image) ? 1 : round_up(ceil_div(channels_, parts), line_floats);
    if (is_narrow_float(dtype_)) {
      block_channels_ = std::min({block_channels_, channels_, 2 * line_floats});
      pixel_stride_ = block_channels_;
      strides_.channel = 1;
    }
    blocks_ = ceil_div(channels_, block_channels_);
    tasks_ = TileTasks(images * blocks_, std::min(block_channels_, channels_) * pixels, machine);
    if (is_narrow_float(dtype_)) sums_ = scratch_.add(block_channels_ * pixels, tasks_.slots());
  }

  void run(const Arguments& arguments) const override {
    machine_.pool.parallel_for(tasks_.count(), [&](Index task, int worker) {
      const Range tiles = tasks_.tiles_of(task);
      for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
        const Range channels = block_of(channels_, block_channels_, tile % blocks_);
        if (indices_.dtype == DType::i32) {
          add_block<std::int32_t>(arguments, tile / blocks_, channels, tasks_.slot_of(task, worker));
        } else {
          add_block<std::int64_t>(arguments, tile / blocks_, channels, tasks_.slot_of(task, worker));
        }
      }
    });
  }
  std::string kernel() const override { return "unpool"; }
  Index scratch_bytes() const override { return scratch_.bytes(); }

 private:
  /// The fewest floats worth a call to clear them.
  static constexpr Index least_cleared = 2048;

  /// Some planes of the result, of which the first `cleared` pixels have been set to 0.
  struct Planes {
    float* data;
    Index count;
    Index cleared = 0;
  };
  /// A row of windows of one plane, or a window of several.
  template <class T>
  struct Line {
    AnyFloats gradients;
    const T* places;
    Index count;
    Index gradient_step;
    Index place_step;
    Index plane_step;
  };

  Index offset_of_place(Index place) const {
    if (pixel_stride_) return place * *pixel_stride_;
    const Index width = pooling_.axes[2].input;
    const Index height = pooling_.axes[1].input;
    return place / width / height * strides_.pixel[0] + place / width % height * strides_.pixel[1] +
           place % width * strides_.pixel[2];
  }

  void clear_to(Planes& planes, Index end) const {
    constexpr float zero = 0;
    const Index width = pooling_.axes[2].input;
    if (end <= planes.cleared) return;
    end = std::min(round_up(std::max(end, planes.cleared + least_cleared / planes.count), pixel_stride_ ? 1 : width),
                   pooling_.input_pixels());
    const Index run = pixel_stride_ ? end - planes.cleared : width;
    for (; planes.cleared < end; planes.cleared += run) {
      transpose_kernels(machine_.isa)
          .copy_matrix({&zero, 0, 0},
                       {planes.data + offset_of_place(planes.cleared), pixel_stride_.value_or(strides_.pixel[2]),
                        strides_.channel},
                       run, planes.count);
    }
  }

  /// Adds what lands on cleared pixels that are evenly spaced, from `i` on, and returns where it stopped.
  template <class T>
  [[gnu::noinline]] static Index add_plainly(const Line<T>& given, Index i, float* planes, Index stride,
                                             Index cleared) {
    const Line<T> line = given;
    for (; i < line.count; ++i) {
      const Index place = line.places[i * line.place_step];
      if (static_cast<std::uint64_t>(place) >= static_cast<std::uint64_t>(cleared)) break;
      planes[place * stride + i * line.plane_step] += line.gradients.as()[i * line.gradient_step];
    }
    return i;
  }

  template <class T>
  void add_line(const Line<T>& line, Planes& planes, const Arguments& arguments) const {
    if (!line.gradients.narrow()) return add_wide_line(line, planes, arguments);
    // Only a line within one plane can be longer than this.
    constexpr Index most = 256;
    float wide[most];
    for (Index first = 0; first < line.count; first += most) {
      const Index count = std::min(most, line.count - first);
      transpose_kernels(machine_.isa)
          .copy_matrix({line.gradients + first * line.gradient_step, 0, line.gradient_step}, {wide, 0, 1}, 1, count);
      add_wide_line<T>({wide, line.places + first * line.place_step, count, 1, line.place_step, line.plane_step},
                       planes, arguments);
    }
  }

  template <class T>
  void add_wide_line(const Line<T>& line, Planes& planes, const Arguments& arguments) const {
    for (Index i = 0; i < line.count; ++i) {
      if (pixel_stride_) i = add_plainly(line, i, planes.data, *pixel_stride_, planes.cleared);
      if (i == line.count) return;
      const Index place = line.places[i * line.place_step];
      if (place == -1) continue;
      if (place < 0 || place >= pooling_.input_pixels()) return pooling_.check_indices(arguments.inputs[2], indices_);
      clear_to(planes, place + 1);
      planes.data[offset_of_place(place) + i * line.plane_step] += line.gradients.as()[i * line.gradient_step];
    }
  }

  template <class T>
  void add_block(const Arguments& arguments, Index image, Range channels, int slot) const {
    const PoolAxes& axes = pooling_.axes;
    const AnyFloats result = AnyFloats(arguments.outputs[0], dtype_) + result_strides_.at(image, channels.begin, 0, 0);
    Planes planes{result.narrow() ? sums_.in(arguments, slot) : result.as(), channels.size()};
    const Index gradient_step = gradient_strides_.pixel[2];
    const Index place_step = index_strides_.pixel[2];
    for (Index depth = 0; depth < axes[0].output; ++depth) {
      for (Index height = 0; height < axes[1].output; ++height) {
        const AnyFloats gradients =
            AnyFloats(arguments.inputs[0], dtype_) + gradient_strides_.at(image, channels.begin, depth, height);
        const T* places = arguments.input<const T>(2) + index_strides_.at(image, channels.begin, depth, height);
        if (planes.count == 1) {
          add_line<T>({gradients, places, axes[2].output, gradient_step, place_step, 0}, planes, arguments);
          continue;
        }
        for (Index width = 0; width < axes[2].output; ++width) {
          add_line<T>({gradients + width * gradient_step, places + width * place_step, planes.count,
                       gradient_strides_.channel, index_strides_.channel, strides_.channel},
                      planes, arguments);
        }
      }
    }
    clear_to(planes, pooling_.input_pixels());
    if (!result.narrow()) return;
    StagedBox box;
    Index step = pooling_.input_pixels() * block_channels_;
    for (int i = 0; i < 3; ++i) box.add_axis(axes[i].input, result_strides_.pixel[i], step /= axes[i].input);
    box.add_axis(planes.count, result_strides_.channel, 1);
    box.copy_out(planes.data, result, transpose_kernels(machine_.isa));
  }

  const Machine& machine_;
  Pooling pooling_;
  TensorSpec indices_;
  ImageStrides gradient_strides_;
  ImageStrides index_strides_;
  ImageStrides result_strides_;
  /// Of the planes that are added to.
  ImageStrides strides_;
  DType dtype_;
  /// Between their pixels, if they are evenly spaced.
  std::optional<Index> pixel_stride_;
  Index channels_;
  Index block_channels_;
  Index blocks_;
  TileTasks tasks_;
  ScratchLayout scratch_;
  ScratchLayout::Piece<float> sums_;
};

}  // namespace

std::unique_ptr<Plan> make_unpool_plan(const Pooling& pooling, const Problem& problem, const Machine& machine) {
  return std::make_unique<UnpoolPlan>(pooling, problem, machine);
}

Planned plan_unpool(const Problem& problem, const Machine& machine) {
  if (!computes_in_f32(problem)) return f64_has_no_kernel;
  const TensorSpec& indices = problem.inputs[2];
  if (!indices.defined() || indices.dtype == DType::u8) return "there are no indices of places";
  return std::make_unique<UnpoolPlan>(pooling_of_op(problem.op, problem.outputs[0].shape), problem, machine);
}

}  // namespace ranvier::detail::cpu
