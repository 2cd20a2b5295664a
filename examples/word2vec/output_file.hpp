// A file that is replaced whole or not at all.
#pragma once

#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>

namespace word2vec {

/// What is written goes to a new file beside `path`, which `commit` puts in its place and the destructor otherwise
/// removes. A device or a pipe cannot be replaced, and is written directly.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  /// Throws now what the constructor would throw after the long work.
  static void check(const std::filesystem::path& path);

  void write(std::string_view text);
  void commit();

 private:
  void require(bool succeeded) const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;
  std::FILE* file_ = nullptr;
};

}  // namespace word2vec
