// Changes a message with no schema: any bytes that decode as fields are taken for a message.
#include <array>
#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <ranvier/onnx.hpp>

#include "core/record.hpp"
#include "fuzz/harness.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

namespace ranvier::fuzz {
namespace {

using detail::Random;
using Wire = protozero::pbf_wire_type;

struct WireField {
  protozero::pbf_tag_type tag;
  Wire wire;
  std::uint64_t number = 0;
  /// Bytes are one or the other.
  std::string bytes{};
  std::vector<WireField> fields{};
};
using Message = std::vector<WireField>;

/// Empty if the bytes are not a message.
Message decode(std::string_view bytes) try {
  constexpr unsigned last_tag = 25;
  Message message;
  for (protozero::pbf_reader reader(bytes.data(), bytes.size()); reader.next();) {
    if (reader.tag() > last_tag || reader.wire_type() == Wire::fixed64) return {};
    WireField& field = message.emplace_back(WireField{reader.tag(), reader.wire_type()});
    if (field.wire == Wire::length_delimited) {
      field.bytes = reader.get_string();
      field.fields = decode(field.bytes);
      if (!field.fields.empty()) field.bytes.clear();
    } else {
      field.number = field.wire == Wire::varint ? reader.get_uint64() : reader.get_fixed32();
    }
  }
  return message;
} catch (const protozero::exception&) {
  return {};
}

std::string encode(const Message& message) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const WireField& field : message) {
    if (field.wire == Wire::varint) writer.add_uint64(field.tag, field.number);
    if (field.wire == Wire::fixed32) writer.add_fixed32(field.tag, static_cast<std::uint32_t>(field.number));
    if (field.wire == Wire::length_delimited) writer.add_string(field.tag, field.bytes + encode(field.fields));
  }
  return bytes;
}

struct FieldPlace {
  Message* message;
  Message::iterator field;
};

void list_places(Message& message, std::vector<FieldPlace>& places) {
  for (auto field = message.begin(); field != message.end(); ++field) {
    places.push_back({&message, field});
    // Numbers are listed twice more, since they lead further than names do.
    const bool has_numbers = field->wire != Wire::length_delimited || (field->tag == 9 && field->fields.empty());
    if (has_numbers) places.insert(places.end(), 2, {&message, field});
    list_places(field->fields, places);
  }
}

template <class Items>
const auto& any_of(const Items& items, Random& random) {
  return items[static_cast<std::size_t>(random.integer(0, std::ssize(items) - 1))];
}

template <class Number>
void overwrite(std::string& bytes, Number number, Random& random) {
  if (bytes.size() < sizeof number) return;
  const auto place = static_cast<std::size_t>(random.integer(0, std::ssize(bytes) / sizeof number - 1));
  std::memcpy(&bytes[place * sizeof number], &number, sizeof number);
}

void change(WireField& field, Random& random) {
  const auto byte = [&] { return static_cast<std::uint8_t>(random.integer(0, 255)); };
  const std::int64_t integer = edgy_integer(byte(), byte());
  const auto real = static_cast<float>(edgy_real(byte()));
  if (field.wire == Wire::varint) {
    field.number = static_cast<std::uint64_t>(integer);
  } else if (field.wire == Wire::fixed32) {
    std::memcpy(&field.number, &real, sizeof real);
  } else if (field.tag == 9 && field.fields.empty() && random.chance(0.9)) {  // A tensor's elements.
    random.chance(0.7) ? overwrite(field.bytes, integer, random) : overwrite(field.bytes, real, random);
  } else if (field.tag == 4 && field.fields.empty() && random.chance()) {  // A node's op.
    const std::string_view op = any_of(onnx::supported_ops(), random);
    field.bytes = op.substr(op.rfind('.') + 1);
  } else {
    field.bytes += encode(std::exchange(field.fields, {}));
    const std::size_t size = field.bytes.size();
    field.bytes.resize(size + 16);
    field.bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(field.bytes.data()), size, size + 16));
  }
}

}  // namespace

std::string mutate_protobuf(std::string_view bytes, unsigned seed) {
  Random random(seed);
  Message message = decode(bytes);
  std::vector<FieldPlace> places;
  list_places(message, places);
  if (places.empty()) return std::string(bytes);
  const auto [parent, field] = any_of(places, random);
  const WireField other = *any_of(places, random).field;
  switch (random.integer(0, 9)) {
    case 0: parent->erase(field); break;
    case 1: parent->insert(field, WireField(*field)); break;
    case 2: *field = {field->tag, other.wire, other.number, other.bytes, other.fields}; break;
    default: change(*field, random);
  }
  return encode(message);
}

}  // namespace ranvier::fuzz
