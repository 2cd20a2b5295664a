// The 8-bit side of --conv, --matmul and --ip.
#pragma once

#include <vector>

#include "drivers/driver.hpp"

namespace ranvier::tools {

/// `options`, and --attr-scales, --attr-zero-points and --weight-bits.
std::vector<Option> with_quantization_options(std::vector<Option> options);

inline bool is_quantized(const Job& job) { return job.types.source() == DType::i8 || job.types.source() == DType::u8; }

/// Declares the scales and zero points, and calls `product` on "src", these weights and "bias".
void call_quantized(Workload& work, Op product, const Binding& weights, std::int64_t channels);

}  // namespace ranvier::tools
