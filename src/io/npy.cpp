// A .npy file is a magic string, a version, the length of a header, the header as a Python dictionary, and the
// elements.
#include "io/npy.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <ranvier/tensor_files.hpp>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "base/text.hpp"
#include "core/placement.hpp"

namespace ranvier {
namespace detail {
namespace {

constexpr std::string_view npy_magic = "\x93NUMPY";
/// NumPy's own limit is 10,000 bytes.
constexpr std::uint32_t longest_npy_header = 1 << 16;

struct NpyType {
  DType dtype;
  std::string_view code;
};
constexpr std::array<NpyType, 9> npy_types{{{DType::f32, "f4"},
                                            {DType::f64, "f8"},
                                            {DType::f16, "f2"},
                                            {DType::i8, "i1"},
                                            {DType::u8, "u1"},
                                            {DType::i16, "i2"},
                                            {DType::i32, "i4"},
                                            {DType::i64, "i8"},
                                            {DType::boolean, "b1"}}};

/// The three entries, however their writer ordered, spaced and quoted them.
class NpyHeader {
 public:
  explicit NpyHeader(std::string text) : text_(std::move(text)) {
    std::erase_if(text_, [](char letter) { return letter == ' ' || letter == '\t' || letter == '\n'; });
    std::ranges::replace(text_, '"', '\'');
  }

  bool big_endian() const { return value_of("descr").starts_with("'>"); }

  DType dtype() const {
    std::string_view code = value_of("descr");
    if (code.starts_with('[')) fail(ErrorCode::unsupported, "it holds records, not numbers");
    const std::string_view whole = code = enclosed(code, '\'', '\'');
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    const auto* type = std::ranges::find(npy_types, code, &NpyType::code);
    if (type != npy_types.end()) return type->dtype;
    fail(ErrorCode::unsupported,
         "its type is NumPy's '{}', but must be float16, float32, float64, int8, uint8, int16, int32, int64 or bool",
         plain_text(whole));
  }

  bool fortran_order() const {
    const std::string_view value = value_of("fortran_order");
    if (!value.starts_with("True") && !value.starts_with("False")) damaged();
    return value.starts_with("True");
  }

  Dims shape() const {
    Dims sizes;
    for (std::string_view rest = enclosed(value_of("shape"), '(', ')'); !rest.empty();) {
      Index size = 0;
      const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), size);
      if (error != std::errc() || size < 0) damaged();
      if (sizes.size() == max_rank) fail(ErrorCode::unsupported, "it has more than {} axes", max_rank);
      sizes.push_back(size);
      rest.remove_prefix(static_cast<std::size_t>(end - rest.data()));
      if (rest.starts_with('L')) rest.remove_prefix(1);  // As Python 2 wrote it.
      if (rest.starts_with(',')) rest.remove_prefix(1);
    }
    return sizes;
  }

 private:
  [[noreturn]] void damaged() const {
    fail(ErrorCode::invalid_data, "its header is damaged: {}", plain_text(text_.substr(0, 200)));
  }

  /// With all that follows it.
  std::string_view value_of(std::string_view key) const {
    const std::string mark = formatted("'{}':", key);
    const std::size_t place = text_.find(mark);
    if (place == std::string::npos) damaged();
    return std::string_view(text_).substr(place + mark.size());
  }

  std::string_view enclosed(std::string_view text, char open, char close) const {
    const std::size_t end = text.find(close, 1);
    if (!text.starts_with(open) || end == std::string_view::npos) damaged();
    return text.substr(1, end - 1);
  }

  std::string text_;
};

void swap_bytes(const Tensor& tensor) {
  const Index width = bytes_of(tensor.dtype());
  auto* element = static_cast<std::byte*>(tensor.data());
  for (Index left = tensor.element_count(); left > 0; --left, element += width) std::reverse(element, element + width);
}

}  // namespace

Tensor read_npy(ByteSource source, std::uint64_t bytes, const Engine& engine) {
  const auto take = [&](void* to, std::uint64_t count) {
    if (count > bytes) fail(ErrorCode::invalid_data, "it is cut short inside its header");
    source(to, count);
    bytes -= count;
  };
  std::string start(npy_magic.size() + 2, '\0');
  if (bytes >= start.size()) take(start.data(), start.size());
  if (!start.starts_with(npy_magic)) fail(ErrorCode::invalid_data, "it is not in NumPy's .npy format");
  const int version = static_cast<unsigned char>(start[npy_magic.size()]);
  if (version < 1 || version > 3) fail(ErrorCode::unsupported, "it is of version {} of the .npy format", version);
  std::uint32_t length = 0;
  take(&length, version == 1 ? 2 : 4);
  if (length > longest_npy_header) fail(ErrorCode::invalid_data, "its header claims to take {} bytes", length);
  std::string text(length, '\0');
  take(text.data(), length);

  const NpyHeader header(std::move(text));
  const DType dtype = header.dtype();
  const bool reversed = header.fortran_order();
  Dims shape = header.shape();
  if (reversed) std::ranges::reverse(shape);
  Tensor tensor = read_elements(source, bytes, dtype, shape, host_for(engine));
  if (header.big_endian()) swap_bytes(tensor);
  tensor = tensor.to(engine);
  Dims axes;
  for (int axis = shape.size() - 1; axis >= 0; --axis) axes.push_back(axis);
  return reversed ? tensor.permute(axes) : tensor;
}

void write_npy(ByteSink sink, const Tensor& tensor) {
  require(tensor.defined(), "the tensor is absent");
  const auto* type = std::ranges::find(npy_types, tensor.dtype(), &NpyType::dtype);
  if (type == npy_types.end()) {
    fail(ErrorCode::unsupported, "the .npy format has no {}; cast it to f32, or use safetensors", tensor.dtype());
  }
  std::string sizes;
  for (const Index size : tensor.shape()) sizes += formatted("{}, ", size);
  std::string header = formatted("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                 bytes_of(tensor.dtype()) == 1 ? '|' : '<', type->code, sizes);
  // The elements begin at a multiple of 64 bytes.
  constexpr std::size_t before_header = npy_magic.size() + 4;
  header.append(63 - (before_header + header.size()) % 64, ' ').push_back('\n');
  const std::array<std::uint8_t, 4> version_and_length{1, 0, static_cast<std::uint8_t>(header.size()),
                                                       static_cast<std::uint8_t>(header.size() >> 8)};
  sink(npy_magic.data(), npy_magic.size());
  sink(version_and_length.data(), version_and_length.size());
  sink(header.data(), header.size());
  write_elements(sink, tensor);
}

}  // namespace detail

Tensor npy::load(const std::filesystem::path& file, const Engine& engine) {
  Tensor tensor;
  detail::read_file(file, [&](detail::InputFile& input) {
    tensor = detail::read_npy([&](void* to, std::uint64_t count) { input.read(to, count); }, input.size(), engine);
  });
  return tensor;
}

void npy::save(const std::filesystem::path& file, const Tensor& tensor) {
  detail::replace_file(file, [&](detail::ByteSink sink) { detail::write_npy(sink, tensor); });
}

}  // namespace ranvier
