// Reading text as people save it, and taking it apart.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace ranvier::tools {

/// The lines of a file, in UTF-8 and without their endings, which may be LF, CRLF or CR. The file is UTF-8 or UTF-16 of
/// either byte order, with or without a byte-order mark. One of more than `most_bytes` is refused.
std::vector<std::string> read_lines(const std::filesystem::path& path, std::uintmax_t most_bytes = 1 << 30);

/// The pieces between separators, empty ones included.
std::vector<std::string_view> split(std::string_view text, char separator);

std::string lower_case(std::string_view text);

inline std::string_view without_prefix(std::string_view text, std::string_view prefix) {
  return text.substr(text.starts_with(prefix) ? prefix.size() : 0);
}

/// These take the whole of `text`, and throw if it is anything else.
std::int64_t parse_integer(std::string_view text);
double parse_real(std::string_view text);

/// Such as "12.3 µs" or "4.56 ms".
std::string duration_text(double seconds);

}  // namespace ranvier::tools
