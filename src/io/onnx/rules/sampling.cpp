// Sampling of images at places that a tensor gives. A loop lists the pixels and weights of each result, once for all
// channels, and `embedding_bag` sums them from the image as a table with a row for each pixel.
#include <algorithm>
#include <array>
#include <cmath>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/ops/math.hpp>
#include <ranvier/ops/matmul.hpp>

#include "base/element.hpp"
#include "base/shape.hpp"
#include "io/onnx/rules/elements.hpp"
#include "io/onnx/rules/families.hpp"
#include "io/onnx/rules/interpolation.hpp"
#include "io/onnx/rules/windows.hpp"

namespace ranvier::detail::onnx {
namespace {

struct Tap {
  Index pixel;
  double weight;
};
using Taps = std::vector<Tap>;

class Bags {
 public:
  /// For results from an input [n,C,...], where `shape` is theirs without C. Each is the sum of its terms, or the
  /// largest of them.
  Bags(const Tensor& input, const Dims& shape, bool largest = false)
      : dtype_(input.dtype()), shape_(shape), largest_(largest) {
    const DType dtype = largest ? DType::f64 : working_type(dtype_);
    const Tensor pixels = with_axis_moved(as_type(input, dtype), 1, input.rank() - 1).to(Layout::contiguous);
    table_ = pixels.view({element_count(part_of(pixels.shape(), 0, input.rank() - 1)), input.size(1)});
    rows_ = Tensor::empty({product_of(shape), input.size(1)}, dtype);
  }

  /// Begins the next result.
  void open() {
    if (pixels_.size() >= batch_taps) flush();
    starts_.push_back(std::ssize(pixels_));
  }
  /// Adds each combination of a tap from every axis, which have these `sizes`, within what `outer` leads to.
  void add(std::span<const Taps> axes, const Index* sizes, Tap outer) {
    if (axes.size() == 1) return add(axes[0], *sizes, outer);
    for (const Tap& tap : axes[0])
      add(axes.subspan(1), sizes + 1, {outer.pixel * *sizes + tap.pixel, outer.weight * tap.weight});
  }
  void add(const Taps& innermost, Index size, Tap outer) {
    for (const Tap& tap : innermost) {
      pixels_.push_back(outer.pixel * size + tap.pixel);
      weights_.push_back(outer.weight * tap.weight);
    }
  }

  /// [N,C,...]
  Tensor results() {
    flush();
    const Tensor y = as_type(is_floating(dtype_) ? rows_ : round(rows_), dtype_);
    return with_axis_moved(y.reshape(joined(shape_, rows_.size(1))), shape_.size(), 1);
  }

 private:
  /// Results are made in batches of about this many taps, whose lists stay in L2.
  static constexpr std::size_t batch_taps = 16384;

  void flush() {
    const Tensor rows = rows_.slice(0, done_, done_ + std::ssize(starts_));
    done_ += std::ssize(starts_);
    const auto borrowed = [](const auto& values) { return Tensor::borrow(values.data(), std::ssize(values)); };
    if (largest_) {
      find_maxima(rows.data<double>());
    } else {
      call(EmbeddingBag{BagMode::sum},
           {borrowed(pixels_), table_, borrowed(starts_), as_type(borrowed(weights_), rows.dtype())}, {rows});
    }
    starts_.clear();
    pixels_.clear();
    weights_.clear();
  }

  void find_maxima(double* row) {
    const Index channels = table_.size(1);
    const auto* values = table_.data<const double>();
    starts_.push_back(std::ssize(pixels_));
    for (std::size_t bag = 0, tap = 0; bag + 1 < starts_.size(); ++bag, row += channels) {
      std::fill_n(row, channels, 0);
      for (bool first = true; static_cast<Index>(tap) < starts_[bag + 1]; ++tap, first = false) {
        for (Index c = 0; c < channels; ++c) {
          const double term = weights_[tap] * values[pixels_[tap] * channels + c];
          if (first || term > row[c] || std::isnan(term)) row[c] = term;
        }
      }
    }
  }

  DType dtype_;
  Dims shape_;
  bool largest_;
  Tensor table_;
  Tensor rows_;
  Index done_ = 0;
  std::vector<Index> starts_;
  std::vector<Index> pixels_;
  std::vector<double> weights_;
};

enum class Outside { zeros, border, reflection };

/// How a place along an axis becomes taps, as in PyTorch.
struct Sampler {
  Filter filter;
  Outside outside;
  bool align_corners = false;

