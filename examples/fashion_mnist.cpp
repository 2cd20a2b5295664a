#include "fashion_mnist.hpp"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <stdexcept>

namespace fashion_mnist {

namespace {

namespace fs = std::filesystem;

constexpr std::size_t image_pixels = std::size_t{side} * side;
// Of the training set's pixels, which run from 0 to 255.
constexpr float pixel_mean = 0.2860F * 255;
constexpr float pixel_deviation = 0.3530F * 255;

[[noreturn]] void fail(const fs::path& path, const std::string& problem) {
  throw std::runtime_error(path.string() + " " + problem);
}

fs::path find_file(const fs::path& plain) {
  if (fs::exists(plain)) return plain;
  fs::path gzipped = plain.string() + ".gz";
  if (fs::exists(gzipped)) return gzipped;
  fail(plain, "is missing, with or without .gz. Install Debian's dataset-fashion-mnist, or give --data DIR.");
}

/// zlib passes a file that is not gzipped through as it is.
std::vector<std::uint8_t> read_file(const fs::path& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) fail(path, std::string("cannot be opened: ") + std::strerror(errno));
  constexpr int block = 1 << 20;
  std::vector<std::uint8_t> bytes;
  for (int count = block; count == block;) {
    const std::size_t size = bytes.size();
    bytes.resize(size + block);
    count = gzread(file.get(), bytes.data() + size, block);
    bytes.resize(size + static_cast<std::size_t>(std::max(count, 0)));
  }
  int status = Z_OK;
  gzerror(file.get(), &status);
  if (status == Z_ERRNO) fail(path, std::string("cannot be read: ") + std::strerror(errno));
  if (status == Z_BUF_ERROR) fail(path, "is truncated: its compressed data ends early");
  if (status != Z_OK) fail(path, "is corrupt: it cannot be decompressed");
  return bytes;
}

/// An IDX file is a magic number that ends in the rank, then the sizes, all big-endian and 32-bit, and then the bytes.
std::vector<std::uint8_t> read_idx(const fs::path& path, const std::vector<std::size_t>& item_shape) {
  std::vector<std::uint8_t> bytes = read_file(path);
  const auto word = [&](std::size_t position) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < 4; ++i) value = value << 8 | bytes[4 * position + i];
    return value;
  };
  const std::size_t rank = 1 + item_shape.size();
  const std::size_t header = 4 + 4 * rank;
  if (bytes.size() < header) fail(path, "is truncated: it ends inside its header");
  if (word(0) != 0x0800 + rank) fail(path, "is not an IDX file of bytes with rank " + std::to_string(rank));

  std::size_t expected = word(1);
  if (expected == 0) fail(path, "holds no items");
  for (std::size_t axis = 0; axis < item_shape.size(); ++axis) {
    if (word(2 + axis) != item_shape[axis]) fail(path, "does not hold images of 28x28");
    expected *= item_shape[axis];
  }
  bytes.erase(bytes.begin(), bytes.begin() + static_cast<std::ptrdiff_t>(header));
  if (bytes.size() != expected) {
    fail(path, std::string(bytes.size() < expected ? "is truncated" : "is corrupt") + ": it has " +
                   std::to_string(bytes.size()) + " bytes of data, but its header says " + std::to_string(expected));
  }
  return bytes;
}

}  // namespace

Dataset::Dataset(const fs::path& folder, const std::string& part) {
  const fs::path images_path = find_file(folder / (part + "-images-idx3-ubyte"));
  const fs::path labels_path = find_file(folder / (part + "-labels-idx1-ubyte"));
  pixels_ = read_idx(images_path, {side, side});
  labels_ = read_idx(labels_path, {});
  if (labels_.size() * image_pixels != pixels_.size()) {
    fail(labels_path, "has " + std::to_string(labels_.size()) + " labels, but " + images_path.string() + " has " +
                          std::to_string(pixels_.size() / image_pixels) + " images");
  }
  if (const int largest = std::ranges::max(labels_); largest >= classes) {
    fail(labels_path, "is corrupt: it has the label " + std::to_string(largest) + ", but the classes are 0 to 9");
  }
}

void Dataset::gather(std::span<const std::size_t> chosen, float* images, std::int32_t* labels) const {
  for (const std::size_t index : chosen) {
    const std::uint8_t* image = &pixels_[index * image_pixels];
    images = std::transform(image, image + image_pixels, images,
                            [](float pixel) { return (pixel - pixel_mean) * (1 / pixel_deviation); });
    *labels++ = labels_[index];
  }
}

}  // namespace fashion_mnist
