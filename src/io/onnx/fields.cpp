#include "io/onnx/fields.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "base/format.hpp"

namespace ranvier::detail::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "Numbers and weights are copied as ONNX stores them.");

[[noreturn]] void malformed(Index offset) {
  fail(ErrorCode::invalid_data, "this is not an ONNX model, or a damaged one: it cannot be decoded at byte {}", offset);
}

[[noreturn]] void cut_short(const Source& source, Range rest) {
  if (rest.end < source.size()) malformed(rest.begin);
  fail(ErrorCode::invalid_data,
       "the model is truncated, or is not ONNX: what begins at byte {} does not fit in {} bytes", rest.begin,
       source.size());
}

/// Decodes what `rest` begins with, and steps over it. For bytes, that is their length.
template <class Decode>
std::uint64_t take(Source& source, Range& rest, const Decode& decode) {
  const std::string_view window =
      source.peek({rest.begin, std::min(rest.end, rest.begin + protozero::max_varint_length)});
  const char* place = window.data();
  try {
    const std::uint64_t bits = decode(place, window.data() + window.size());
    rest.begin += place - window.data();
    return bits;
  } catch (const protozero::end_of_buffer_exception&) {
    cut_short(source, rest);
  } catch (const protozero::exception&) {
    malformed(rest.begin);
  }
}

std::uint64_t take_number(Source& source, Range& rest, Wire wire) {
  return take(source, rest, [&](const char*& place, const char* end) {
    if (wire == Wire::varint || wire == Wire::bytes) return protozero::decode_varint(&place, end);
    const int width = wire == Wire::fixed32 ? 4 : 8;
    if (end - place < width) throw protozero::end_of_buffer_exception();
    std::uint64_t bits = 0;
    std::memcpy(&bits, place, static_cast<std::size_t>(width));
    place += width;
    return bits;
  });
}

}  // namespace

bool Fields::next() {
  if (rest_.empty()) return false;
  const Range field = rest_;
  tag_ = static_cast<unsigned>(take(*source_, rest_, [&](const char*& place, const char* end) {
    protozero::pbf_reader head(place, static_cast<std::size_t>(end - place));
    head.next();
    wire_ = static_cast<Wire>(head.wire_type());
    place = head.data().data();
    return head.tag();
  }));
  bits_ = take_number(*source_, rest_, wire_);
  if (wire_ == Wire::bytes && bits_ > static_cast<std::uint64_t>(rest_.size())) cut_short(*source_, field);
  extent_ = {rest_.begin, rest_.begin + (wire_ == Wire::bytes ? static_cast<Index>(bits_) : 0)};
  rest_.begin = extent_.end;
  return true;
}

void Fields::expect(Wire wire) const {
  if (wire_ != wire) malformed(extent_.begin);
}

Index Fields::integer() const {
  expect(Wire::varint);
  return static_cast<Index>(bits_);
}

float Fields::real() const {
  expect(Wire::fixed32);
  return std::bit_cast<float>(static_cast<std::uint32_t>(bits_));
}

Range Fields::extent() const {
  expect(Wire::bytes);
  return extent_;
}

std::string Fields::text() const { return std::string(source_->peek(extent())); }

void Fields::for_each_number(Wire wire, FunctionRef<void(std::uint64_t)> visit) const {
  if (wire_ == wire) return visit(bits_);
  for (Range rest = extent(); !rest.empty();) visit(take_number(*source_, rest, wire));
}

void Fields::append_to(std::vector<Index>& integers) const {
  for_each_number(Wire::varint, [&](std::uint64_t bits) { integers.push_back(static_cast<Index>(bits)); });
}

}  // namespace ranvier::detail::onnx
