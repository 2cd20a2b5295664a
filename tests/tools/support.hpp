#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <ranvier/error.hpp>
#include <string>
#include <vector>

#include "bench/options.hpp"
#include "bench/text.hpp"

namespace ranvier::tools {

inline std::vector<std::string> words(std::string_view line) {
  const std::vector<std::string_view> pieces = split(line, ' ');
  return {pieces.begin(), pieces.end()};
}

inline std::vector<Job> jobs_of(std::string_view line) { return parse_request(words(line)).jobs; }

inline testing::AssertionResult contains(std::string_view text, std::string_view part) {
  if (text.find(part) != std::string_view::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "'" << text << "' lacks '" << part << "'";
}

/// The message with which these arguments are refused.
inline std::string refusal_of(std::string_view line) {
  try {
    jobs_of(line);
  } catch (const Error& error) {
    return error.what();
  }
  return "accepted";
}

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string pattern = testing::TempDir() + "ranvier-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
    path_ = pattern;
  }
  ~TemporaryFolder() { std::filesystem::remove_all(path_); }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  /// Returns the file's path.
  std::string write(const std::string& name, std::string_view bytes) const {
    const std::filesystem::path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << bytes;
    return file.string();
  }

 private:
  std::filesystem::path path_;
};

}  // namespace ranvier::tools
