#include "output_file.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <random>
#include <stdexcept>

namespace word2vec {

namespace fs = std::filesystem;

OutputFile::OutputFile(const fs::path& path) : path_(path) {
  if (fs::exists(path) && !fs::is_regular_file(path)) {
    file_ = std::fopen(path.c_str(), "w");
  } else {
    if (fs::exists(path)) {
      require(access(path.c_str(), W_OK) == 0);
      path_ = fs::canonical(path);  // A link to it stays a link.
    }
    temporary_ = path_.parent_path() / ("word2vec-" + std::to_string(std::random_device()()) + ".tmp");
    file_ = std::fopen(temporary_.c_str(), "wx");
  }
  require(file_ != nullptr);
}

OutputFile::~OutputFile() {
  std::fclose(file_);
  if (!temporary_.empty()) std::remove(temporary_.c_str());
}

void OutputFile::check(const fs::path& path) {
  // A pipe's reader would take the closing for the end.
  if (!fs::is_fifo(path)) const OutputFile trial(path);
}

void OutputFile::write(std::string_view text) {
  require(std::fwrite(text.data(), 1, text.size(), file_) == text.size());
}

void OutputFile::commit() {
  require(std::fflush(file_) == 0);
  if (temporary_.empty()) return;
  if (fs::exists(path_)) fs::permissions(temporary_, fs::status(path_).permissions());
  require(fsync(fileno(file_)) == 0 && std::rename(temporary_.c_str(), path_.c_str()) == 0);
  temporary_.clear();
}

void OutputFile::require(bool succeeded) const {
  if (succeeded) return;
  const std::string reason = std::strerror(errno);
  throw std::runtime_error(path_.string() + " cannot be written: " + reason);
}

}  // namespace word2vec
