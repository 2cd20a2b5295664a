#include "run/image.hpp"

#include <limits>
#include <memory>
#include <ranvier/ops/elementwise.hpp>
#include <ranvier/ops/math.hpp>
#include <ranvier/ops/movement.hpp>
#include <ranvier/ops/pool.hpp>
#include <ranvier/ops/resample.hpp>

#include "base/element.hpp"
#include "base/format.hpp"

// stb reads its other formats without noticing that a file is cut short.
#define STBI_ONLY_PNG
#define STBI_ONLY_JPEG
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_FAILURE_USERMSG
#define STB_IMAGE_STATIC
#define STB_IMAGE_IMPLEMENTATION
#include <stb/stb_image.h>

namespace ranvier::tools {
namespace {

using detail::Index;
using detail::require;

/// f32[1,C,H,W], from 0 to 255.
Tensor decode(detail::InputFile& file, Index channels) {
  require(file.size() <= std::numeric_limits<int>::max(), "it is not a .npy or .npz file, and too large for an image");
  std::vector<stbi_uc> bytes(file.size());
  file.read(bytes.data(), bytes.size());
  int width = 0;
  int height = 0;
  int stored_channels = 0;
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load_from_memory(bytes.data(), static_cast<int>(bytes.size()), &width, &height, &stored_channels,
                            static_cast<int>(channels)),
      stbi_image_free);
  if (!pixels) {
    const char* reason = stbi_failure_reason();
    detail::fail(ErrorCode::invalid_data, "it is not a .npy or .npz file, nor a sound PNG or JPEG ({})",
                 reason != nullptr ? reason : "");
  }
  return cast(Tensor::borrow(pixels.get(), {1, height, width, channels}).permute({0, 3, 1, 2}), DType::f32);
}

Tensor resized(const Tensor& image, Index height, Index width) {
  if (height == open_dim) height = image.size(2);
  if (width == open_dim) width = image.size(3);
  if (height == image.size(2) && width == image.size(3)) return image;
  // From here on, interpolation would skip some pixels altogether.
  if (image.size(2) >= 2 * height && image.size(3) >= 2 * width) return adaptive_avg_pool(image, {{height, width}});
  return resample(image, {.size = {height, width}, .mode = Interpolation::linear});
}

Tensor per_channel(const std::vector<double>& values, double otherwise, Index channels, std::string_view option) {
  if (values.empty()) return Tensor::full({}, otherwise);
  require(values.size() == 1 || std::ssize(values) == channels, "{} has {} numbers, but the input has {} channels",
          option, values.size(), channels);
  return cast(Tensor::from_values(values, {std::ssize(values), 1, 1}), DType::f32);
}

Tensor scaled(const Tensor& image, DType dtype, const PixelScaling& scaling) {
  if (!detail::is_floating(dtype)) {
    require(scaling.mean.empty() && scaling.deviation.empty(), "--mean and --std are for floats, but the input is {}",
            dtype);
    return cast(round(image), dtype);
  }
  const Index channels = image.size(1);
  const Tensor centred =
      subtract(divide(image, Tensor::full({}, 255)), per_channel(scaling.mean, 0, channels, "--mean"));
  return cast(divide(centred, per_channel(scaling.deviation, 1, channels, "--std")), dtype);
}

}  // namespace

Tensor read_image(detail::InputFile& file, DType dtype, const Dims& shape, const PixelScaling& scaling) {
  const int rank = shape.size();
  const auto misfit = [&] {
    detail::fail(ErrorCode::invalid_argument,
                 "it is not a .npy or .npz file, and an image cannot be {}{}: it has 3 or 4 axes, 1, 3 or 4 channels, "
                 "and values up to 255",
                 dtype, shape);
  };
  if ((rank != 3 && rank != 4) || dtype == DType::boolean || dtype == DType::i8) misfit();
  const bool channels_last = !is_channel_count(shape[rank - 3]) && is_channel_count(shape.back());
  Index channels = shape[channels_last ? rank - 1 : rank - 3];
  if (channels == open_dim) channels = 3;
  if (!is_channel_count(channels)) misfit();

  const int rows = channels_last ? rank - 3 : rank - 2;
  Tensor image = scaled(resized(decode(file, channels), shape[rows], shape[rows + 1]), dtype, scaling);
  if (channels_last) image = image.permute({0, 2, 3, 1});
  Dims batch = image.shape();
  if (rank == 4 && shape[0] != open_dim) batch[0] = shape[0];
  return (rank == 4 ? image.broadcast_to(batch) : image.select(0, 0)).to(Layout::contiguous);
}

}  // namespace ranvier::tools
