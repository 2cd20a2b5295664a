#include "bench/notation.hpp"

#include <algorithm>
#include <iterator>

#include "base/format.hpp"
#include "base/shape.hpp"
#include "bench/text.hpp"

namespace ranvier::tools {
namespace {

using detail::Index;
using detail::require;

constexpr std::string_view digits = "0123456789";
constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyz";

/// Keeps the arithmetic on a window's keys inside 64 bits.
constexpr Index largest_key = Index{1} << 30;

/// Removes the characters of `set` from the front of `text`, and returns them.
std::string_view take(std::string_view& text, std::string_view set) {
  const std::string_view taken = text.substr(0, text.find_first_not_of(set));
  text.remove_prefix(taken.size());
  return taken;
}

/// An `e` begins an exponent only if no letter follows it, as one does in `iw7eps1e-05`.
std::string_view take_number(std::string_view& text) {
  const std::string_view whole = text;
  take(text, "-.0123456789");
  if (text.size() < whole.size() && text.starts_with('e') && text.find_first_of("+-0123456789") == 1) {
    text.remove_prefix(2);
    take(text, digits);
  }
  return whole.substr(0, whole.size() - text.size());
}

struct Axis {
  Index input, output, kernel, stride, dilation, padding, padding_end;
};

Axis read_axis(Keys& keys, char letter, bool transposed) {
  Axis axis{};
  axis.input = keys.required({'i', letter});
  axis.kernel = keys.required({'k', letter});
  axis.stride = keys.optional({'s', letter}, 1).value_or(1);
  axis.dilation = keys.optional({'d', letter}, 0).value_or(0);
  const std::optional<Index> output = keys.optional({'o', letter}, 1);
  const std::optional<Index> padding = keys.optional({'p', letter}, -largest_key);
  const Index extent = (axis.kernel - 1) * (axis.dilation + 1) + 1;
  const Index spread = (axis.input - 1) * axis.stride + extent;
  const Index both_sides = 2 * padding.value_or(0);
  axis.output =
      output.value_or(transposed ? spread - both_sides : (axis.input - extent + both_sides) / axis.stride + 1);
  require(axis.output > 0 || !transposed, "p{}{} leaves nothing of an output of {}", letter, padding.value_or(0),
          spread);
  require(axis.output > 0, "a kernel that spans {} does not fit in i{}{} with padding {}", extent, letter, axis.input,
          padding.value_or(0));
  const Index total_padding = transposed ? spread - axis.output : (axis.output - 1) * axis.stride - axis.input + extent;
  axis.padding = padding.value_or(output ? total_padding / 2 : 0);
  axis.padding_end = total_padding - axis.padding;
  return axis;
}

Sizes parse_sizes(std::string_view text) {
  Sizes sizes;
  for (const std::string_view size : split(text, 'x')) {
    sizes.push_back(parse_integer(size));
    require(sizes.back() >= 0, "a size cannot be {}", sizes.back());
  }
  require(sizes.size() <= max_rank, "{} has {} axes, and the most is {}", text, sizes.size(), max_rank);
  return sizes;
}

}  // namespace

Keys::Keys(std::string_view text) {
  while (take(text, "_"), !text.empty()) {
    const std::string_view key = take(text, letters);
    require(!key.empty(), "expected a key such as ic or kh, but found '{}'", text);
    const std::string_view number = take_number(text);
    require(!number.empty(), "{} needs a number after it", key);
    require(values_.emplace(key, number).second, "{} is given twice", key);
  }
  std::string given;
  for (const char axis : {'d', 'h', 'w'}) {
    const auto is_of_axis = [&](const auto& entry) { return entry.first.size() == 2 && entry.first[1] == axis; };
    if (std::ranges::any_of(values_, is_of_axis)) given += axis;
  }
  axes_ = given == "d" ? "ddd" : given == "h" ? "hh" : given.starts_with('d') ? "dhw" : given;
}

std::optional<Index> Keys::optional(const std::string& key, Index least) {
  const auto found = values_.find(key);
  if (found == values_.end()) return std::nullopt;
  read_.insert(key);
  const Index value = parse_integer(found->second);
  require(value >= least && value <= largest_key, "{} is {}, but must be from {} to {}", key, value, least,
          largest_key);
  return value;
}

Index Keys::required(const std::string& key) {
  const std::optional<Index> value = optional(key, 1);
  if (!value) detail::fail(ErrorCode::invalid_argument, "{} is missing", key);
  return *value;
}

double Keys::real(const std::string& key, double absent) {
  read_.insert(key);
  return values_.contains(key) ? parse_real(values_.at(key)) : absent;
}

Index Keys::batch(const Job& job) {
  const Index own = optional("mb", 0).value_or(2);
  return job.batch != 0 ? job.batch : own;
}

Sizes Keys::image(const Job& job, char side) {
  Sizes sizes{batch(job), required("ic")};
  for (const char axis : axes_) sizes.push_back(required({side, axis}));
  return sizes;
}

void Keys::require_all_read(const Job& job) const {
  for (const auto& [key, value] : values_) require(read_.contains(key), "--{} has no key {}", job.driver, key);
}

void read_window(Keys& keys, bool transposed, Geometry& geometry) {
  require(!keys.axes().empty(), "there is no spatial size: give iw, ih or id");
  for (const char letter : keys.axes()) {
    const Axis axis = read_axis(keys, letter, transposed);
    geometry.sources[0].push_back(axis.input);
    geometry.destination.push_back(axis.output);
    geometry.window.kernel.push_back(axis.kernel);
    geometry.window.stride.push_back(axis.stride);
    geometry.window.dilation.push_back(axis.dilation);
    geometry.window.padding.push_back(axis.padding);
    geometry.window.padding_end.push_back(axis.padding_end);
  }
}

std::vector<Sizes> parse_shapes(std::string_view text) {
  while (text.ends_with('_')) text.remove_suffix(1);
  std::vector<Sizes> shapes;
  for (const std::string_view shape : split(text, ':')) shapes.push_back(parse_sizes(shape));
  return shapes;
}

void read_one_shape(std::string_view text, Job& job) {
  std::vector<Sizes> shapes = parse_shapes(text);
  require(shapes.size() == 1, "--{} takes one shape, as in 4x8x16", job.driver);
  replace_batch(job, shapes);
  job.geometry.destination = shapes[0];
  job.geometry.sources = std::move(shapes);
}

void replace_batch(const Job& job, std::span<Sizes> shapes) {
  if (job.batch == 0) return;
  for (Sizes& shape : shapes) {
    if (&shape == shapes.data() || shape[0] != 1) shape[0] = job.batch;
  }
}

Sizes broadcast(std::span<const Index> a, std::span<const Index> b) {
  const std::optional<Dims> shape = detail::broadcast_shapes(Dims(a), Dims(b));
  if (!shape) detail::fail(ErrorCode::invalid_argument, "{} and {} cannot be broadcast together", Dims(a), Dims(b));
  return {shape->begin(), shape->end()};
}

DType parse_type(std::string_view text) {
  static const std::map<std::string_view, DType> types{{"f32", DType::f32},   {"f64", DType::f64}, {"f16", DType::f16},
                                                       {"bf16", DType::bf16}, {"s8", DType::i8},   {"u8", DType::u8},
                                                       {"s32", DType::i32}};
  const auto found = types.find(text);
  require(found != types.end(), "'{}' is not one of f32, f64, f16, bf16, s8, u8 and s32", text);
  return found->second;
}

std::string parse_tag(std::string_view text) {
  static const std::map<std::string_view, std::string_view> aliases{
      {"nc", "ab"},         {"cn", "ba"},       {"oi", "ab"},       {"io", "ba"},       {"tnc", "abc"},
      {"ntc", "bac"},       {"tn", "ab"},       {"nt", "ba"},       {"ncw", "abc"},     {"nwc", "acb"},
      {"nchw", "abcd"},     {"nhwc", "acdb"},   {"ncdhw", "abcde"}, {"ndhwc", "acdeb"}, {"oiw", "abc"},
      {"owi", "acb"},       {"wio", "cba"},     {"oihw", "abcd"},   {"ohwi", "acdb"},   {"hwio", "cdba"},
      {"oidhw", "abcde"},   {"odhwi", "acdeb"}, {"dhwio", "cdeba"}, {"goiw", "abcd"},   {"goihw", "abcde"},
      {"goidhw", "abcdef"}, {"any", "any"}};
  if (const auto alias = aliases.find(text); alias != aliases.end()) return std::string(alias->second);
  const bool is_blocked = text != lower_case(text) && text.find_first_of(digits) != std::string_view::npos;
  if (is_blocked) return "any";
  require(!text.empty() && text.find_first_not_of("abcdefghx") == std::string_view::npos,
          "'{}' is not any, abx, axb, or letters for the axes from outermost to innermost, such as acdb", text);
  return std::string(text);
}

Dims order_of(std::string_view tag, int rank) {
  const std::string_view axes = letters.substr(0, static_cast<std::size_t>(rank));
  const bool is_open = tag.find('x') != std::string_view::npos;
  std::string spelt;
  for (const char letter : tag) {
    if (letter == 'x') {
      std::ranges::copy_if(axes, std::back_inserter(spelt), [&](char axis) { return tag.find(axis) == tag.npos; });
    } else if (!is_open || letter - 'a' < rank) {
      spelt += letter;
    }
  }
  require(std::ranges::is_permutation(spelt, axes), "the tag {} does not name each of a tensor's {} axes once", tag,
          rank);
  Dims order;
  for (const char letter : spelt) order.push_back(letter - 'a');
  return order;
}

}  // namespace ranvier::tools
