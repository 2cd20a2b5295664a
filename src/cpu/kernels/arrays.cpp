// These mix elements of different widths, which Highway 1.0.3 has few operations for. So each is a function of single
// elements, without branches, in a loop that the compiler vectorises for each target.
#include "cpu/kernels/arrays.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <type_traits>
#include <utility>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/arrays.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/convert-inl.hpp"

#ifdef __clang__
// Not every target has vector instructions for every function.
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {
namespace arrays {

using std::int16_t, std::int32_t, std::int64_t, std::int8_t, std::uint16_t, std::uint32_t, std::uint64_t, std::uint8_t;

enum class Boolean : uint8_t {};

template <auto Function, class Result, class... Inputs>
HWY_INLINE void apply(Index count, Result* result, const Inputs*... inputs) {
  // A whole vector of bytes. At -O2, GCC vectorises only a loop that leaves no remainder.
  constexpr Index chunk = 64;
  const Index whole = count & -chunk;
  RANVIER_INDEPENDENT
  for (Index i = 0; i < whole; ++i) result[i] = Function(inputs[i]...);
  RANVIER_KEEP_ROLLED
  for (Index i = whole; i < count; ++i) result[i] = Function(inputs[i]...);
}

template <auto Function, class Result, class... Inputs, std::size_t... I>
HWY_INLINE void apply(Result (*)(Inputs...), std::index_sequence<I...>, void* result, const void* const* inputs,
                      Index count) {
  apply<Function>(count, static_cast<Result*>(result), static_cast<const Inputs*>(inputs[I])...);
}

template <class Result, class... Inputs>
constexpr auto input_numbers(Result (*)(Inputs...)) {
  return std::index_sequence_for<Inputs...>();
}

template <auto Function>
void kernel(void* result, const void* const* inputs, Index count) {
  apply<Function>(Function, input_numbers(Function), result, inputs, count);
}

template <auto Function>
void swapped_kernel(void* result, const void* const* inputs, Index count) {
  const void* const swapped[] = {inputs[1], inputs[0]};
  kernel<Function>(result, swapped, count);
}

// Integers wrap around, as only unsigned ones may in C++.

template <class T>
HWY_INLINE auto bits(T x) {
  return static_cast<std::make_unsigned_t<T>>(x);
}

// clang-format off
template <class T> HWY_INLINE T add(T a, T b) { return static_cast<T>(bits(a) + bits(b)); }
template <class T> HWY_INLINE T subtract(T a, T b) { return static_cast<T>(bits(a) - bits(b)); }
template <class T> HWY_INLINE T multiply(T a, T b) { return static_cast<T>(bits(a) * bits(b)); }
template <class T> HWY_INLINE T minimum(T a, T b) { return b < a ? b : a; }
template <class T> HWY_INLINE T maximum(T a, T b) { return b > a ? b : a; }
template <class T> HWY_INLINE T square(T x) { return multiply(x, x); }
template <class T> HWY_INLINE T negate(T x) { return subtract(T{0}, x); }
template <class T> HWY_INLINE T abs(T x) { return x < 0 ? negate(x) : x; }
template <class T> HWY_INLINE T sign(T x) { return maximum(T{-1}, minimum(x, T{1})); }
template <class T> HWY_INLINE T divide(T a, T b) { return b == 0 ? 0 : b == -1 ? negate(a) : a / b; }

template <class T> HWY_INLINE Boolean equal(T a, T b) { return Boolean{a == b}; }
template <class T> HWY_INLINE Boolean not_equal(T a, T b) { return Boolean{a != b}; }
template <class T> HWY_INLINE Boolean less(T a, T b) { return Boolean{a < b}; }
template <class T> HWY_INLINE Boolean less_equal(T a, T b) { return Boolean{a <= b}; }

HWY_INLINE uint8_t truth(Boolean x) { return x != Boolean{} ? 1 : 0; }
HWY_INLINE Boolean logical_and(Boolean a, Boolean b) { return static_cast<Boolean>(truth(a) & truth(b)); }
HWY_INLINE Boolean logical_or(Boolean a, Boolean b) { return static_cast<Boolean>(truth(a) | truth(b)); }
HWY_INLINE Boolean logical_xor(Boolean a, Boolean b) { return static_cast<Boolean>(truth(a) ^ truth(b)); }
HWY_INLINE Boolean logical_not(Boolean x) { return Boolean{x == Boolean{}}; }
// clang-format on

// Doubles, in which exported models compute their sizes and scales.
namespace doubles {

// clang-format off
HWY_INLINE double add(double a, double b) { return a + b; }
HWY_INLINE double subtract(double a, double b) { return a - b; }
HWY_INLINE double multiply(double a, double b) { return a * b; }
HWY_INLINE double divide(double a, double b) { return a / b; }
HWY_INLINE double minimum(double a, double b) { return __builtin_isnan(b) || b < a ? b : a; }
HWY_INLINE double maximum(double a, double b) { return __builtin_isnan(b) || b > a ? b : a; }
HWY_INLINE double square(double x) { return x * x; }
HWY_INLINE double abs(double x) { return __builtin_fabs(x); }
HWY_INLINE double negate(double x) { return -x; }
HWY_INLINE double sign(double x) { return abs(x) > 0 ? __builtin_copysign(1.0, x) : x; }
HWY_INLINE double sqrt(double x) { return __builtin_sqrt(x); }
HWY_INLINE double round(double x) { return __builtin_nearbyint(x); }
HWY_INLINE double floor(double x) { return __builtin_floor(x); }
HWY_INLINE double ceil(double x) { return __builtin_ceil(x); }
// clang-format on

}  // namespace doubles

/// Narrow floats are compared as integers that are in their order, which spares widening them.
template <NarrowFloat T, auto Compare, bool IfUnordered = false>
HWY_INLINE Boolean compare_narrow(int16_t a, int16_t b) {
  constexpr int16_t infinity = std::is_same_v<T, Bf16> ? 0x7f80 : 0x7c00;
  const auto size = [](int16_t x) { return static_cast<int16_t>(x & 0x7fff); };
  const auto rank = [&](int16_t x) { return x < 0 ? static_cast<int16_t>(-size(x)) : x; };
  const bool ordered = maximum(size(a), size(b)) <= infinity;
  const bool holds = Compare(rank(a), rank(b)) != Boolean{};
  return Boolean{static_cast<bool>(IfUnordered ? holds | !ordered : holds & ordered)};
}

template <class T>
HWY_INLINE T floor_divide(T a, T b) {
  const T quotient = divide(a, b);
  return b != 0 && multiply(quotient, b) != a && (a < 0) != (b < 0) ? quotient - 1 : quotient;
}

/// By masks, since the compiler would move the load of each value into a branch of `?:`, and then not vectorise it.
template <class Bits>
HWY_INLINE Bits blend(bool condition, Bits a, Bits b) {
  const auto mask = static_cast<Bits>(Bits{0} - condition);
  return static_cast<Bits>(b ^ ((a ^ b) & mask));
}

template <class Bits>
HWY_INLINE Bits where(Boolean condition, Bits a, Bits b) {
  return blend(condition != Boolean{}, a, b);
}

// Casts.

HWY_INLINE uint32_t bits_of_float(float x) { return __builtin_bit_cast(uint32_t, x); }
HWY_INLINE float float_of_bits(uint32_t x) { return __builtin_bit_cast(float, x); }

/// A float that is odd unless it is exact, so that rounding it again to fewer bits is as good as rounding once.
HWY_INLINE float odd_float(double x) {
  const auto nearest = static_cast<float>(x);
  const double gained = __builtin_fabs(static_cast<double>(nearest)) - __builtin_fabs(x);
  const uint32_t above = gained > 0;
  const uint32_t below = gained < 0;
  return float_of_bits((bits_of_float(nearest) - above) | above | below);
}

HWY_INLINE float odd_float_of_int(int32_t x) { return odd_float(x); }

HWY_INLINE float odd_float_of_long(int64_t x) {
  // Bits that a double cannot hold are gathered in the lowest one that it can.
  constexpr int64_t low = 0x7ff;
  const bool fits = bits(x) + (uint64_t{1} << 53) < uint64_t{1} << 54;
  return odd_float(static_cast<double>(fits ? x : (x | ((x & low) + low)) & ~low));
}

template <class To, class From>
HWY_INLINE To saturated(From x) {
  using Wide = std::conditional_t<sizeof(To) == 8, int64_t, int32_t>;
  using Limits = std::numeric_limits<To>;
  using Bits = std::conditional_t<sizeof(From) == 8, uint64_t, uint32_t>;
  // Both are exact, as the greatest integer itself may not be.
  constexpr auto least = static_cast<From>(Limits::min());
  constexpr From beyond = static_cast<From>(uint64_t{1} << (Limits::digits - 1)) * 2;
  const bool low = x < least;
  const bool high = x >= beyond;
  const bool inside = (x >= least) & (x < beyond);
  const auto safe = __builtin_bit_cast(From, blend<Bits>(inside, __builtin_bit_cast(Bits, x), 0));
  return static_cast<To>(bits(static_cast<Wide>(safe)) | blend(low, bits(Wide{Limits::min()}), {}) |
                         blend(high, bits(Wide{Limits::max()}), {}));
}

template <class To, class From>
HWY_INLINE To convert(From x) {
  if constexpr (std::is_same_v<To, Boolean>) {
    return Boolean{x != 0};
  } else if constexpr (std::is_same_v<From, Boolean>) {
    return std::min<int32_t>(static_cast<uint8_t>(x), 1);  // As a condition, GCC would not vectorise it for floats.
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    return saturated<To>(x);
  } else {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse): an i8 is a number.
  }
}

template <class To, class From>
void convert_floats(void* result, const void* const* inputs, Index count) {
  convert_rows(static_cast<const From*>(inputs[0]), 0, static_cast<To*>(result), 0, 1, count);
}

ArrayKernel widening(DType from) {
  switch (from) {
    case DType::f16: return convert_floats<float, F16>;
    case DType::bf16: return convert_floats<float, Bf16>;
    case DType::i8: return kernel<convert<int32_t, int8_t>>;
    case DType::u8: return kernel<convert<int32_t, uint8_t>>;
    case DType::i16: return kernel<convert<int32_t, int16_t>>;
    case DType::boolean: return kernel<convert<int32_t, Boolean>>;
    default: return nullptr;
  }
}

/// Null if the two are one type.
template <class To, class From>
constexpr ArrayKernel cast_kernel() {
  if constexpr (std::is_same_v<To, From>) {
    return nullptr;
  } else if constexpr (std::is_same_v<To, int8_t> && std::is_integral_v<From>) {
    return cast_kernel<uint8_t, From>();  // The same low bits.
  } else {
    return kernel<convert<To, From>>;
  }
}

/// To any type but a narrow float.
template <class From>
ArrayKernel cast_from(DType to) {
  switch (to) {
    case DType::f32: return cast_kernel<float, From>();
    case DType::f64: return cast_kernel<double, From>();
    case DType::i8: return cast_kernel<int8_t, From>();
    case DType::u8: return cast_kernel<uint8_t, From>();
    case DType::i16: return cast_kernel<int16_t, From>();
    case DType::i32: return cast_kernel<int32_t, From>();
    case DType::i64: return cast_kernel<int64_t, From>();
    default: return cast_kernel<Boolean, From>();
  }
}

Conversion conversion(DType from, DType to) {
  const DType wide = widened(from);
  if (to == wide) return {nullptr, widening(from)};
  if (to == DType::f16 || to == DType::bf16) {
    const ArrayKernel last = to == DType::f16 ? convert_floats<F16, float> : convert_floats<Bf16, float>;
    switch (from) {
      case DType::f64: return {kernel<odd_float>, last};
      case DType::i64: return {kernel<odd_float_of_long>, last};
      case DType::i32: return {kernel<odd_float_of_int>, last};
      case DType::i16: return {kernel<convert<float, int16_t>>, last};
      case DType::i8: return {kernel<convert<float, int8_t>>, last};
      case DType::u8: return {kernel<convert<float, uint8_t>>, last};
      case DType::boolean: return {kernel<convert<float, Boolean>>, last};
      default: return {widening(from), last};
    }
  }
  // Images and masks, which are worth a single step.
  if (to == DType::f32 && from == DType::u8) return {nullptr, kernel<convert<float, uint8_t>>};
  if (to == DType::f32 && from == DType::boolean) return {nullptr, kernel<convert<float, Boolean>>};
  switch (wide) {
    case DType::f32: return {widening(from), cast_from<float>(to)};
    case DType::i32: return {widening(from), cast_from<int32_t>(to)};
    case DType::f64: return {nullptr, cast_from<double>(to)};
    default: return {nullptr, cast_from<int64_t>(to)};
  }
}

struct Entry {
  std::string_view op;
  DType dtype;
  ArrayKernel kernel;
};

template <class T>
constexpr std::array<Entry, 6> comparisons{{
    {"equal", dtype_of<T>, kernel<equal<T>>},
    {"not_equal", dtype_of<T>, kernel<not_equal<T>>},
    {"less", dtype_of<T>, kernel<less<T>>},
    {"less_equal", dtype_of<T>, kernel<less_equal<T>>},
    {"greater", dtype_of<T>, swapped_kernel<less<T>>},
    {"greater_equal", dtype_of<T>, swapped_kernel<less_equal<T>>},
}};

template <NarrowFloat T, DType Type>
constexpr std::array<Entry, 6> narrow_comparisons{{
    {"equal", Type, kernel<compare_narrow<T, equal<int16_t>>>},
    {"not_equal", Type, kernel<compare_narrow<T, not_equal<int16_t>, true>>},
    {"less", Type, kernel<compare_narrow<T, less<int16_t>>>},
    {"less_equal", Type, kernel<compare_narrow<T, less_equal<int16_t>>>},
    {"greater", Type, swapped_kernel<compare_narrow<T, less<int16_t>>>},
    {"greater_equal", Type, swapped_kernel<compare_narrow<T, less_equal<int16_t>>>},
}};

template <class T>
constexpr std::array<Entry, 11> integer_arithmetic{{
    {"add", dtype_of<T>, kernel<add<T>>},
    {"subtract", dtype_of<T>, kernel<subtract<T>>},
    {"multiply", dtype_of<T>, kernel<multiply<T>>},
    {"divide", dtype_of<T>, kernel<divide<T>>},
    {"floor_divide", dtype_of<T>, kernel<floor_divide<T>>},
    {"minimum", dtype_of<T>, kernel<minimum<T>>},
    {"maximum", dtype_of<T>, kernel<maximum<T>>},
    {"square", dtype_of<T>, kernel<square<T>>},
    {"abs", dtype_of<T>, kernel<abs<T>>},
    {"negate", dtype_of<T>, kernel<negate<T>>},
    {"sign", dtype_of<T>, kernel<sign<T>>},
}};

constexpr std::array<Entry, 14> double_arithmetic{{
    {"add", DType::f64, kernel<doubles::add>},
    {"subtract", DType::f64, kernel<doubles::subtract>},
    {"multiply", DType::f64, kernel<doubles::multiply>},
    {"divide", DType::f64, kernel<doubles::divide>},
    {"minimum", DType::f64, kernel<doubles::minimum>},
    {"maximum", DType::f64, kernel<doubles::maximum>},
    {"square", DType::f64, kernel<doubles::square>},
    {"abs", DType::f64, kernel<doubles::abs>},
    {"negate", DType::f64, kernel<doubles::negate>},
    {"sign", DType::f64, kernel<doubles::sign>},
    {"sqrt", DType::f64, kernel<doubles::sqrt>},
    {"round", DType::f64, kernel<doubles::round>},
    {"floor", DType::f64, kernel<doubles::floor>},
    {"ceil", DType::f64, kernel<doubles::ceil>},
}};

constexpr std::array<Entry, 4> logic{{
    {"logical_and", DType::boolean, kernel<logical_and>},
    {"logical_or", DType::boolean, kernel<logical_or>},
    {"logical_xor", DType::boolean, kernel<logical_xor>},
    {"logical_not", DType::boolean, kernel<logical_not>},
}};

ArrayKernel find(std::string_view op, DType dtype) {
  const std::span<const Entry> tables[] = {comparisons<float>,
                                           narrow_comparisons<Bf16, DType::bf16>,
                                           narrow_comparisons<F16, DType::f16>,
                                           comparisons<double>,
                                           comparisons<int32_t>,
                                           comparisons<int64_t>,
                                           integer_arithmetic<int32_t>,
                                           integer_arithmetic<int64_t>,
                                           double_arithmetic,
                                           logic};
  for (const std::span<const Entry> table : tables) {
    for (const Entry& entry : table) {
      if (entry.dtype == dtype && entry.op == op) return entry.kernel;
    }
  }
  return nullptr;
}

ArrayKernel where_kernel(Index width) {
  switch (width) {
    case 1: return kernel<where<uint8_t>>;
    case 2: return kernel<where<uint16_t>>;
    case 4: return kernel<where<uint32_t>>;
    default: return kernel<where<uint64_t>>;
  }
}

/// Calls `before_line` with the offset of each whole line.
template <class BeforeLine>
HWY_INLINE void stream_lines(const void* from, void* to, Index bytes, const BeforeLine& before_line) {
  const hn::ScalableTag<uint8_t> tag;
  const auto* source = static_cast<const uint8_t*>(from);
  auto* target = static_cast<uint8_t*>(to);
  // Only whole cache lines go around the cache, and only x86 has the instruction.
  const auto to_line = static_cast<Index>(-reinterpret_cast<std::uintptr_t>(to) % cache_line_bytes);
  const Index head = HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4 ? std::min(to_line, bytes) : bytes;
  const Index end = head + ((bytes - head) & -cache_line_bytes);
  if (head > 0) std::memcpy(target, source, static_cast<std::size_t>(head));
  for (Index line = head; line < end; line += cache_line_bytes) {
    before_line(line);
    RANVIER_UNROLL
    for (Index i = 0; i < cache_line_bytes; i += static_cast<Index>(hn::MaxLanes(tag))) {
      hn::Stream(hn::LoadU(tag, source + line + i), tag, target + line + i);
    }
  }
  if (end < bytes) std::memcpy(target + end, source + end, static_cast<std::size_t>(bytes - end));
}

void stream(const void* from, void* to, Index bytes) {
  stream_lines(from, to, bytes, [](Index /*line*/) {});
}

void stream_uncached(const void* from, void* to, Index bytes, const void* next) {
  // A line that is only partly written must be read, and would hold up the stores behind it.
  std::byte* end = static_cast<std::byte*>(to) + bytes;
  if (reinterpret_cast<std::uintptr_t>(end) % cache_line_bytes != 0) __builtin_prefetch(end, 1);
  const Index ahead = std::min(bytes, bytes_fetched_ahead);
  stream_lines(from, to, bytes, [&](Index line) HWY_ATTR {
    const Index later = line + ahead;
    __builtin_prefetch(later < bytes ? static_cast<const std::byte*>(from) + later
                                     : static_cast<const std::byte*>(next) + (later - bytes));
  });
}

void finish_streaming() {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  _mm_sfence();
#endif
}

}  // namespace arrays
}  // namespace

constexpr ArrayKernels array_table{.find = arrays::find,
                                   .where = arrays::where_kernel,
                                   .conversion = arrays::conversion,
                                   .stream = arrays::stream,
                                   .stream_uncached = arrays::stream_uncached,
                                   .finish_streaming = arrays::finish_streaming};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {

const ArrayKernels& array_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, array_table); }

}  // namespace ranvier::detail::cpu
#endif
