// benchdnn's notation for problems, types and layouts. Each function throws on text that it cannot read.
#pragma once

#include <map>
#include <optional>
#include <ranvier/dims.hpp>
#include <set>
#include <span>

#include "bench/job.hpp"

namespace ranvier::tools {

/// The keys of a problem such as `mb2ic3_ih8`. It notes those that are read, so that the rest can be refused.
class Keys {
 public:
  explicit Keys(std::string_view text);

  std::optional<std::int64_t> optional(const std::string& key, std::int64_t least);
  std::int64_t required(const std::string& key);
  double real(const std::string& key, double absent);
  /// `mb`, unless the job replaces it.
  std::int64_t batch(const Job& job);
  /// For each spatial axis, the letter that its keys end in: `h` alone means a square, and `d` alone a cube.
  const std::string& axes() const { return axes_; }
  /// [mb,ic,...], with the spatial sizes whose keys begin with `side`.
  Sizes image(const Job& job, char side = 'i');

  void require_all_read(const Job& job) const;

 private:
  std::map<std::string, std::string> values_;
  std::set<std::string> read_;
  std::string axes_;
};

/// Fills in the window, and appends its axes to the source and the destination.
void read_window(Keys& keys, bool transposed, Geometry& geometry);

/// Such as `128x768:768x3072`.
std::vector<Sizes> parse_shapes(std::string_view text);
/// A problem that is the shape of both the source and the destination.
void read_one_shape(std::string_view text, Job& job);
/// Applies `--mb` to the first axis of the first shape, and of any other that is not broadcast along it.
void replace_batch(const Job& job, std::span<Sizes> shapes);
Sizes broadcast(std::span<const std::int64_t> a, std::span<const std::int64_t> b);

DType parse_type(std::string_view text);

/// A tag in its plain spelling: `nhwc` gives `acdb`, and a blocked tag, which is private to oneDNN, gives `any`.
std::string parse_tag(std::string_view text);

/// The axes from outermost to innermost, for a plain tag other than `any`.
Dims order_of(std::string_view tag, int rank);

}  // namespace ranvier::tools
