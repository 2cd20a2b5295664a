#include "bench/notation.hpp"

#include <algorithm>
#include <map>
#include <optional>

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

/// The keys of a problem such as `mb2ic3_ih8`. Each is read once, so that what is left over can be refused.
class Keys {
 public:
  explicit Keys(std::string_view text) {
    while (take(text, "_"), !text.empty()) {
      const std::string_view key = take(text, letters);
      require(!key.empty(), "expected a key such as ic or kh, but found '{}'", text);
      const std::string_view number = take(text, "-0123456789");
      require(!number.empty(), "{} needs an integer after it", key);
      require(values_.emplace(key, parse_integer(number)).second, "{} is given twice", key);
    }
  }

  std::optional<Index> optional(const std::string& key, Index least) {
    const auto entry = values_.extract(key);
    if (entry.empty()) return std::nullopt;
    const Index value = entry.mapped();
    require(value >= least && value <= largest_key, "{} is {}, but must be from {} to {}", key, value, least,
            largest_key);
    return value;
  }

  Index required(const std::string& key) {
    const std::optional<Index> value = optional(key, 1);
    if (!value) detail::fail(ErrorCode::invalid_argument, "{} is missing", key);
    return *value;
  }

  /// For each spatial axis, the letter that its keys end in.
  std::string axes() const {
    std::string given;
    for (const char axis : {'d', 'h', 'w'}) {
      const auto is_of_axis = [&](const auto& entry) { return entry.first.size() == 2 && entry.first[1] == axis; };
      if (std::ranges::any_of(values_, is_of_axis)) given += axis;
    }
    if (given == "d") return "ddd";
    if (given == "h") return "hh";
    return given.starts_with('d') ? "dhw" : given;
  }

  void require_all_read(Driver driver) const {
    if (!values_.empty()) require(false, "--{} has no key {}", name_of(driver), values_.begin()->first);
  }

 private:
  std::map<std::string, Index> values_;
};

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

void read_window(Keys& keys, bool transposed, Geometry& geometry) {
  const std::string axes = keys.axes();
  require(!axes.empty(), "there is no spatial size: give iw, ih or id");
  Axis axis{};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (i == 0 || axes[i] != axes[i - 1]) axis = read_axis(keys, axes[i], transposed);
    geometry.source.push_back(axis.input);
    geometry.destination.push_back(axis.output);
    geometry.window.kernel.push_back(axis.kernel);
    geometry.window.stride.push_back(axis.stride);
    geometry.window.dilation.push_back(axis.dilation);
    geometry.window.padding.push_back(axis.padding);
    geometry.window.padding_end.push_back(axis.padding_end);
  }
}

/// An inner product sums over channels and pixels alike, so they become one axis.
Index read_pixels(Keys& keys) {
  const std::string axes = keys.axes();
  Index pixels = 1;
  Index size = 1;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (i == 0 || axes[i] != axes[i - 1]) size = keys.required({'i', axes[i]});
    pixels = detail::checked_multiply(pixels, size);
  }
  return pixels;
}

