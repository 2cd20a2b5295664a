// Fashion-MNIST, or any data set in MNIST's format: grey images of 28×28 in ten classes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace fashion_mnist {

constexpr int side = 28;
constexpr int classes = 10;

class Dataset {
 public:
  /// Reads the files of `part`, "train" or "t10k", gzipped or not. The error for a bad file names it.
  Dataset(const std::filesystem::path& folder, const std::string& part);

  std::size_t size() const { return labels_.size(); }
  /// Writes the chosen images, normalised to mean 0 and variance 1, and their labels.
  void gather(std::span<const std::size_t> chosen, float* images, std::int32_t* labels) const;

 private:
  std::vector<std::uint8_t> pixels_;
  std::vector<std::uint8_t> labels_;
};

}  // namespace fashion_mnist
