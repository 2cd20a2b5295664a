// Fourier transforms and their windows. A short transform is a matrix product, which kernels do faster than a loop does
// an FFT.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/indexing.hpp>
#include <ranvier/ops/matmul.hpp>

#include "base/shape.hpp"
#include "io/onnx/rules/elements.hpp"
#include "io/onnx/rules/families.hpp"

namespace ranvier::detail::onnx {
namespace {

/// Its matrix is 4 MB for a real signal and one side of the spectrum.
constexpr Index longest_matrix_transform = 1024;
/// Of transforms, windows and filter banks, so that a wrong number cannot exhaust memory.
constexpr Index longest_signal = Index{1} << 24;

Index checked_length(std::string_view name, Index length) {
  require(length > 0 && length <= longest_signal, "{} is {}, but must be from 1 to 2^24", name, length);
  return length;
}

/// std::complex would call the C library for each product.
struct Complex {
  double real = 0;
  double imaginary = 0;

  /// e^(2πi · numerator / denominator). A half turn is exactly real, as a real signal's last bin must be.
  static Complex turn(Index numerator, Index denominator) {
    const double angle =
        2 * std::numbers::pi * static_cast<double>(numerator % denominator) / static_cast<double>(denominator);
    return {std::cos(angle), 2 * numerator % denominator == 0 ? 0 : std::sin(angle)};
  }
  Complex conjugate() const { return {real, -imaginary}; }
  Complex operator+(Complex z) const { return {real + z.real, imaginary + z.imaginary}; }
  Complex operator-(Complex z) const { return {real - z.real, imaginary - z.imaginary}; }
  Complex operator*(Complex z) const {
    return {real * z.real - imaginary * z.imaginary, real * z.imaginary + imaginary * z.real};
  }
};

/// The transform of any length. Unless that is a power of two, it is Bluestein's convolution with a chirp.
class FastTransform {
 public:
  FastTransform(Index length, int sign)
      : size_(static_cast<std::size_t>(length)),
        padded_(std::has_single_bit(size_) ? size_ : std::bit_ceil(2 * size_)) {
    for (Index k = 0, count = static_cast<Index>(padded_); k < count / 2; ++k)
      roots_.push_back(Complex::turn(sign * k, count));
    if (padded_ == size_) return;
    for (Index k = 0; k < length; ++k) chirp_.push_back(Complex::turn(sign * k * k, 2 * length));
    filter_.resize(padded_);
    for (std::size_t k = 0; k < size_; ++k) {
      filter_[k] = filter_[(padded_ - k) % padded_] = chirp_[k].conjugate() * Complex{1 / static_cast<double>(padded_)};
    }
    butterflies(filter_);
  }

  /// Values that are missing are zeros.
  void operator()(std::vector<Complex>& values) const {
    values.resize(padded_);
    if (chirp_.empty()) return butterflies(values);
    for (std::size_t k = 0; k < size_; ++k) values[k] = values[k] * chirp_[k];
    butterflies(values);
    // Between two conjugations, a transform is its own inverse.
    for (std::size_t k = 0; k < padded_; ++k) values[k] = (values[k] * filter_[k]).conjugate();
    butterflies(values);
    for (std::size_t k = 0; k < size_; ++k) values[k] = values[k].conjugate() * chirp_[k];
  }

 private:
  void butterflies(std::vector<Complex>& values) const {
    for (std::size_t i = 1, reversed = 0; i < padded_; ++i) {
      std::size_t bit = padded_ / 2;
      for (; (reversed & bit) != 0; bit /= 2) reversed ^= bit;
      reversed |= bit;
      if (i < reversed) std::swap(values[i], values[reversed]);
    }
    for (std::size_t half = 1, step = padded_ / 2; half < padded_; half *= 2, step /= 2) {
      for (std::size_t first = 0; first < padded_; first += 2 * half) {
        for (std::size_t k = 0; k < half; ++k) {
          const Complex even = values[first + k];
          const Complex odd = values[first + half + k] * roots_[k * step];
          values[first + k] = even + odd;
          values[first + half + k] = even - odd;
        }
      }
    }
  }

  std::size_t size_;
  std::size_t padded_;
  std::vector<Complex> roots_;
  std::vector<Complex> chirp_;
  std::vector<Complex> filter_;
};

/// From [...,terms,1 or 2] to [...,bins,2], without a factor. Terms up to `length` that are missing are zeros.
struct Transform {
  Index length;
  Index bins;
  int sign = -1;

