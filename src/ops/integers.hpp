// Labels, lengths and indices, which references and plans check with the same code.
#pragma once

#include <cstdint>
#include <vector>

#include "base/element.hpp"
#include "core/record.hpp"

namespace ranvier::detail {

/// An i32 or i64 tensor in memory that the host can read.
struct IntegerView {
  const void* data;
  const TensorSpec& spec;

  /// The element at an offset.
  Index operator[](Index offset) const {
    return spec.dtype == DType::i32 ? static_cast<const std::int32_t*>(data)[offset]
                                    : static_cast<const std::int64_t*>(data)[offset];
  }
  Index at(Index i) const { return (*this)[i * spec.strides[0]]; }
  Index at(Index row, Index column) const { return (*this)[row * spec.strides[0] + column * spec.strides[1]]; }
};

/// The integers that a reference's array stands for.
class IntegerCopy {
 public:
  explicit IntegerCopy(const Array& array)
      : spec_{DType::i64, array.shape, array.strides}, values_(array.values.size()) {
    for (Index i = 0; i < array.size(); ++i) store_element(values_.data(), DType::i64, i, array[i]);
  }
  IntegerView view() const { return {values_.data(), spec_}; }

 private:
  TensorSpec spec_;
  std::vector<Index> values_;
};

}  // namespace ranvier::detail
