#include "io/onnx/source.hpp"

#include <algorithm>
#include <cstring>
#include <fstream>

#include "base/format.hpp"

namespace ranvier::detail::onnx {
namespace {

namespace fs = std::filesystem;

/// A window is read after each weight, and most of it is the next weight.
constexpr Index window_bytes = 8 << 10;

bool lies_in(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end();
}

}  // namespace

Source::Source(std::span<const std::byte> memory)
    : window_(reinterpret_cast<const char*>(memory.data()), memory.size()), size_(std::ssize(memory)) {}

Source::Source(const fs::path& file) : file_(std::make_unique<std::filebuf>()) {
  std::error_code error;
  const fs::file_status status = fs::status(file, error);
  require(!error, "the file cannot be opened: {}", error.message());
  require(fs::is_regular_file(status), "it is {}", fs::is_directory(status) ? "a folder" : "not a regular file");
  file_->pubsetbuf(nullptr, 0);
  require(file_->open(file, std::ios::in | std::ios::binary) != nullptr, "the file cannot be opened: {}",
          std::generic_category().message(errno));
  size_ = std::max<Index>(file_->pubseekoff(0, std::ios::end), 0);
}

Source::~Source() = default;

std::string_view Source::peek(Range extent) {
  if (extent.begin < window_begin_ || extent.end > window_begin_ + std::ssize(window_)) {
    const Range window{extent.begin, std::min(size_, std::max(extent.end, extent.begin + window_bytes))};
    window_ = {};
    buffer_.resize(static_cast<std::size_t>(window.size()));
    read(window, buffer_.data());
    window_ = buffer_;
    window_begin_ = window.begin;
  }
  return window_.substr(static_cast<std::size_t>(extent.begin - window_begin_),
                        static_cast<std::size_t>(extent.size()));
}

void Source::read(Range extent, void* destination) {
  if (extent.empty()) return;
  if (extent.begin >= window_begin_ && extent.end <= window_begin_ + std::ssize(window_)) {
    std::memcpy(destination, window_.data() + (extent.begin - window_begin_), static_cast<std::size_t>(extent.size()));
    return;
  }
  try {
    file_->pubseekpos(extent.begin);
    if (file_->sgetn(static_cast<char*>(destination), extent.size()) == extent.size()) return;
  } catch (const std::ios::failure& error) {
    fail(ErrorCode::internal, "the file cannot be read: {}", error.code().message());
  }
  fail(ErrorCode::invalid_data, "the file was truncated while it was being read");
}

void Source::refuse_lfs_pointer() {
  if (peek({0, std::min<Index>(size_, 64)}).find("version https://git-lfs") == std::string_view::npos) return;
  fail(ErrorCode::invalid_data, "this is a Git LFS pointer, not the file itself; `git lfs pull` fetches that");
}

Source& Folder::open(const std::string& location) {
  if (source_ && location == location_) return *source_;
  require(!path_.empty(), "a model that is loaded from memory has no folder to look in, unless it is given one");
  require(!location.empty() && location.find('\0') == std::string::npos, "it is not a file's name");
  const fs::path relative = fs::path(location).lexically_normal();
  require(!relative.has_root_path() && *relative.begin() != "..", "it lies outside the model's folder");
  std::error_code error;
  const fs::path file = fs::canonical(path_ / relative, error);
  require(!error, "the file cannot be opened: {}", error.message());
  // Caches of downloads link both a model and its data into one store, which is then the model's real folder.
  require(lies_in(file, fs::canonical(path_, error)) || lies_in(file, fs::canonical(model_, error).parent_path()),
          "it is a link to a place outside the model's folder");
  auto source = std::make_unique<Source>(file);
  source->refuse_lfs_pointer();
  source_ = std::move(source);
  location_ = location;
  return *source_;
}

}  // namespace ranvier::detail::onnx
