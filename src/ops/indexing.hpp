// The errors in the data of the ops that take indices, so that references and plans report them alike.
#pragma once

#include <cstdint>
#include <optional>

#include "core/record.hpp"

namespace ranvier::detail {

/// Throws `invalid_data` for the index at `position`, which is not below `size`.
[[noreturn]] void fail_index(const Dims& position, Index index, Index size);
/// Throws the same for the first of a reference's indices that is out of range.
void check_index_array(const Array& indices, Index size);

/// Throws `invalid_data` unless `offset`, which is at `position`, lies between the one before it and `lookups`.
void check_bag_offset(Index position, Index offset, Index previous, Index lookups);

/// One element of a tensor of i32 or i64.
inline Index load_index(const void* data, const TensorSpec& spec, const Dims& position) {
  const Index offset = offset_of(position, spec.strides);
  return spec.dtype == DType::i32 ? static_cast<const std::int32_t*>(data)[offset]
                                  : static_cast<const std::int64_t*>(data)[offset];
}

/// A padding index counted from the front of so many rows, or −1 if there is none.
inline Index padding_row(std::optional<Index> padding_index, Index rows) {
  return !padding_index ? -1 : *padding_index + (*padding_index < 0 ? rows : 0);
}

/// For samples: indices below `size`.
inline SampleInput indices_below(Index size, const Dims& shape, DType dtype = DType::i64) {
  return {shape, dtype, 0, static_cast<double>(size - 1)};
}

}  // namespace ranvier::detail
