// The bytes of a model or of its external data. A file is read piece by piece, so that weights go straight into their
// tensors, and is never mapped, so that nothing done to it can end the process.
#pragma once

#include <cstddef>
#include <filesystem>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/math.hpp"

namespace ranvier::detail::onnx {

class Source {
 public:
  explicit Source(std::span<const std::byte> memory);
  explicit Source(const std::filesystem::path& file);
  ~Source();

  Index size() const { return size_; }
  /// A few bytes, which are valid until the next call.
  std::string_view peek(Range extent);
  void read(Range extent, void* destination);
  /// Throws if it is the note that Git LFS leaves in place of a file that has not been fetched.
  void refuse_lfs_pointer();

 private:
  std::unique_ptr<std::filebuf> file_;
  std::string buffer_;
  std::string_view window_;  // The buffer, or all of the memory.
  Index window_begin_ = 0;
  Index size_ = 0;
};

/// The files beside a model.
class Folder {
 public:
  /// `model` is the model's own file, if it has one. An empty `path` is no folder.
  Folder(std::filesystem::path path, std::filesystem::path model) : path_(std::move(path)), model_(std::move(model)) {}

  /// Valid until the next call. Throws if the location leads out of the folder, by its name or through a link.
  Source& open(const std::string& location);

 private:
  std::filesystem::path path_;
  std::filesystem::path model_;
  std::string location_;
  std::unique_ptr<Source> source_;
};

}  // namespace ranvier::detail::onnx
