#include "bench/text.hpp"

#include <array>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <fstream>
#include <locale>
#include <sstream>

#include "base/format.hpp"

namespace ranvier::tools {
namespace {

using detail::require;

void append_utf8(char32_t code, std::string& text) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  const int trailing = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text.push_back(static_cast<char>((0xff80U >> trailing) | (code >> (6 * trailing))));
  for (int i = trailing - 1; i >= 0; --i) text.push_back(static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3f)));
}

std::string from_utf16(std::string_view bytes, bool big_endian, const std::string& name) {
  require(bytes.size() % 2 == 0, "{} is UTF-16, but ends in the middle of a character", name);
  const auto unit = [&](std::size_t at) -> char32_t {
    const auto first = static_cast<unsigned char>(bytes[at]);
    const auto second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if ((code & 0xfc00) == 0xd800 && at + 2 < bytes.size() && (unit(at + 2) & 0xfc00) == 0xdc00) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
    }
    append_utf8((code & 0xfffff800) == 0xd800 ? U'\ufffd' : code, text);
  }
  return text;
}

std::string read_bytes(const std::filesystem::path& path, std::uintmax_t most_bytes) {
  const std::string name = path.string();
  std::error_code error;
  require(!std::filesystem::is_directory(path, error), "{} is a folder, not a file", name);
  std::ifstream file(path, std::ios::binary);
  require(file.is_open(), "cannot open {}: {}", name, std::generic_category().message(errno));
  const auto require_fits = [&](std::uintmax_t size) {
    require(size <= most_bytes, "{} is too large: it has more than {} bytes", name, most_bytes);
  };
  // A pipe has no size, and may have no end.
  if (const std::uintmax_t size = std::filesystem::file_size(path, error); !error) require_fits(size);
  std::string bytes;
  for (std::array<char, 4096> block{}; file.read(block.data(), block.size()).gcount() > 0;) {
    require_fits(bytes.append(block.data(), static_cast<std::size_t>(file.gcount())).size());
  }
  require(!file.bad(), "cannot read {}", name);
  return bytes;
}

std::string to_utf8(std::string text, const std::string& name) {
  // Without a mark, UTF-16 shows in the zero half of its first character.
  if (text.starts_with("\xff\xfe") || (text.size() > 1 && text[1] == '\0')) {
    text = from_utf16(text, false, name);
  } else if (text.starts_with("\xfe\xff") || text.starts_with('\0')) {
    text = from_utf16(text, true, name);
  }
  require(text.find('\0') == std::string::npos, "{} is not text in UTF-8 or UTF-16", name);
  return text;
}

}  // namespace

std::vector<std::string> read_lines(const std::filesystem::path& path, std::uintmax_t most_bytes) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  const std::string text = to_utf8(read_bytes(path, most_bytes), path.string());
  std::vector<std::string> lines;
  for (std::string_view rest = text; !rest.empty();) {
    // Files that were joined end to end have a mark at each seam.
    while (rest.starts_with(byte_order_mark)) rest.remove_prefix(byte_order_mark.size());
    const std::size_t end = rest.find_first_of("\r\n");
    lines.emplace_back(rest.substr(0, end));
    if (end == std::string_view::npos) break;
    rest.remove_prefix(end + (rest.substr(end).starts_with("\r\n") ? 2 : 1));
  }
  return lines;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (std::size_t end = 0; (end = text.find(separator)) != std::string_view::npos; text.remove_prefix(end + 1)) {
    pieces.push_back(text.substr(0, end));
  }
  pieces.push_back(text);
  return pieces;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = std::tolower(letter, std::locale::classic());
  return lower;
}

std::int64_t parse_integer(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(error != std::errc::result_out_of_range, "{} is too large", text);
  require(error == std::errc() && end == text.data() + text.size(), "expected an integer, but found '{}'", text);
  return value;
}

double parse_real(std::string_view text) {
  std::istringstream in{std::string(text)};
  in.imbue(std::locale::classic());
  double value = 0;
  require(in >> value && in.eof() && std::isfinite(value), "expected a number, but found '{}'", text);
  return value;
}

std::string duration_text(double seconds) {
  using detail::formatted;
  if (seconds < 1e-5) return formatted("{:.2f} µs", seconds * 1e6);
  if (seconds < 1e-3) return formatted("{:.1f} µs", seconds * 1e6);
  return seconds < 1 ? formatted("{:.2f} ms", seconds * 1e3) : formatted("{:.2f} s", seconds);
}

}  // namespace ranvier::tools
