// Reading a file by parts, writing one whole or not at all, and the elements of a tensor as bytes.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <ranvier/tensor.hpp>

#include "base/function_ref.hpp"

namespace ranvier::detail {

/// These move all of the bytes, or throw.
using ByteSource = FunctionRef<void(void* to, std::uint64_t count)>;
using ByteSink = FunctionRef<void(const void* from, std::uint64_t count)>;

struct CloseFile {
  void operator()(std::FILE* file) const noexcept { std::fclose(file); }
};

class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  std::uint64_t size() const { return size_; }
  void seek(std::uint64_t offset);
  void read(void* to, std::uint64_t count);

 private:
  std::uint64_t size_ = 0;
  std::unique_ptr<std::FILE, CloseFile> file_;
};

/// Opens the file for `read`, and puts its name before the message of any error.
void read_file(const std::filesystem::path& path, FunctionRef<void(InputFile&)> read);

/// What `write` gives its sink goes to a new file, which takes the place of `path` once it is whole and on the disk.
void replace_file(const std::filesystem::path& path, FunctionRef<void(ByteSink)> write);

/// Throws what `replace_file` would throw of the path itself, for a caller that has long work to do first.
void require_replaceable(const std::filesystem::path& path);

/// A new contiguous tensor from little-endian elements, which must take just `bytes`.
Tensor read_elements(ByteSource source, std::uint64_t bytes, DType dtype, const Dims& shape, const Engine& engine);
/// In contiguous order.
void write_elements(ByteSink sink, const Tensor& tensor);
std::uint64_t element_bytes(const Tensor& tensor);

}  // namespace ranvier::detail