  /// Of a coordinate that runs from −1 to 1.
  double place_of(double coordinate, Index size) const {
    const auto length = static_cast<double>(size);
    return align_corners ? (coordinate + 1) / 2 * (length - 1) : ((coordinate + 1) * length - 1) / 2;
  }

  /// Brings a place onto the axis, unless there are zeros around it.
  double folded(double place, double last) const {
    if (outside == Outside::zeros) return place;
    const double rim = align_corners ? 0 : 0.5;
    if (outside == Outside::reflection && last > 0) {
      place = std::abs(std::remainder(place + rim, 2 * (last + 2 * rim))) - rim;
    }
    return place > 0 ? std::min(place, last) : 0;
  }

  void find_taps(double place, Index size, Taps& taps) const {
    taps.clear();
    const auto last = static_cast<double>(size - 1);
    if (filter != Filter::cubic) place = folded(place, last);
    if (filter == Filter::linear && place >= 0 && place < last) {
      const auto below = static_cast<Index>(place);
      const double fraction = place - static_cast<double>(below);
      taps.emplace_back() = {below, 1 - fraction};
      taps.emplace_back() = {below + 1, fraction};
      return;
    }
    const auto add = [&](double pixel, double weight) {
      if (pixel >= 0 && pixel <= last) taps.push_back({static_cast<Index>(pixel), weight});
    };
    if (filter == Filter::nearest) return add(std::nearbyint(place), 1);
    const double below = std::floor(place);
    for (int tap = 1 - radius_of(filter); tap <= radius_of(filter); ++tap) {
      const double pixel = below + tap;
      add(filter == Filter::cubic ? folded(pixel, last) : pixel, weight_at(pixel - place, filter));
    }
  }
};

Results grid_sample(Context& node) {
  const Tensor x = node.input(0);
  const Tensor grid = node.input(1);
  const Dims of_x = with_open_dims(x.shape());
  const Dims of_grid = with_open_dims(grid.shape());
  const int spatial = x.rank() - 2;
  require(
      spatial > 0 && grid.rank() == x.rank() && may_equal(of_grid[0], of_x[0]) && may_equal(of_grid.back(), spatial),
      "input {} and grid {} must be [N,C,...] and [N,...,r], with r spatial axes in each", of_x, of_grid);
  constexpr std::array filters{Filter::linear, Filter::linear, Filter::nearest, Filter::cubic, Filter::cubic};
  const Sampler sampler{filters.begin()[node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"})],
                        static_cast<Outside>(node.choice("padding_mode", {"zeros", "border", "reflection"})),
                        node.flag("align_corners")};
  node.promise(0, x.dtype(), joined(part_of(x.shape(), 0, 2), part_of(grid.shape(), 1, spatial + 1)));
  node.need_data();

  const Elements<double> coordinates(grid);
  const double* next = coordinates.begin();
  std::vector<Taps> taps(static_cast<std::size_t>(spatial));
  const Index points = element_count(part_of(of_grid, 1, spatial + 1));
  Bags bags(x, part_of(of_grid, 0, spatial + 1));
  for (Index sample = 0; sample < of_x[0]; ++sample) {
    for (Index point = 0; point < points; ++point) {
      // The innermost axis has the first coordinate.
      for (int i = spatial - 1; i >= 0; --i) {
        sampler.find_taps(sampler.place_of(*next++, of_x[2 + i]), of_x[2 + i], taps.begin()[i]);
      }
      bags.open();
      bags.add(taps, of_x.begin() + 2, {sample, 1});
    }
  }
  return {bags.results()};
}

Results affine_grid(Context& node) {
  const Tensor theta = node.input(0);
  require(theta.rank() == 3, "theta {} must be [N,2,3] or [N,3,4]", with_open_dims(theta.shape()));
  const Index spatial = node.known(theta.size(1));
  require(spatial == 2 || spatial == 3, "theta {} must be [N,2,3] or [N,3,4]", with_open_dims(theta.shape()));
  node.promise(0, theta.dtype(),
               joined(joined(theta.size(0), Dims::filled(static_cast<int>(spatial), open_dim)), spatial));
  const Dims image = dims_of(node.sizes(1));
  require(image.size() == spatial + 2, "size has {} elements, but theta needs {}", image.size(), spatial + 2);
  const Dims sizes = node.known(part_of(image, 2, image.size()));
  const bool aligned = node.flag("align_corners");
  const Tensor points = empty_table(joined(sizes, spatial + 1), DType::f64);
  auto* next = points.data<double>();
  for_each_index(sizes, [&](const Dims& index) {
    for (int i = sizes.size() - 1; i >= 0; --i) {
      const auto place = static_cast<double>(2 * index[i] + (aligned ? 0 : 1));
      *next++ = place / static_cast<double>(aligned ? std::max<Index>(sizes[i] - 1, 1) : sizes[i]) - 1;
    }
    *next++ = 1;
  });
  const Tensor rows = from_table(points, theta.dtype()).reshape({element_count(sizes), spatial + 1});
  return {matmul(rows, theta.transpose()).reshape(joined(joined(theta.size(0), sizes), spatial))};
}

/// One axis of RoiAlign.
struct RegionAxis {
  Index size;
  Index bins;
  Index samples_per_bin;
  float scale;
  bool half_pixel;
  /// Whether the terms are summed, so that those of one pixel can be joined.
  bool sums;

  /// The taps of each bin. Coordinates are f32, since their last bit may decide the number of samples.
  void find_taps(float from, float to, std::vector<Taps>& taps) const {
    const float start = from * scale - (half_pixel ? 0.5F : 0);
    const float extent = to * scale - (half_pixel ? 0.5F : 0) - start;
    const float width = (half_pixel ? extent : std::max(extent, 1.0F)) / static_cast<float>(bins);
    const float samples = samples_per_bin > 0 ? static_cast<float>(samples_per_bin) : std::ceil(width);
    // Terms that cannot be joined are listed for each pair of a row and a column.
    const float most = sums ? 0x1p20F : 0x1p12F;
    if (!(samples * static_cast<float>(bins) <= most) || !std::isfinite(extent)) {
      fail(ErrorCode::invalid_data, "a region from {} to {} is not finite, or needs over {} samples", from, to, most);
    }
    taps.resize(static_cast<std::size_t>(bins));
    float bin = 0;
    for (Taps& own : taps) {
      own.clear();
      for (int i = 0; static_cast<float>(i) < samples; ++i) {
        add_sample(start + bin * width + (static_cast<float>(i) + 0.5F) * width / samples, sums ? 1.0 / samples : 1,
                   own);
      }
      ++bin;
    }
  }

  void add_sample(double place, double share, Taps& taps) const {
    const auto last = static_cast<double>(size - 1);
    if (place < -1 || place > last + 1) {
      if (!sums && (taps.empty() || taps.back().weight != 0)) taps.push_back({0, 0});
      return;
    }
    place = std::clamp(place, 0.0, last);
    const auto below = static_cast<Index>(place);
    const double fraction = place - static_cast<double>(below);
    for (const Tap tap : {Tap{below, 1 - fraction}, Tap{std::min(below + 1, size - 1), fraction}}) {
      const auto recent = taps.end() - std::min<Index>(std::ssize(taps), sums ? 2 : 0);
      const auto same = std::find_if(recent, taps.end(), [&](const Tap& other) { return other.pixel == tap.pixel; });
      if (same == taps.end()) {
        taps.push_back({tap.pixel, tap.weight * share});
      } else {
        same->weight += tap.weight * share;
      }
    }
  }
};

Results roi_align(Context& node) {
  const Tensor x = node.input(0);
  const Tensor regions = node.input(1);
  const Dims bins{node.integer("output_height", 1), node.integer("output_width", 1)};
  require(x.rank() == 4 && regions.rank() == 2, "input {} and rois {} must be [N,C,H,W] and [regions,4]",
          with_open_dims(x.shape()), with_open_dims(regions.shape()));
  require(std::ranges::min(bins) > 0 && std::ranges::max(bins) <= 4096,
          "the output's height and width are {}, but must be from 1 to 4096", bins);
  const bool sums = node.choice("mode", {"avg", "max"}) == 0;
  const bool half_pixel = node.has("coordinate_transformation_mode")
                              ? node.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0
                              : node.opset() >= 16;
  node.promise(0, x.dtype(), joined({regions.size(0), x.size(1)}, bins));
  node.need_data();

  const Elements<float> corners(regions);
  const Elements<Index> samples(node.input(2));
  require(regions.shape() == Dims{samples.size(), 4}, "rois are {}, but {} batch_indices need [{},4]", regions.shape(),
          samples.size(), samples.size());
  require(x.size(2) > 0 && x.size(3) > 0, "input {} has no pixels", x.shape());
  const auto axis = [&](int i) {
    return RegionAxis{
        x.size(2 + i), bins[i], node.integer("sampling_ratio", 0), static_cast<float>(node.real("spatial_scale", 1)),
        half_pixel,    sums};
  };
  const RegionAxis down = axis(0);
  const RegionAxis across = axis(1);
  std::vector<Taps> rows;
  std::vector<Taps> columns;
  Bags bags(x, joined(samples.size(), bins), !sums);
  for (Index i = 0; i < samples.size(); ++i) {
    if (samples[i] < 0 || samples[i] >= x.size(0)) {
      fail(ErrorCode::invalid_data, "batch_indices[{}] is {}, but the batch has {}", i, samples[i], x.size(0));
    }
    across.find_taps(corners[4 * i], corners[4 * i + 2], columns);
    down.find_taps(corners[4 * i + 1], corners[4 * i + 3], rows);
    for (const Taps& row : rows) {
      for (const Taps& column : columns) {
        bags.open();
        for (const Tap& tap : row) bags.add(column, across.size, {samples[i] * down.size + tap.pixel, tap.weight});
      }
    }
  }
  return {bags.results()};
}

/// The samples of all taps are laid side by side as channels, so that the convolution has a kernel of one pixel.
Results deformable_conv(Context& node) {
  const Tensor x = node.input(0);
  const Tensor weight = node.input(1);
  const Tensor offset = node.input(2);
  const int rank = x.rank();
  require(rank >= 3 && weight.rank() == rank && offset.rank() == rank,
          "X, W and offset must have one rank, of 3 or more");
  node.promise(0, x.dtype(), joined({x.size(0), weight.size(0)}, part_of(offset.shape(), 2, rank)));
  node.need_data();

  const Windows windows(node, part_of(weight.shape(), 2, rank));
  const Dims image = part_of(x.shape(), 2, rank);
  const Index taps = element_count(windows.kernel);
  const Index groups = node.integer("offset_group", 1);
  require(groups > 0 && groups <= x.size(1) && x.size(1) % groups == 0,
          "offset_group is {}, but must divide {} channels", groups, x.size(1));
  Dims outputs;
  for (int i = 0; i < image.size(); ++i) {
    outputs.push_back((Size(image[i]) + windows.before[i] + windows.after[i] - windows.span(i)) / windows.stride[i] +
                      1);
  }
  const Dims of_mask = joined({x.size(0), groups * taps}, outputs);
  const Dims of_offset = joined({x.size(0), groups * taps * image.size()}, outputs);
  require(offset.shape() == of_offset && (!node.has(4) || node.input(4).shape() == of_mask),
          "offset must be {}, and a mask {}", of_offset, of_mask);

  // Each group of channels is an image of its own.
  const Index images = x.size(0) * groups;
  const Index pixels = element_count(outputs);
  const Elements<double> shifts(offset);
  const Elements<double> factors(node.has(4) ? node.input(4) : scalar(1, DType::f64).broadcast_to(of_mask));
  std::vector<Taps> axes(static_cast<std::size_t>(image.size()));
  Bags bags(x.reshape(joined({images, x.size(1) / groups}, image)), {images, taps, pixels});
  for (Index plane = 0; plane < images * taps; ++plane) {
    const Dims tap = unravel(plane % taps, windows.kernel);
    Index pixel = 0;
    for_each_index(outputs, [&](const Dims& output) {
      for (int i = 0; i < image.size(); ++i) {
        const Index whole = output[i] * windows.stride[i] + tap[i] * windows.dilation[i] - windows.before[i];
        const double shift = shifts[(plane * image.size() + i) * pixels + pixel];
        Sampler{Filter::linear, Outside::zeros}.find_taps(static_cast<double>(whole) + shift, image[i],
                                                          axes.begin()[i]);
      }
      bags.open();
      bags.add(axes, image.begin(), {plane / taps, factors[plane * pixels + pixel++]});
    });
  }
  const Tensor y = conv(bags.results().reshape({x.size(0), x.size(1) * taps, pixels}),
                        weight.reshape({weight.size(0), weight.size(1) * taps, 1}), node.optional_input(3),
                        {.groups = node.integer("group", 1)});
  return {y.reshape(joined({x.size(0), weight.size(0)}, outputs))};
}

}  // namespace

std::span<const Rule> sampling_rules() {
  static constexpr Rule rules[] = {{"AffineGrid", affine_grid},
                                   {"DeformConv", deformable_conv},
                                   {"GridSample", grid_sample},
                                   {"RoiAlign", roi_align},
                                   {"com.microsoft.GridSample", grid_sample}};
  return rules;
}

}  // namespace ranvier::detail::onnx
