// A safetensors file is the length of a header, the header in JSON, and the tensors' elements with no gap between them.
#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <nlohmann/json.hpp>
#include <ranvier/tensor_files.hpp>
#include <vector>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "base/text.hpp"
#include "io/file.hpp"

namespace ranvier::safetensors {
namespace {

using namespace detail;
using nlohmann::json;

constexpr const char* metadata_key = "__metadata__";
/// The format's own limit.
constexpr std::uint64_t longest_header = 100'000'000;

struct Type {
  DType dtype;
  std::string_view code;
};
constexpr std::array<Type, 10> types{{{DType::f32, "F32"},
                                      {DType::f64, "F64"},
                                      {DType::f16, "F16"},
                                      {DType::bf16, "BF16"},
                                      {DType::i8, "I8"},
                                      {DType::u8, "U8"},
                                      {DType::i16, "I16"},
                                      {DType::i32, "I32"},
                                      {DType::i64, "I64"},
                                      {DType::boolean, "BOOL"}}};

struct Entry {
  std::string name;
  DType dtype;
  Dims shape;
  Index begin;
  Index end;
};

void about_tensor(const std::string& name, FunctionRef<void()> work) {
  try {
    work();
  } catch (const Error& error) {
    fail(error.code(), "tensor '{}': {}", plain_text(name), error.what());
  }
}

Dims counts_in(const json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) fail(ErrorCode::invalid_data, "it has no list '{}'", key);
  if (list->size() > max_rank) fail(ErrorCode::unsupported, "its {} has more than {} numbers", key, max_rank);
  Dims counts;
  for (const json& item : *list) {
    if (!item.is_number_unsigned() || item.get<std::uint64_t>() > std::numeric_limits<Index>::max()) {
      fail(ErrorCode::invalid_data, "its {} must be whole numbers from 0 up", key);
    }
    counts.push_back(item.get<Index>());
  }
  return counts;
}

Entry read_entry(const std::string& name, const json& entry) {
  const auto code = entry.find("dtype");
  if (code == entry.end() || !code->is_string()) fail(ErrorCode::invalid_data, "it has no dtype");
  const auto& text = code->get_ref<const std::string&>();
  const auto* type = std::ranges::find(types, text, &Type::code);
  if (type == types.end()) fail(ErrorCode::unsupported, "Ranvier lacks its type, {}", plain_text(text));
  const Dims offsets = counts_in(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    fail(ErrorCode::invalid_data, "its data_offsets are {}, not a beginning and an end", offsets);
  }
  return {name, type->dtype, counts_in(entry, "shape"), offsets[0], offsets[1]};
}

std::map<std::string, std::string> read_metadata(const json& table) {
  std::map<std::string, std::string> metadata;
  if (table.is_null()) return metadata;
  for (auto item = table.begin(); item != table.end(); ++item) {
    if (!table.is_object() || !item->is_string()) fail(ErrorCode::invalid_data, "its metadata is not a table of text");
    metadata[item.key()] = item->get_ref<const std::string&>();
  }
  return metadata;
}

std::string read_header(InputFile& file) {
  std::uint64_t length = 0;
  if (file.size() > sizeof length) file.read(&length, sizeof length);
  if (length == 0 || length > longest_header) fail(ErrorCode::invalid_data, "it is not in the safetensors format");
  if (length > file.size() - sizeof length) fail(ErrorCode::invalid_data, "it is cut short inside its header");
  std::string text(length, '\0');
  file.read(text.data(), length);
  return text;
}

/// Puts the entries in the order of the file, whose `bytes` they must cover once each.
void check_coverage(std::vector<Entry>& entries, std::uint64_t bytes) {
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  Index end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != end) {
      fail(ErrorCode::invalid_data, "tensor '{}' begins at byte {}, but those before it end at {}",
           plain_text(entry.name), entry.begin, end);
    }
    end = entry.end;
    if (static_cast<std::uint64_t>(end) > bytes) {
      fail(ErrorCode::invalid_data, "tensor '{}' ends at byte {}, but there are {}, so it is cut short",
           plain_text(entry.name), end, bytes);
    }
  }
  if (static_cast<std::uint64_t>(end) != bytes) {
    fail(ErrorCode::invalid_data, "its tensors take {} bytes, but it has {}", end, bytes);
  }
}

Contents read_contents(InputFile& file, const Engine& engine) {
  const std::string text = read_header(file);
  const json header = json::parse(text.data(), text.data() + text.size(), nullptr, false);
  if (!header.is_object()) fail(ErrorCode::invalid_data, "its header is not an object in JSON");
  Contents contents;
  std::vector<Entry> entries;
  for (auto item = header.begin(); item != header.end(); ++item) {
    if (item.key() == metadata_key) {
      contents.metadata = read_metadata(*item);
    } else {
      about_tensor(item.key(), [&] { entries.push_back(read_entry(item.key(), *item)); });
    }
  }
  check_coverage(entries, file.size() - sizeof(std::uint64_t) - text.size());
  for (const Entry& entry : entries) {
    about_tensor(entry.name, [&] {
      contents.tensors[entry.name] =
          read_elements([&](void* to, std::uint64_t count) { file.read(to, count); },
                        static_cast<std::uint64_t>(entry.end - entry.begin), entry.dtype, entry.shape, engine);
    });
  }
  return contents;
}

void write_contents(ByteSink sink, const Contents& contents) {
  json header = json::object();
  for (const auto& [key, value] : contents.metadata) header[metadata_key][key] = value;
  for (const auto& [name, tensor] : contents.tensors) {
    require(tensor.defined(), "tensor '{}' is absent", plain_text(name));
    require(name != metadata_key, "the format keeps the name {} for itself", name);
  }
  std::vector<const Tensor*> order;
  std::uint64_t end = 0;
  // The widest types come first, so that every tensor is aligned for a reader that maps the file.
  for (const Index width : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : contents.tensors) {
      if (bytes_of(tensor.dtype()) != width) continue;
      json& entry = header[name];
      entry["dtype"] = std::string(std::ranges::find(types, tensor.dtype(), &Type::dtype)->code);
      entry["shape"] = json::array();
      for (const Index size : tensor.shape()) entry["shape"].push_back(size);
      entry["data_offsets"].push_back(end);
      end += element_bytes(tensor);
      entry["data_offsets"].push_back(end);
      order.push_back(&tensor);
    }
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const json::type_error&) {
    fail(ErrorCode::invalid_argument, "a name or the metadata is not UTF-8");
  }
  text.append((8 - text.size() % 8) % 8, ' ');
  const std::uint64_t length = text.size();
  require(length <= longest_header, "the names and the metadata take {} bytes, over the limit of {}", length,
          longest_header);
  sink(&length, sizeof length);
  sink(text.data(), length);
  for (const Tensor* tensor : order) write_elements(sink, *tensor);
}

}  // namespace

Contents load(const std::filesystem::path& file, const Engine& engine) {
  Contents contents;
  read_file(file, [&](InputFile& input) { contents = read_contents(input, engine); });
  return contents;
}

void save(const std::filesystem::path& file, const Contents& contents) {
  replace_file(file, [&](ByteSink sink) { write_contents(sink, contents); });
}

}  // namespace ranvier::safetensors
