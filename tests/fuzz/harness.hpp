// The harnesses for libFuzzer. Each gives its input to the library, which must take it or throw an `Error`.
#pragma once

#include <cstdint>
#include <ranvier/error.hpp>
#include <string>
#include <string_view>

#include "base/function_ref.hpp"

namespace ranvier::fuzz {

void read_onnx(std::string_view input);
void read_safetensors(std::string_view input);
void read_npy(std::string_view input);
void read_batch(std::string_view input);
void read_log(std::string_view input);
void call_op(std::string_view input);

/// A message with one field changed, and the lengths around that field mended.
std::string mutate_protobuf(std::string_view bytes, unsigned seed);

/// Whether `work` ran to its end. Any exception but a refusal goes on, and is a finding.
bool is_taken(detail::FunctionRef<void()> work);

/// In the current folder, which is the process's own.
void write_file(const std::string& name, std::string_view contents);

/// One of the numbers at which arithmetic goes wrong: those near 0, and those near a power of two of either sign.
std::int64_t edgy_integer(std::uint8_t kind, std::uint8_t power);
double edgy_real(std::uint8_t kind);

}  // namespace ranvier::fuzz
