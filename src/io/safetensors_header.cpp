#include "io/safetensors_header.hpp"

#include <limits>
#include <nlohmann/json.hpp>
#include <ranvier/dims.hpp>

#include "base/format.hpp"

namespace ranvier::detail {
namespace {

using nlohmann::json;

/// Keeps what lies at the first three depths, and passes over the rest. Returning false ends the parse.
class HeaderReader final : public json::json_sax_t {
 public:
  bool null() override {
    if (depth_ == 1) item_->is_object_or_null = true;
    return value();
  }
  bool boolean(bool /*truth*/) override { return value(); }
  bool number_integer(std::int64_t /*negative*/) override { return value(); }
  bool number_unsigned(std::uint64_t number) override {
    return value(number <= std::numeric_limits<Index>::max() ? static_cast<Index>(number) : -1);
  }
  bool number_float(double /*number*/, const std::string& /*text*/) override { return value(); }
  bool binary(json::binary_t& /*bytes*/) override { return value(); }
  bool string(std::string& text) override {
    if (depth_ == 2 && field_) field_->text = text;
    return value();
  }
  bool start_object(std::size_t /*size*/) override {
    if (depth_ == 1) item_->is_object_or_null = true;
    value();
    return descend();
  }
  bool start_array(std::size_t /*size*/) override {
    if (depth_ == 2 && field_) field_->counts.emplace();
    return value() && descend();
  }
  bool end_object() override { return depth_-- > 0; }
  bool end_array() override { return depth_-- > 0; }
  bool key(std::string& name) override {
    if (depth_ == 1) {
      item_ = &(items[name] = {});
      field_ = nullptr;
    }
    if (depth_ == 2) field_ = &(item_->fields[name] = {});
    return true;
  }
  bool parse_error(std::size_t /*place*/, const std::string& /*token*/, const json::exception& /*error*/) override {
    return false;
  }

  std::map<std::string, HeaderItem> items;

 private:
  /// Notes any value, and says whether it lies inside the outer object.
  bool value(Index count = -1) {
    if (depth_ == 3 && field_ && field_->counts && field_->counts->size() <= max_rank) field_->counts->push_back(count);
    return depth_ > 0;
  }
  bool descend() {
    constexpr int deepest = 32;
    if (++depth_ > deepest)
      fail(ErrorCode::invalid_data, "the JSON of its header is nested more than {} deep", deepest);
    return true;
  }

  int depth_ = 0;
  HeaderItem* item_ = nullptr;
  HeaderField* field_ = nullptr;
};

}  // namespace

std::map<std::string, HeaderItem> parse_header(std::string_view text) {
  HeaderReader reader;
  if (!json::sax_parse(text.data(), text.data() + text.size(), &reader)) {
    fail(ErrorCode::invalid_data, "its header is not an object in JSON");
  }
  return std::move(reader.items);
}

std::string json_text(const std::string& text) {
  try {
    return json(text).dump();
  } catch (const json::type_error&) {
    fail(ErrorCode::invalid_argument, "a name or the metadata is not UTF-8");
  }
}

std::string json_object(const std::map<std::string, std::string>& members) {
  std::string text = "{";
  for (const auto& [name, value] : members)
    text += formatted("{}{}:{}", text.size() > 1 ? "," : "", json_text(name), value);
  return text + '}';
}

}  // namespace ranvier::detail
