// Tensors, from any of the places where a model may keep their elements. Nothing is allocated until the file is seen to
// hold that much.
#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "base/text.hpp"
#include "io/onnx/fields.hpp"
#include "io/onnx/model.hpp"

namespace ranvier::detail::onnx {
namespace {

struct ElementType {
  std::string_view name;
  DType dtype = DType::none;
};

/// By ONNX's numbers.
constexpr ElementType element_types[] = {{"UNDEFINED"},
                                         {"FLOAT", DType::f32},
                                         {"UINT8", DType::u8},
                                         {"INT8", DType::i8},
                                         {"UINT16"},
                                         {"INT16", DType::i16},
                                         {"INT32", DType::i32},
                                         {"INT64", DType::i64},
                                         {"STRING"},
                                         {"BOOL", DType::boolean},
                                         {"FLOAT16", DType::f16},
                                         {"DOUBLE", DType::f64},
                                         {"UINT32"},
                                         {"UINT64"},
                                         {"COMPLEX64"},
                                         {"COMPLEX128"},
                                         {"BFLOAT16", DType::bf16},
                                         {"FLOAT8E4M3FN"},
                                         {"FLOAT8E4M3FNUZ"},
                                         {"FLOAT8E5M2"},
                                         {"FLOAT8E5M2FNUZ"},
                                         {"UINT4"},
                                         {"INT4"},
                                         {"FLOAT4E2M1"},
                                         {"FLOAT8E8M0"},
                                         {"UINT2"},
                                         {"INT2"}};
constexpr Index uint4 = 21;
constexpr Index int4 = 22;

/// A sparse tensor is made dense, and its size is only the file's word.
constexpr Index max_sparse_bytes = Index{1} << 30;

/// A TensorProto without its elements.
struct Header {
  std::string name;
  std::vector<Index> shape;
  Index type = 0;
  std::optional<Range> raw;
  /// The bytes of the fields that list numbers, of which each number takes one or more.
  Index listed_bytes = 0;
  bool external = false;
  std::map<std::string, std::string> external_data;
};

Header header_of(Fields fields) {
  Header header;
  while (fields.next()) {
    switch (fields.tag()) {
      case 1: fields.append_to(header.shape); break;
      case 2: header.type = fields.integer(); break;
      case 4:
      case 5:
      case 7:
      case 10: header.listed_bytes += fields.wire() == Wire::bytes ? fields.extent().size() : 1; break;
      case 8: header.name = fields.text(); break;
      case 9: header.raw = fields.extent(); break;
      case 13: {
        std::array<std::string, 2> entry;
        for (Fields pair = fields.message(); pair.next();) {
          if (pair.tag() <= 2) entry[pair.tag() - 1] = pair.text();
        }
        header.external_data[entry[0]] = entry[1];
        break;
      }
      case 14: header.external = fields.integer() == 1; break;
      default: break;
    }
  }
  return header;
}

/// The elements as they are stored: `count` numbers, each `width` bytes wide.
struct Stored {
  TensorSpec spec;
  Index count;
  Index width;

