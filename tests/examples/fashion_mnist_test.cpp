// The example's data files, good and bad.
#include "fashion_mnist.hpp"

#include <gtest/gtest.h>
#include <unistd.h>
#include <zlib.h>

#include <array>
#include <fstream>

namespace fashion_mnist {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

class DataFiles : public testing::Test {
 public:
  DataFiles() {
    fs::create_directories(folder);
    write(images_path, images);
    write(labels_path, labels);
  }
  ~DataFiles() override { fs::remove_all(folder); }

  static void write(const fs::path& path, const std::string& bytes) { std::ofstream(path, std::ios::binary) << bytes; }

  fs::path gzip_images() const {
    fs::path path = images_path.string() + ".gz";
    gzFile file = gzopen(path.c_str(), "wb");
    gzwrite(file, images.data(), static_cast<unsigned>(images.size()));
    gzclose(file);
    fs::remove(images_path);
    return path;
  }

  void expect_loads() const {
    const Dataset data(folder, "train");
    ASSERT_EQ(data.size(), 2);
    std::array<float, 784> image{};
    std::int32_t label = 0;
    data.gather(std::array<std::size_t, 1>{1}, image.data(), &label);
    EXPECT_EQ(label, 9);
    EXPECT_NEAR(image.back(), (1 - 0.286) / 0.353, 1e-5);
  }

  void expect_error(const fs::path& path, const std::string& problem) const {
    try {
      const Dataset data(folder, "train");
      ADD_FAILURE() << "no error for " << problem;
    } catch (const std::runtime_error& error) {
      EXPECT_TRUE(std::string(error.what()).starts_with(path.string() + " " + problem)) << error.what();
    }
  }

  const fs::path folder = fs::path(testing::TempDir()) / ("ranvier data " + std::to_string(getpid()));
  const fs::path images_path = folder / "train-images-idx3-ubyte";
  const fs::path labels_path = folder / "train-labels-idx1-ubyte";
  const std::string images =
      "\0\0\x08\3\0\0\0\2\0\0\0\x1c\0\0\0\x1c"s + std::string(784, '\0') + std::string(784, '\xff');
  const std::string labels = "\0\0\x08\1\0\0\0\2\4\x09"s;
};

TEST_F(DataFiles, LoadGzippedOrNot) {
  expect_loads();
  gzip_images();
  expect_loads();
}

TEST_F(DataFiles, AMissingOneIsNamed) {
  fs::remove(labels_path);
  expect_error(labels_path, "is missing");
}

TEST_F(DataFiles, ATruncatedOneIsNamed) {
  for (const std::size_t size : {images.size() - 1, std::size_t{10}, std::size_t{0}}) {
    fs::resize_file(images_path, size);
    expect_error(images_path, "is truncated");
  }
  const fs::path gzipped = gzip_images();
  for (int cuts = 0; cuts < 4; ++cuts) {  // The first takes only from the trailer, which follows all the pixels.
    fs::resize_file(gzipped, fs::file_size(gzipped) - 4);
    expect_error(gzipped, "is truncated");
  }
}

TEST_F(DataFiles, ACorruptOneIsNamed) {
  write(labels_path, labels.substr(0, 9) + "\x0a");
  expect_error(labels_path, "is corrupt");
  write(labels_path, "\0\0\x08\1\0\0\0\1\4"s);
  expect_error(labels_path, "has 1 labels");
  write(labels_path, images);
  expect_error(labels_path, "is not an IDX file");

  const fs::path gzipped = gzip_images();
  std::fstream(gzipped, std::ios::binary | std::ios::in | std::ios::out).seekp(-8, std::ios::end) << "sum?";
  expect_error(gzipped, "is corrupt");
}

}  // namespace
}  // namespace fashion_mnist
