// Resize and Upsample. The usual forms are `resample`. The others go an axis at a time, by tables of places and
// weights.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/ops/math.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/ops/resample.hpp>

#include "base/element.hpp"
#include "base/shape.hpp"
#include "io/onnx/rules/elements.hpp"
#include "io/onnx/rules/families.hpp"
#include "io/onnx/rules/interpolation.hpp"

namespace ranvier::detail::onnx {
namespace {

enum class Places { half_pixel, symmetric, pytorch, align_corners, asymmetric, tf_half_pixel, crop };
enum class Rounding { prefer_floor, prefer_ceil, floor, ceil };

/// Tables have an entry for each output along an axis, so this keeps a wrong size from exhausting memory.
constexpr double longest_resized_axis = 0x1p31;

struct ResizedAxis {
  Index input = 1;
  /// `open_dim` if it follows from an open input by a scale that is not whole.
  Index output = 1;
  /// 0 if it is output / input.
  double scale = 0;
  /// The part of the input that is cropped.
  double begin = 0;
  double end = 1;

  bool is_kept() const { return input == output && (scale == 0 || scale == 1) && begin == 0 && end == 1; }
  bool is_open() const { return is_token(input) || is_token(output); }
  bool has_whole_scale() const { return scale >= 1 && scale == std::floor(scale); }
  double ratio() const { return scale != 0 ? scale : static_cast<double>(output) / static_cast<double>(input); }
};

class Resizing {
 public:
  explicit Resizing(Context& node) : node_(node), x_(node.input(0)), axes_(static_cast<std::size_t>(x_.rank())) {
    const int mode = node.choice("mode", {"nearest", "linear", "cubic", "bilinear"});
    filter_ = mode == 3 ? Filter::linear : static_cast<Filter>(mode);
    if (!is_old()) {
      places_ =
          static_cast<Places>(node.choice("coordinate_transformation_mode",
                                          {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                           "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
      rounding_ = static_cast<Rounding>(
          node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
    }
    node.promise(0, x_.dtype(), x_.rank());
    read_geometry();
    node.promise(0, x_.dtype(), output_shape());
  }

  Tensor result() const {
    if (std::ranges::all_of(axes_, &ResizedAxis::is_kept)) return x_;
    if (const Tensor y = by_resample(); y.defined()) return y;
    const bool blends = filter_ != Filter::nearest;
    Tensor y = blends ? as_type(x_, working_type(x_.dtype())) : x_;
    // Inner axes cost the most for each element, so they go while the tensor is small.
    const bool grows = std::ranges::any_of(axes_, [](const ResizedAxis& a) { return a.is_open() || a.ratio() > 1; });
    for (int n = 0; n < x_.rank(); ++n) {
      const int i = grows ? x_.rank() - 1 - n : n;
      if (axis(i).is_kept()) continue;
      node_.known({axis(i).input, axis(i).output});
      y = blends ? blended(y, i) : index_select(y, nearest_inputs(axis(i)), {i});
    }
    for (int i = 0; places_ == Places::crop && i < x_.rank(); ++i) {
      if (!axis(i).is_kept()) y = extrapolated(y, i);
    }
    return as_type(blends && !is_floating(x_.dtype()) ? round(y) : y, x_.dtype());
  }

 private:
  bool is_old() const { return node_.op() == "Upsample" || node_.opset() < 11; }
  const ResizedAxis& axis(int i) const { return axes_[static_cast<std::size_t>(i)]; }
  Dims output_shape() const {
    Dims shape;
    for (const ResizedAxis& along : axes_) shape.push_back(along.output);
    return shape;
  }

  void read_geometry() {
    Dims listed = dims_of(node_.integers("axes"));
    checked_axes(listed, x_.rank());
    const bool all = listed.empty();
    for (int i = 0; i < x_.rank(); ++i) {
      axes_[static_cast<std::size_t>(i)] = {x_.size(i), x_.size(i)};
      if (all) listed.push_back(i);
    }
    const std::vector<Index> sizes = node_.sizes(3);
    std::vector<double> scales;
    if (sizes.empty()) scales = node_.has("scales") ? node_.reals("scales") : node_.reals(is_old() ? 1 : 2);
    const std::vector<double> region = places_ == Places::crop ? node_.reals(1) : std::vector<double>();
    const auto count = static_cast<std::size_t>(listed.size());
    require(sizes.size() + scales.size() == count, "it needs {} scales or sizes, but has {}", count,
            sizes.size() + scales.size());
    require(places_ != Places::crop || region.size() == 2 * count, "roi has {} elements, but must have {}",
            region.size(), 2 * count);

    std::vector<ResizedAxis*> given;
    for (std::size_t i = 0; i < count; ++i) {
      given.push_back(&axes_[static_cast<std::size_t>(checked_axis(listed.begin()[i], x_.rank()))]);
      ResizedAxis& along = *given.back();
      if (!region.empty()) along = {along.input, along.output, 0, region[i], region[count + i]};
      require(std::isfinite(along.begin - along.end), "roi must be finite");
      if (sizes.empty()) {
        set_scale(along, scales[i]);
      } else {
        along.output = sizes[i];
      }
    }
    const int policy = node_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (policy != 0 && !sizes.empty()) keep_aspect_ratio(given, policy == 2);
    for (const ResizedAxis& along : axes_) {
      require(along.is_kept() || along.is_open() ||
                  (along.input > 0 && along.output >= 0 && static_cast<double>(along.output) <= longest_resized_axis),
              "it cannot resize an axis from {} to {}", along.input, along.output);
    }
  }

  static void set_scale(ResizedAxis& along, double scale) {
    require(scale > 0 && scale <= longest_resized_axis, "a scale is {}, but must be positive and at most 2^31", scale);
    along.scale = scale;
    if (along.has_whole_scale()) {
      along.output = Size(along.input) * static_cast<Index>(scale);
    } else if (is_token(along.input)) {
      along.output = open_dim;
    } else {
      // In f32, as ONNX infers shapes: 0.7 of 10 is 7.
      along.output = static_cast<Index>(std::min(static_cast<float>(along.input) * static_cast<float>(scale), 0x1p62F));
    }
  }

  void keep_aspect_ratio(const std::vector<ResizedAxis*>& given, bool covers) const {
    std::vector<double> ratios;
    for (const ResizedAxis* along : given) {
      node_.known({along->input, along->output});
      require(along->input > 0 && along->output > 0, "it cannot resize an axis from {} to {}", along->input,
              along->output);
      ratios.push_back(along->ratio());
    }
    const double scale = covers ? std::ranges::max(ratios) : std::ranges::min(ratios);
    for (ResizedAxis* along : given) {
      along->scale = scale;
      along->output = std::llround(std::min(scale * static_cast<double>(along->input), 0x1p62));
    }
  }

  /// The length between whose ends corners are aligned. ONNX's tests, which are of opset 19, leave a scaled one
  /// unrounded. Exporters of earlier models, and the runtimes that they were checked with, do not.
  double aligned_length(const ResizedAxis& along) const {
    if (along.scale == 0 || node_.opset() < 19) return static_cast<double>(along.output);
    return along.scale * static_cast<double>(along.input);
  }

  /// Where an output lies among the inputs.
  template <class Real>
  Real place_of(Index output, const ResizedAxis& along) const {
    constexpr Real half = 0.5;
    const auto i = static_cast<Real>(output);
    const auto scale = static_cast<Real>(along.ratio());
    const auto inputs = static_cast<Real>(along.input);
    const auto steps = static_cast<Real>(aligned_length(along) - 1);
    const auto begin = static_cast<Real>(along.begin);
    const auto span = static_cast<Real>(along.end) - begin;
    switch (places_) {
      case Places::symmetric:
        return inputs / 2 * (1 - static_cast<Real>(along.output) / (scale * inputs)) + (i + half) / scale - half;
      case Places::pytorch: return along.output > 1 ? (i + half) / scale - half : 0;
      case Places::align_corners: return steps > 0 ? i * (inputs - 1) / steps : 0;
      case Places::asymmetric: return i / scale;
      case Places::tf_half_pixel: return (i + half) / scale;
      case Places::crop:
        return begin * (inputs - 1) + (steps > 0 ? i * span * (inputs - 1) / steps : span * (inputs - 1) / 2);
      case Places::half_pixel: break;
    }
    return (i + half) / scale - half;
  }

  /// Places are f32, as in ONNX Runtime, since their last bit may decide which input is taken.
  Tensor nearest_inputs(const ResizedAxis& along) const {
    const Rounding rounding = is_old() && along.ratio() < 1 ? Rounding::ceil : rounding_;
    const double shift = rounding == Rounding::prefer_ceil ? 0.5 : rounding == Rounding::prefer_floor ? -0.5 : 0;
    const bool down = rounding == Rounding::floor || rounding == Rounding::prefer_ceil;
    const Tensor table = empty_table(along.output, DType::i64);
    auto* inputs = table.data<Index>();
    for (Index i = 0; i < along.output; ++i) {
      const double place =
          std::fmin(std::fmax(place_of<float>(i, along) + shift, 0), static_cast<double>(along.input - 1));
      inputs[i] = static_cast<Index>(down ? std::floor(place) : std::ceil(place));
    }
    return from_table(table, DType::i64);
  }

  bool has_half_pixels() const {
    return places_ == Places::half_pixel || places_ == Places::pytorch || places_ == Places::symmetric;
  }

  /// Whether `resample`, given the output's size, takes the same inputs as `nearest`.
  bool repeats_inputs(const ResizedAxis& along) const {
    if (along.has_whole_scale()) {
      if (rounding_ == Rounding::floor && (places_ == Places::asymmetric || places_ == Places::tf_half_pixel))
        return true;
      if (rounding_ < Rounding::floor && has_half_pixels()) return true;
    }
    node_.known({along.input, along.output});
    const HostScope on_the_host;
    Index output = 0;
    return std::ranges::all_of(Elements<Index>(nearest_inputs(along)),
                               [&](Index input) { return input == output++ * along.input / along.output; });
  }

  /// Whether `resample`, given the scale or else the size, has the same places and weights.
  bool blends_alike(const ResizedAxis& along) const {
    if (filter_ == Filter::cubic && (node_.real("cubic_coeff_a", -0.75) != -0.75 || node_.flag("exclude_outside"))) {
      return false;
    }
    if (!has_half_pixels() && places_ != Places::align_corners && places_ != Places::asymmetric) return false;
    if (along.has_whole_scale()) return true;
    if (along.scale == 0 && places_ != Places::pytorch && !node_.flag("antialias")) return true;
    node_.known({along.input, along.output});
    if ((node_.flag("antialias") && along.ratio() < 1) || (places_ == Places::pytorch && along.output == 1))
      return false;
    if (along.scale == 0) return true;
    const double exact = along.scale * static_cast<double>(along.input);
    const bool unrounded = places_ == Places::symmetric || places_ == Places::asymmetric ||
                           (places_ == Places::align_corners && node_.opset() >= 19);
    return (unrounded ? exact : std::floor(exact)) == static_cast<double>(along.output);
  }

  /// Absent if `resample` cannot do it.
  Tensor by_resample() const {
    const int rank = x_.rank();
    if (!is_f32_or_narrower(x_.dtype()) || rank < 3 || rank > 5 || !axis(0).is_kept()) return {};
    const int channels = axis(1).is_kept() ? 1 : rank - 1;
    if (!axis(channels).is_kept()) return {};
    const bool nearest = filter_ == Filter::nearest;
    const bool lengthens = !nearest && places_ == Places::asymmetric;
    const bool by_scale = !lengthens && std::ranges::all_of(axes_, [&](const ResizedAxis& along) {
      return along.is_kept() || (nearest ? along.has_whole_scale() : along.scale != 0);
    });
    Resample options{.align_corners = !nearest && places_ == Places::align_corners};
    if (!nearest) options.mode = filter_ == Filter::linear ? Interpolation::linear : Interpolation::cubic;
    Dims shape{x_.size(0), x_.size(channels)};
    for (int i = 1; i < rank; ++i) {
      const ResizedAxis& along = axis(i);
      if (i == channels) continue;
      if (along.output == 0 || !(along.is_kept() || (nearest ? repeats_inputs(along) : blends_alike(along)))) return {};
      shape.push_back(along.output);
      if (by_scale) {
        options.scale.push_back(along.is_kept() ? 1 : along.scale);
      } else {
        options.size.push_back(along.output);
      }
    }
    const Tensor x = with_axis_moved(x_, channels, 1);
    const Tensor y = lengthens ? resampled_from_corner(x, options) : resample(x, options);
    return with_axis_moved(has_token(options.size) ? restated(y, shape) : y, 1, channels);
  }

  /// Output i lies at i·inputs / outputs, which is where aligned corners put it if there is one more of each.
  static Tensor resampled_from_corner(const Tensor& x, Resample options) {
    for (Index& size : options.size) size = Size(size) + 1;
    options.align_corners = true;
    Tensor y = resample(pad(x, {.padding_end = Dims::filled(x.rank() - 2, 1), .mode = PadMode::replicate}), options);
    for (int i = 2; i < x.rank(); ++i) y = y.slice(i, 0, -1);
    return y;
  }

  /// A sum with a term for each tap, which takes one input for every output.
  Tensor blended(const Tensor& x, int i) const {
    const ResizedAxis& along = axis(i);
    const double squeeze = node_.flag("antialias") && along.output > 0 ? std::min(along.ratio(), 1.0) : 1;
    // Each tap is a few nodes.
    if (squeeze < 0x1p-10) fail(ErrorCode::unsupported, "with antialias, an axis may shrink at most 1024 times");
    const auto reach = static_cast<Index>(std::ceil(radius_of(filter_) / squeeze));
    const double a = node_.real("cubic_coeff_a", -0.75);
    const bool excludes = node_.flag("exclude_outside");
    const Dims shape{2 * reach, along.output};
    const Tensor input_table = empty_table(shape, DType::i64);
    const Tensor weight_table = empty_table(shape, DType::f64);
    auto* inputs = input_table.data<Index>();
    auto* weights = weight_table.data<double>();
    for (Index output = 0; output < along.output; ++output) {
      // Only a crop goes further, and those outputs are replaced.
      const double place = std::clamp(place_of<double>(output, along), -1.0, static_cast<double>(along.input));
      const Index first = static_cast<Index>(std::floor(place)) + 1 - reach;
      double total = 0;
      for (Index tap = 0, at = output; tap < shape[0]; ++tap, at += along.output) {
        inputs[at] = std::clamp<Index>(first + tap, 0, along.input - 1);
        const double weight = weight_at((static_cast<double>(first + tap) - place) * squeeze, filter_, a);
        total += weights[at] = excludes && inputs[at] != first + tap ? 0 : weight;
      }
      for (Index tap = 0; tap < shape[0]; ++tap) weights[tap * along.output + output] /= total;
    }
    const Tensor taken = from_table(input_table, DType::i64);
    const Tensor factors = from_table(weight_table, x.dtype());
    Tensor sum;
    for (Index tap = 0; tap < shape[0]; ++tap) {
      const Tensor term = index_select(x, taken.select(0, tap), {i}) * laid_along(factors.select(0, tap), i, x.rank());
      sum = tap == 0 ? term : term + sum;
    }
    return sum;
  }

  Tensor extrapolated(const Tensor& y, int i) const {
    const ResizedAxis& along = axis(i);
    const Tensor inside = empty_table(along.output, DType::boolean);
    bool* flags = inside.data<bool>();
    for (Index output = 0; output < along.output; ++output) {
      const auto place = place_of<float>(output, along);
      flags[output] = place >= 0 && place <= static_cast<float>(along.input - 1);
    }
    return where(laid_along(from_table(inside, DType::boolean), i, y.rank()), y,
                 scalar(node_.real("extrapolation_value", 0), y.dtype()));
  }

  Context& node_;
  Tensor x_;
  std::vector<ResizedAxis> axes_;
  Filter filter_;
  Places places_ = Places::asymmetric;
  Rounding rounding_ = Rounding::floor;
};

Results resize(Context& node) { return {Resizing(node).result()}; }

}  // namespace

std::span<const Rule> resize_rules() {
  static constexpr Rule rules[] = {{"Resize", resize}, {"Upsample", resize}};
  return rules;
}

}  // namespace ranvier::detail::onnx