  Index bytes() const { return count * width; }
};

Tensor read_raw(Source& source, Range extent, const Stored& stored) {
  require(extent.size() == stored.bytes(), "{} takes {} bytes, but it has {}", stored.spec, stored.bytes(),
          extent.size());
  Tensor tensor = Tensor::from_spec(stored.spec);
  source.read(extent, tensor.data());
  return tensor;
}

Index external_number(const Header& header, const std::string& key, Index otherwise) {
  const auto found = header.external_data.find(key);
  if (found == header.external_data.end()) return otherwise;
  const std::string& text = found->second;
  Index number = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  require(number >= 0 && end == text.data() + text.size(), "its {} is '{}'", key, plain_text(text));
  return number;
}

Tensor read_external(const Header& header, Folder& folder, const Stored& stored) {
  const auto location = header.external_data.find("location");
  require(location != header.external_data.end(), "its external data has no location");
  try {
    Source& source = folder.open(location->second);
    const Index offset = external_number(header, "offset", 0);
    Index length = external_number(header, "length", 0);
    if (length == 0) length = stored.bytes();
    require(length <= source.size() - offset, "the file is truncated: it has {} bytes, but {} are to be at offset {}",
            source.size(), length, offset);
    return read_raw(source, {offset, offset + length}, stored);
  } catch (const Error& error) {
    fail(error.code(), "external data '{}': {}", plain_text(location->second), error.what());
  }
}

Tensor read_listed(Fields fields, const Header& header, const Stored& stored) {
  const DType dtype = stored.spec.dtype;
  const unsigned tag = dtype == DType::f32 ? 4 : dtype == DType::f64 ? 10 : dtype == DType::i64 ? 7 : 5;
  const Wire wire = dtype == DType::f32 ? Wire::fixed32 : dtype == DType::f64 ? Wire::fixed64 : Wire::varint;
  require(stored.count <= header.listed_bytes, "it has too few values for {}", stored.spec);
  Tensor tensor = Tensor::from_spec(stored.spec);
  auto* const data = static_cast<std::byte*>(tensor.data());
  Index count = 0;
  while (fields.next()) {
    if (fields.tag() != tag) continue;
    if (wire != Wire::varint && fields.wire() == Wire::bytes && fields.extent().size() == stored.bytes()) {
      fields.source().read(fields.extent(), data);
      count += stored.count;
      continue;
    }
    fields.for_each_number(wire, [&](std::uint64_t bits) {
      if (count < stored.count) std::memcpy(data + count * stored.width, &bits, static_cast<std::size_t>(stored.width));
      ++count;
    });
  }
  require(count == stored.count, "{} takes {} values, but it has {}", stored.spec, stored.count, count);
  return tensor;
}

/// Spreads the pairs at the front of a tensor over all of it.
void widen_four_bits(const Tensor& tensor) {
  auto* const data = static_cast<std::uint8_t*>(tensor.data());
  const int sign = tensor.dtype() == DType::i8 ? 8 : 0;
  for (Index i = tensor.element_count(); i-- > 0;) {
    data[i] = static_cast<std::uint8_t>(((data[i / 2] >> (i % 2 * 4) & 15) ^ sign) - sign);
  }
}

TensorSpec spec_of(DType dtype, const std::vector<Index>& sizes) {
  const Dims shape{std::span<const Index>(sizes)};
  require(std::ranges::all_of(shape, [](Index size) { return size >= 0; }), "its shape {} has a negative size", shape);
  return checked_spec({dtype, shape});
}

TensorProto read_tensor(const Fields& message, const Header& header, Folder& folder) {
  TensorProto result{.name = header.name, .four_bits = header.type == uint4 || header.type == int4};
  const DType dtype = !result.four_bits ? dtype_from(header.type) : header.type == int4 ? DType::i8 : DType::u8;
  require(header.type > 0, "it has no type");
  if (dtype == DType::none) result.lacking = describe_type(header.type);
  if (std::ssize(header.shape) > max_rank) result.lacking = formatted("more than {} axes", max_rank);
  if (!result.lacking.empty()) return result;

  const TensorSpec spec = spec_of(dtype, header.shape);
  const Stored stored{spec, ceil_div(element_count(spec.shape), result.four_bits ? 2 : 1), bytes_of(dtype)};
  result.value = header.external ? read_external(header, folder, stored)
                 : header.raw    ? read_raw(message.source(), *header.raw, stored)
                                 : read_listed(message, header, stored);
  if (result.four_bits) widen_four_bits(result.value);
  if (dtype == DType::boolean) {
    for (std::uint8_t& byte : std::span(static_cast<std::uint8_t*>(result.value.data()), stored.count))
      byte = byte != 0;
  }
  return result;
}

Tensor densified(const Tensor& values, const Tensor& indices, const std::vector<Index>& shape) {
  const TensorSpec spec = spec_of(values.dtype(), shape);
  const Index width = bytes_of(spec.dtype);
  if (element_count(spec.shape) > max_sparse_bytes / width) {
    fail(ErrorCode::unsupported, "a sparse {} would take more than {} bytes", spec, max_sparse_bytes);
  }
  const Index count = values.element_count();
  // Either a place in the flattened tensor or an index on each axis.
  const Dims limits = indices.rank() == 2 ? spec.shape : Dims(element_count(spec.shape));
  require(indices.dtype() == DType::i64 && indices.element_count() == count * limits.size(),
          "its indices {} do not suit {} values of {}", indices.spec(), count, spec);
  Tensor dense = Tensor::zeros(spec.shape, spec.dtype);
  const Index* index = indices.data<const Index>();
  for (Index i = 0; i < count; ++i) {
    Index place = 0;
    for (const Index limit : limits) {
      require(*index >= 0 && *index < limit, "its index {} lies outside {}", *index, spec);
      place = place * limit + *index++;
    }
    std::memcpy(static_cast<std::byte*>(dense.data()) + place * width,
                static_cast<const std::byte*>(values.data()) + i * width, static_cast<std::size_t>(width));
  }
  return dense;
}

}  // namespace

DType dtype_from(Index onnx_type) {
  return onnx_type >= 0 && onnx_type < std::ssize(element_types) ? element_types[onnx_type].dtype : DType::none;
}

std::string describe_type(Index onnx_type) {
  if (onnx_type < 0 || onnx_type >= std::ssize(element_types)) return formatted("the type numbered {}", onnx_type);
  return formatted("the type {}", element_types[onnx_type].name);
}

TensorProto parse_tensor(const Fields& message, Folder& folder) {
  const Header header = header_of(message);
  try {
    return read_tensor(message, header, folder);
  } catch (const Error& error) {
    fail(error.code(), "tensor '{}': {}", plain_text(header.name), error.what());
  }
}

TensorProto parse_sparse_tensor(Fields message, Folder& folder) {
  TensorProto result;
  Tensor indices;
  std::vector<Index> shape;
  while (message.next()) {
    if (message.tag() == 1) result = parse_tensor(message.message(), folder);
    if (message.tag() == 2) indices = parse_tensor(message.message(), folder).value;
    if (message.tag() == 3) message.append_to(shape);
  }
  if (!result.lacking.empty()) return result;
  try {
    require(result.value.defined() && indices.defined(), "it lacks its values or its indices");
    result.value = densified(result.value, indices, shape);
  } catch (const Error& error) {
    fail(error.code(), "tensor '{}': {}", plain_text(result.name), error.what());
  }
  return result;
}

}  // namespace ranvier::detail::onnx
