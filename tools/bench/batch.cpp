#include "bench/batch.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "bench/text.hpp"

namespace ranvier::tools {
namespace {

namespace fs = std::filesystem;
using detail::require;

constexpr std::string_view batch_flag = "--batch=";
constexpr std::size_t deepest_nesting = 32;
/// Of all files together, each as often as it is named, since a few short ones can name each other without end.
constexpr std::size_t most_batch_files = 10'000;
constexpr std::size_t most_batch_bytes = 4 << 20;

/// The bytes of white space that `text` starts with. No-break spaces come with text that was copied from a web page.
std::size_t leading_space(std::string_view text) {
  if (text.starts_with("\xc2\xa0")) return 2;
  return text.find_first_of(" \t\f\v") == 0 ? 1 : 0;
}

/// Between double quotes, white space and `#` are part of the word.
std::vector<Argument> read_words(const fs::path& path, std::span<const std::string> lines) {
  std::vector<Argument> words;
  bool in_word = false;
  bool quoted = false;
  int number = 0;
  for (const std::string& line : lines) {
    const std::string place = detail::formatted("{}:{}: ", path.string(), ++number);
    bool joined = false;
    for (std::string_view rest = line; !rest.empty() && (quoted || rest[0] != '#');) {
      joined = rest[0] == '\\' && rest.find_first_not_of(" \t", 1) == std::string_view::npos;
      if (joined) break;
      if (const std::size_t space = leading_space(rest); space != 0 && !quoted) {
        in_word = false;
        rest.remove_prefix(space);
        continue;
      }
      if (!in_word) words.push_back({"", place});
      in_word = true;
      quoted = quoted != (rest[0] == '"');
      words.back().text += rest[0];
      rest.remove_prefix(1);
    }
    require(joined || !quoted, "{}a quotation mark is never closed", place);
    in_word = in_word && joined;
  }
  return words;
}

class Expander {
 public:
  void add(const Argument& argument) {
    if (!argument.text.starts_with(batch_flag)) return expanded_.push_back(argument);
    const fs::path path = locate(argument);
    const bool is_open = std::ranges::any_of(open_files_, [&](const fs::path& open) {
      std::error_code not_comparable;  // As with a pipe, which cannot name itself.
      return fs::equivalent(open, path, not_comparable);
    });
    require(!is_open, "{}batch file {} includes itself", argument.place, path.string());
    require(open_files_.size() < deepest_nesting, "{}batch files are nested more than {} deep", argument.place,
            deepest_nesting);
    require(++files_read_ <= most_batch_files, "{}more than {} batch files are read", argument.place, most_batch_files);
    const std::vector<std::string> lines = read_lines(path, most_batch_bytes);
    for (const std::string& line : lines) bytes_read_ += std::max<std::size_t>(line.size(), 1);
    require(bytes_read_ <= most_batch_bytes, "{}the batch files have more than {} bytes in all", argument.place,
            most_batch_bytes);
    open_files_.push_back(path);
    for (const Argument& word : read_words(path, lines)) add(word);
    open_files_.pop_back();
  }

  std::vector<Argument> take() { return std::move(expanded_); }

 private:
  fs::path locate(const Argument& argument) const {
    std::string name = argument.text.substr(batch_flag.size());
    if (name.size() > 1 && name.starts_with('"') && name.ends_with('"')) name = name.substr(1, name.size() - 2);
    require(!name.empty(), "{}--batch needs the name of a file", argument.place);
    std::error_code absent;  // As with a name that is too long to exist.
    if (!open_files_.empty()) {
      if (fs::path beside = open_files_.back().parent_path() / name; fs::exists(beside, absent)) return beside;
    }
    require(fs::exists(name, absent), "{}batch file {} does not exist", argument.place, name);
    return name;
  }

  std::vector<fs::path> open_files_;
  std::vector<Argument> expanded_;
  std::size_t files_read_ = 0;
  std::size_t bytes_read_ = 0;
};

}  // namespace

std::vector<Argument> expand_batch_files(std::span<const std::string> arguments) {
  Expander expander;
  for (const std::string& argument : arguments) expander.add({argument, ""});
  return expander.take();
}

}  // namespace ranvier::tools
