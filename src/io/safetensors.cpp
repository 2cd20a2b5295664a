// A safetensors file is the length of a header, the header in JSON, and the tensors' elements with no gap between them.
#include <algorithm>
#include <array>
#include <functional>
#include <ranvier/tensor_files.hpp>
#include <utility>
#include <vector>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "base/text.hpp"
#include "io/file.hpp"
#include "io/safetensors_header.hpp"

namespace ranvier::safetensors {
namespace {

using namespace detail;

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

Dims counts_in(const HeaderItem& entry, const char* key) {
  const auto field = entry.fields.find(key);
  if (field == entry.fields.end() || !field->second.counts) fail(ErrorCode::invalid_data, "it has no list '{}'", key);
  const std::vector<Index>& counts = *field->second.counts;
  if (counts.size() > max_rank) fail(ErrorCode::unsupported, "its {} has more than {} numbers", key, max_rank);
  if (std::ranges::count(counts, -1) > 0) fail(ErrorCode::invalid_data, "its {} must be whole numbers from 0 up", key);
  return Dims(counts);
}

Entry read_entry(const std::string& name, const HeaderItem& entry) {
  const auto code = entry.fields.find("dtype");
  if (code == entry.fields.end() || !code->second.text) fail(ErrorCode::invalid_data, "it has no dtype");
  const std::string& text = *code->second.text;
  const auto* type = std::ranges::find(types, text, &Type::code);
  if (type == types.end()) fail(ErrorCode::unsupported, "Ranvier lacks its type, {}", plain_text(text));
  const Dims offsets = counts_in(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    fail(ErrorCode::invalid_data, "its data_offsets are {}, not a beginning and an end", offsets);
  }
  return {name, type->dtype, counts_in(entry, "shape"), offsets[0], offsets[1]};
}

std::map<std::string, std::string> read_metadata(const HeaderItem& table) {
  constexpr std::string_view fault = "its metadata is not a table of text";
  if (!table.is_object_or_null) fail(ErrorCode::invalid_data, fault);
  std::map<std::string, std::string> metadata;
  for (const auto& [key, field] : table.fields) {
    if (!field.text) fail(ErrorCode::invalid_data, fault);
    metadata[key] = *field.text;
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
  Contents contents;
  std::vector<Entry> entries;
  for (const auto& item : parse_header(text)) {
    if (item.first == metadata_key) {
      contents.metadata = read_metadata(item.second);
    } else {
      about_tensor(item.first, [&] { entries.push_back(read_entry(item.first, item.second)); });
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
  std::map<std::string, std::string> header;
  std::map<std::string, std::string> metadata;
  for (const auto& [key, value] : contents.metadata) metadata[key] = json_text(value);
  if (!metadata.empty()) header[metadata_key] = json_object(metadata);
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
      const std::uint64_t begin = std::exchange(end, end + element_bytes(tensor));
      header[name] = formatted(R"({{"data_offsets":[{},{}],"dtype":"{}","shape":{}}})", begin, end,
                               std::ranges::find(types, tensor.dtype(), &Type::dtype)->code, tensor.shape());
      order.push_back(&tensor);
    }
  }
  std::string text = json_object(header);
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
