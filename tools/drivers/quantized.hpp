// The 8-bit side of --conv, --matmul, --ip, --binary and --reorder.
#pragma once

#include <vector>

#include "drivers/driver.hpp"

namespace ranvier::tools {

/// `options`, and --attr-scales and --attr-zero-points.
std::vector<Option> with_scale_options(std::vector<Option> options);
bool has_scale_options(const Job& job);
/// Those, and --weight-bits.
std::vector<Option> with_quantization_options(std::vector<Option> options);

inline bool is_quantized(const Job& job) { return job.types.source() == DType::i8 || job.types.source() == DType::u8; }

/// Declares the scales and zero points, and calls `product` on "src", these weights and "bias".
void call_quantized(Workload& work, Op product, const Binding& weights, std::int64_t channels);
/// The same for the sum of "src" and "src_1", and for `quantize` or `dequantize` of "src".
void call_quantized_add(Workload& work);
void call_quantized_reorder(Workload& work);

}  // namespace ranvier::tools