Geometry parse_keys(Driver driver, std::string_view text, Index batch) {
  Keys keys(text);
  const Index own_batch = keys.optional("mb", 0).value_or(2);
  if (batch == 0) batch = own_batch;
  Index channels = keys.required("ic");
  const Index output_channels = driver == Driver::pool ? channels : keys.required("oc");
  if (driver == Driver::inner_product) channels = detail::checked_multiply(channels, read_pixels(keys));

  Geometry geometry{.source = {batch, channels}, .destination = {batch, output_channels}};
  if (driver != Driver::inner_product) read_window(keys, driver == Driver::deconv, geometry);
  if (is_convolution(driver)) geometry.groups = keys.optional("g", 1).value_or(1);
  keys.require_all_read(driver);
  require(channels % geometry.groups == 0 && output_channels % geometry.groups == 0,
          "g{} must divide both ic{} and oc{}", geometry.groups, channels, output_channels);
  if (driver != Driver::pool) {
    geometry.weights = {output_channels, channels / geometry.groups};
    if (driver == Driver::deconv) geometry.weights = {channels, output_channels / geometry.groups};
    for (const Index size : geometry.window.kernel) geometry.weights.push_back(size);
  }
  return geometry;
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

Sizes broadcast(std::span<const Index> a, std::span<const Index> b) {
  const std::optional<Dims> shape = detail::broadcast_shapes(Dims(a), Dims(b));
  if (!shape) detail::fail(ErrorCode::invalid_argument, "{} and {} cannot be broadcast together", Dims(a), Dims(b));
  return {shape->begin(), shape->end()};
}

Sizes product_shape(std::span<const Index> a, std::span<const Index> b) {
  require(a.size() >= 2 && a.size() == b.size(), "both sides need the same number of axes, and at least two");
  const std::size_t batch_axes = a.size() - 2;
  require(a.back() == b[batch_axes], "the left side has {} columns, but the right side has {} rows", a.back(),
          b[batch_axes]);
  Sizes shape = broadcast(a.first(batch_axes), b.first(batch_axes));
  shape.insert(shape.end(), {a[batch_axes], b.back()});
  return shape;
}

Geometry parse_shapes(Driver driver, std::string_view text, Index batch) {
  while (text.ends_with('_')) text.remove_suffix(1);
  const std::vector<std::string_view> shapes = split(text, ':');
  const bool has_two_inputs = driver == Driver::matmul || driver == Driver::binary;
  require(has_two_inputs ? shapes.size() == 2 || shapes.size() == 3 : shapes.size() == 1, "--{} takes {}",
          name_of(driver), has_two_inputs ? "two shapes, as in 4x8:8x8" : "one shape, as in 4x8x16");

  Geometry geometry{.source = parse_sizes(shapes[0])};
  geometry.destination = geometry.source;
  if (has_two_inputs) {
    Sizes& second = geometry.weights = parse_sizes(shapes[1]);
    // benchdnn adds missing axes at the end, unlike NumPy.
    if (driver == Driver::binary && second.size() < geometry.source.size()) second.resize(geometry.source.size(), 1);
    require(second.size() == geometry.source.size(), "both sides need the same number of axes");
    geometry.destination =
        driver == Driver::matmul ? product_shape(geometry.source, second) : broadcast(geometry.source, second);
    if (shapes.size() == 3) {
      require(parse_sizes(shapes[2]) == geometry.destination, "the result is {}, not {}", Dims(geometry.destination),
              shapes[2]);
    }
  }
  if (batch != 0) {
    const bool second_is_batched = has_two_inputs && (driver == Driver::binary || geometry.weights.size() > 2);
    if (second_is_batched && geometry.weights[0] != 1) geometry.weights[0] = batch;
    geometry.source[0] = geometry.destination[0] = batch;
  }
  return geometry;
}

std::uint64_t parse_mask(std::string_view text) {
  if (text == "common") return 0;
  if (text == "per_oc") return 2;
  if (text == "per_tensor") return ~std::uint64_t{0};
  require(text.find_first_of(digits) == 0, "'{}' is not common, per_oc, per_tensor or a mask of axes", text);
  return static_cast<std::uint64_t>(parse_integer(text));
}

PostOp parse_post_op(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, ':');
  std::string_view name = parts[0];
  for (const std::string_view prefix : {"eltwise_", "binary_"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  const auto real = [&](std::size_t i, double absent) { return i < parts.size() ? parse_real(parts[i]) : absent; };
  if (name == "sum" && parts.size() <= 2 && real(1, 1) == 1) return {Algorithm::sum};
  if (name == "relu" && parts.size() <= 3 && real(1, 0) == 0) return {Algorithm::relu};
  if (name == "linear" && parts.size() <= 3) return {Algorithm::linear, real(1, 0), real(2, 0)};
  if ((name == "add" || name == "mul") && parts.size() <= 3 && (parts.size() == 1 || parts[1] == "f32")) {
    return {.algorithm = name == "add" ? Algorithm::add : Algorithm::multiply,
            .mask = parts.size() == 3 ? parse_mask(parts[2]) : 0};
  }
  detail::fail(
      ErrorCode::unsupported,
      "'{}' is not supported; the post-ops are sum, relu, linear:ALPHA:BETA, add:f32[:MASK] and mul:f32[:MASK]", text);
}

}  // namespace

Geometry parse_problem(Driver driver, std::string_view text, Index batch) {
  const std::size_t name_at = std::min(text.find('n'), text.size());
  const bool has_keys = is_convolution(driver) || driver == Driver::pool || driver == Driver::inner_product;
  Geometry geometry = (has_keys ? parse_keys : parse_shapes)(driver, text.substr(0, name_at), batch);
  std::string_view name = text.substr(std::min(name_at + 1, text.size()));
  if (name.size() > 1 && name.starts_with('"') && name.ends_with('"')) name = name.substr(1, name.size() - 2);
  geometry.name = name;
  return geometry;
}

DType parse_type(std::string_view text) {
  static const std::map<std::string_view, DType> types{{"f32", DType::f32},   {"f64", DType::f64}, {"f16", DType::f16},
                                                       {"bf16", DType::bf16}, {"s8", DType::i8},   {"u8", DType::u8},
                                                       {"s32", DType::i32}};
  const auto found = types.find(text);
  require(found != types.end(), "'{}' is not one of f32, f64, f16, bf16, s8, u8 and s32", text);
  return found->second;
}

std::vector<PostOp> parse_post_ops(std::string_view text) {
  std::vector<PostOp> post_ops;
  if (text.empty()) return post_ops;
  const std::string lower = lower_case(text);
  for (const std::string_view post_op : split(lower, '+')) post_ops.push_back(parse_post_op(post_op));
  return post_ops;
}

std::string parse_tag(std::string_view text) {
  static const std::map<std::string_view, std::string_view> aliases{
      {"nc", "ab"},       {"cn", "ba"},       {"oi", "ab"},       {"io", "ba"},         {"tnc", "abc"},
      {"ntc", "bac"},     {"ncw", "abc"},     {"nwc", "acb"},     {"nchw", "abcd"},     {"nhwc", "acdb"},
      {"ncdhw", "abcde"}, {"ndhwc", "acdeb"}, {"oiw", "abc"},     {"owi", "acb"},       {"wio", "cba"},
      {"oihw", "abcd"},   {"ohwi", "acdb"},   {"hwio", "cdba"},   {"oidhw", "abcde"},   {"odhwi", "acdeb"},
      {"dhwio", "cdeba"}, {"goiw", "abcd"},   {"goihw", "abcde"}, {"goidhw", "abcdef"}, {"any", "any"}};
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