  Tensor operator()(Context& node, const Tensor& signal) const {
    const Index terms = std::min(node.known(signal.size(-2)), length);
    const Index parts = node.known(signal.size(-1));
    require(parts == 1 || parts == 2, "the last axis of {} must have size 1 or 2", with_open_dims(signal.shape()));
    const Dims lines = part_of(signal.shape(), 0, signal.rank() - 2);
    const Tensor rows = signal.slice(-2, 0, terms).reshape({product_of(lines), terms * parts});
    const bool is_short = length <= longest_matrix_transform && signal.dtype() != DType::f64;
    if (!is_short) node.need_data();
    const Tensor spectra = is_short ? matmul(rows, matrix(terms, parts)) : as_type(by_fft(rows, parts), signal.dtype());
    return spectra.reshape(joined(lines, {bins, 2}));
  }

  Tensor matrix(Index terms, Index parts) const {
    std::vector<Complex> roots;
    for (Index k = 0; k < length; ++k) roots.push_back(Complex::turn(sign * k, length));
    const Tensor result = empty_table({terms * parts, 2 * bins}, DType::f32);
    auto* next = result.data<float>();
    for (Index row = 0; row < terms * parts; ++row) {
      const Complex unit = row % parts == 0 ? Complex{1, 0} : Complex{0, 1};
      for (Index bin = 0, k = 0, step = row / parts; bin < bins; ++bin, k += k + step < length ? step : step - length) {
        const Complex z = unit * roots[static_cast<std::size_t>(k)];
        *next++ = static_cast<float>(z.real);
        *next++ = static_cast<float>(z.imaginary);
      }
    }
    return from_table(result, DType::f32);
  }

