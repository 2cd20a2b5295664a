// A protobuf message in a Source. protozero decodes each field's head, and what follows that is read only on demand.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/function_ref.hpp"
#include "io/onnx/source.hpp"

namespace ranvier::detail::onnx {

/// How a field is encoded, by protobuf's own numbers.
enum class Wire { varint = 0, fixed64 = 1, bytes = 2, fixed32 = 5 };

/// Asking a field for what it does not hold is an error.
class Fields {
 public:
  Fields(Source& source, Range message) : source_(&source), rest_(message) {}

  /// Steps to the next field, if there is one.
  bool next();
  unsigned tag() const { return tag_; }
  Wire wire() const { return wire_; }
  Source& source() const { return *source_; }

  Index integer() const;
  float real() const;
  /// Where its bytes lie.
  Range extent() const;
  std::string text() const;
  Fields message() const { return {*source_, extent()}; }

  /// Visits the bits of each number of a repeated field, whether or not it is packed.
  void for_each_number(Wire wire, FunctionRef<void(std::uint64_t)> visit) const;
  void append_to(std::vector<Index>& integers) const;

 private:
  void expect(Wire wire) const;

  Source* source_;
  Range rest_;
  Range extent_;
  std::uint64_t bits_ = 0;
  unsigned tag_ = 0;
  Wire wire_ = Wire::varint;
};

}  // namespace ranvier::detail::onnx
