// The JSON header of a safetensors file, which is an object of objects. It is never held as a `nlohmann::json` tree,
// whose destructor allocates, and so ends the process if memory has run out.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/math.hpp"

namespace ranvier::detail {

/// A value of an inner object.
struct HeaderField {
  std::optional<std::string> text{};
  /// Of a list, as many items as show whether it is too long for a shape. Any that is no count is -1.
  std::optional<std::vector<Index>> counts{};
};

struct HeaderItem {
  bool is_object_or_null = false;
  std::map<std::string, HeaderField> fields{};
};

/// Throws `invalid_data` unless the text is an object in JSON.
std::map<std::string, HeaderItem> parse_header(std::string_view text);

/// These write JSON. The values of an object are JSON already. Text must be UTF-8.
std::string json_text(const std::string& text);
std::string json_object(const std::map<std::string, std::string>& members);

}  // namespace ranvier::detail