  Tensor by_fft(const Tensor& rows, Index parts) const {
    const Elements<double> input(rows);
    const Tensor result = Tensor::empty({rows.size(0), 2 * bins}, DType::f64);
    if (rows.size(0) == 0) return result;
    const FastTransform transform(length, sign);
    auto* next = result.data<double>();
    std::vector<Complex> values;
    for (Index row = 0, i = 0, width = rows.size(1); row < rows.size(0); ++row) {
      values.clear();
      for (; i < (row + 1) * width; i += parts) values.push_back({input[i], parts == 2 ? input[i + 1] : 0});
      transform(values);
      if (parts == 1) values[0].imaginary = 0;
      if (parts == 1 && length % 2 == 0) values[static_cast<std::size_t>(length / 2)].imaginary = 0;
      for (const Complex z : std::span(values.data(), values.data() + bins)) {
        *next++ = z.real;
        *next++ = z.imaginary;
      }
    }
    return result;
  }
};

Results dft(Context& node) {
  const Tensor x = node.input(0);
  node.promise(0, x.dtype(), x.rank());
  const int axis =
      checked_axis(node.has(2) ? node.integer(2) : node.integer("axis", node.opset() < 20 ? 1 : -2), x.rank());
  require(axis < x.rank() - 1, "axis is the last, which holds the real and imaginary parts");
  const bool inverse = node.flag("inverse");
  const bool onesided = node.flag("onesided");
  const Index given = node.known(x.size(axis));
  const Index length = checked_length("dft_length", node.has(1)           ? node.integer(1)
                                                    : inverse && onesided ? 2 * (given - 1)
                                                                          : given);
  Tensor signal = with_axis_moved(x, axis, x.rank() - 2);
  if (inverse) {
    // One side of a real signal's spectrum stands for both, except at 0 and at half the length.
    std::vector<double> factors;
    for (Index k = 0; k < std::min(given, onesided ? length / 2 + 1 : length); ++k) {
      factors.push_back((onesided && k != 0 && 2 * k != length ? 2 : 1) / static_cast<double>(length));
    }
    signal = signal.slice(-2, 0, std::ssize(factors)) * as_type(vector_of(factors), x.dtype()).unsqueeze(1);
  }
  const Tensor y = Transform{length, onesided && !inverse ? length / 2 + 1 : length, inverse ? 1 : -1}(node, signal);
  return {with_axis_moved(onesided && inverse ? y.slice(-1, 0, 1) : y, x.rank() - 2, axis)};
}

Results stft(Context& node) {
  const Tensor x = node.input(0).rank() == 2 ? node.input(0).unsqueeze(2) : node.input(0);
  require(x.rank() == 3, "signal {} must be [batch,length,1 or 2]", with_open_dims(x.shape()));
  node.promise(0, x.dtype(), {x.size(0), open_dim, open_dim, 2});
  const Index step = checked_length("frame_step", node.integer(1));
  const Tensor window = node.optional_input(2);
  const Index length = checked_length(
      "frame_length", node.has(3) ? node.integer(3) : node.known(window.defined() ? window.size(0) : x.size(1)));
  const Index count = maximum((Size(x.size(1)) - length) / step + 1, Size(0));
  const Index bins = node.flag("onesided", true) ? length / 2 + 1 : length;
  node.promise(0, x.dtype(), {x.size(0), count, bins, 2});
  const Tensor places = (iota(count) * size_tensor(step)).unsqueeze(1) + iota(length);
  Tensor frames =
      index_select(x, places.reshape({Size(count) * length}), {1}).reshape({x.size(0), count, length, x.size(2)});
  if (window.defined()) frames = frames * window.reshape({length, 1});
  return {Transform{length, bins}(node, frames)};
}

/// a₀ − a₁·cos θ + a₂·cos 2θ, over one turn.
Results cosine_window(Context& node, double a0, double a1, double a2) {
  const DType dtype = node.dtype("output_datatype", DType::f32);
  node.promise(0, dtype, 1);
  const Index size = checked_length("size", node.integer(0));
  const Index period = std::max<Index>(node.flag("periodic", true) ? size : size - 1, 1);
  const Tensor window = empty_table(size, DType::f64);
  auto* values = window.data<double>();
  for (Index i = 0; i < size; ++i) {
    values[i] = a0 - a1 * Complex::turn(i, period).real + a2 * Complex::turn(2 * i, period).real;
  }
  return {from_table(window, dtype)};
}

/// Triangles between whole bins. As ONNX defines it, the last ends a step short of the upper edge.
Results mel_weight_matrix(Context& node) {
  const DType dtype = node.dtype("output_datatype", DType::f32);
  node.promise(0, dtype, 2);
  const Index filters = checked_length("num_mel_bins", node.integer(0));
  const Index length = checked_length("dft_length", node.integer(1));
  const auto rate = static_cast<double>(checked_length("sample_rate", node.integer(2)));
  const double low = node.real(3);
  const double high = node.real(4);
  require(low >= 0 && low <= high && high <= rate / 2, "the edges {} and {} must ascend from 0 to half of the rate {}",
          low, high, rate);
  const auto edge = [&](Index i) {
    const double share = static_cast<double>(i) / static_cast<double>(filters + 2);
    const double hertz = (700 + low) * std::pow((700 + high) / (700 + low), share) - 700;
    return std::min(static_cast<Index>(static_cast<double>(length + 1) * hertz / rate), length / 2);
  };
  const Tensor matrix = empty_table({length / 2 + 1, filters}, DType::f64);
  auto* weights = matrix.data<double>();
  std::fill_n(weights, matrix.element_count(), 0);
  for (Index filter = 0; filter < filters; ++filter) {
    const Index peak = edge(filter + 1);
    weights[peak * filters + filter] = 1;
    for (const Index foot : {edge(filter), edge(filter + 2)}) {
      for (Index bin = std::min(foot, peak) + 1; bin < std::max(foot, peak); ++bin) {
        weights[bin * filters + filter] = static_cast<double>(bin - foot) / static_cast<double>(peak - foot);
      }
    }
  }
  return {from_table(matrix, dtype)};
}

}  // namespace

std::span<const Rule> signal_rules() {
  static constexpr Rule rules[] = {
      {"BlackmanWindow", [](Context& node) { return cosine_window(node, 0.42, 0.5, 0.08); }},
      {"DFT", dft},
      {"HammingWindow", [](Context& node) { return cosine_window(node, 25.0 / 46, 21.0 / 46, 0); }},
      {"HannWindow", [](Context& node) { return cosine_window(node, 0.5, 0.5, 0); }},
      {"MelWeightMatrix", mel_weight_matrix},
      {"STFT", stft},
  };
  return rules;
}

}  // namespace ranvier::detail::onnx
