// Non-maximum suppression.
//
// Detectors suppress all classes in one call by moving each class's boxes to a place of their own. So the boxes that
// are kept are filed by the strips of the plane that they touch, and a candidate meets only its neighbours.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/shape.hpp"
#include "io/onnx/rules/elements.hpp"
#include "io/onnx/rules/families.hpp"

namespace ranvier::detail::onnx {
namespace {

struct Box {
  float top;
  float left;
  float bottom;
  float right;

  float area() const { return (bottom - top) * (right - left); }
  /// Other boxes suppress none, and none suppresses them.
  bool has_area() const { return area() > 0 && area() < std::numeric_limits<float>::infinity(); }
};

Box box_from(const float* v, bool centred) {
  if (centred) return {v[1] - v[3] / 2, v[0] - v[2] / 2, v[1] + v[3] / 2, v[0] + v[2] / 2};
  return {std::min(v[0], v[2]), std::min(v[1], v[3]), std::max(v[0], v[2]), std::max(v[1], v[3])};
}

/// A few boxes, laid out for the compiler to vectorise. Those not yet added are empty.
class BoxBlock {
 public:
  bool full() const { return count_ == width; }
  void add(const Box& box) {
    top_[count_] = box.top;
    left_[count_] = box.left;
    bottom_[count_] = box.bottom;
    right_[count_] = box.right;
    area_[count_++] = box.area();
  }
  bool suppresses(const Box box, float threshold) const {
    const auto least = [](float a, float b) { return a < b ? a : b; };
    const auto most = [](float a, float b) { return a > b ? a : b; };
    const float area = box.area();
    int found = 0;
    for (int i = 0; i < width; ++i) {
      const float down = least(bottom_[i], box.bottom) - most(top_[i], box.top);
      const float across = least(right_[i], box.right) - most(left_[i], box.left);
      const float common = down * across;
      found |= static_cast<int>(down > 0) & static_cast<int>(common / (area + area_[i] - common) > threshold) &
               static_cast<int>(across > 0);
    }
    return found != 0;
  }

 private:
  static constexpr int width = 16;
  float top_[width]{};
  float left_[width]{};
  float bottom_[width]{};
  float right_[width]{};
  float area_[width]{};
  int count_ = 0;
};

class KeptBoxes {
 public:
  /// For boxes among these, of which at most `limit` will be kept.
  KeptBoxes(const std::vector<Box>& boxes, Index limit, float threshold) : threshold_(threshold) {
    double end = -origin_;
    double heights = 0;
    double count = 0;
    for (const Box& box : boxes) {
      if (!box.has_area()) continue;
      origin_ = std::min<double>(origin_, box.top);
      end = std::max<double>(end, box.bottom);
      heights += box.bottom - box.top;
      ++count;
    }
    if (count == 0) return;
    // Strips are as high as two average boxes, so that most boxes are in one, unless that would leave them empty.
    const double most_strips = std::min(count, static_cast<double>(limit)) / 16;
    density_ = std::min(count / (2 * heights), most_strips / (end - origin_));
    strips_.resize(strip_at(end) + 1);
  }

  /// Keeps the box unless one that was kept before overlaps it too much.
  bool offer(const Box& box) {
    if (!box.has_area()) return true;
    const std::span touched = std::span(strips_).first(strip_at(box.bottom) + 1).subspan(strip_at(box.top));
    for (const std::vector<BoxBlock>& strip : touched) {
      if (std::ranges::any_of(strip, [&](const BoxBlock& block) { return block.suppresses(box, threshold_); })) {
        return false;
      }
    }
    for (std::vector<BoxBlock>& strip : touched) {
      if (strip.empty() || strip.back().full()) strip.emplace_back();
      strip.back().add(box);
    }
    return true;
  }

 private:
  std::size_t strip_at(double place) const { return static_cast<std::size_t>((place - origin_) * density_); }

  float threshold_;
  double origin_ = std::numeric_limits<double>::infinity();
  double density_ = 0;
  std::vector<std::vector<BoxBlock>> strips_;
};

/// The lower this is, the earlier a candidate's turn: the best score first, and of equals the first box.
std::uint64_t turn_of(float score, Index box) {
  const auto bits = std::bit_cast<std::uint32_t>(score + 0.0F);
  const std::uint32_t rank = score < 0 ? bits : ~bits & 0x7fff'ffffU;
  return std::uint64_t{rank} << 32U | static_cast<std::uint64_t>(box);
}

struct Suppression {
  Index limit;
  float overlap;
  std::optional<float> least_score;
  bool centred;

  /// The numbers of the boxes that are kept, best first.
  std::vector<Index> operator()(const float* corners, const float* scores, Index count) const {
    std::vector<Index> numbers;
    std::vector<Box> boxes;
    std::vector<std::uint64_t> turns;
    for (Index i = 0; i < count; ++i) {
      if (least_score && !(scores[i] > *least_score)) continue;
      turns.push_back(turn_of(scores[i], std::ssize(boxes)));
      boxes.push_back(box_from(corners + 4 * i, centred));
      numbers.push_back(i);
    }
    KeptBoxes kept(boxes, limit, overlap);
    std::vector<Index> chosen;
    // The limit is often reached early, so candidates are sorted in growing batches.
    auto next = turns.begin();
    for (Index batch = 4 * std::min(limit, count); next != turns.end() && std::ssize(chosen) < limit; batch *= 4) {
      const auto end = next + std::min(batch, turns.end() - next);
      std::nth_element(next, end, turns.end());
      std::sort(next, end);
      for (; next != end && std::ssize(chosen) < limit; ++next) {
        const auto candidate = static_cast<std::uint32_t>(*next);
        if (kept.offer(boxes[candidate])) chosen.push_back(numbers[candidate]);
      }
    }
    return chosen;
  }
};

Results non_max_suppression(Context& node) {
  node.promise(0, DType::i64, {open_dim, 3});
  node.need_data();
  const Dims of_boxes = node.input(0).shape();
  const Dims of_scores = node.input(1).shape();
  require(of_scores.size() == 3 && of_boxes == Dims{of_scores[0], of_scores[2], 4},
          "boxes {} and scores {} must be [batch,boxes,4] and [batch,classes,boxes]", of_boxes, of_scores);
  const Index count = of_scores[2];
  require(count <= std::numeric_limits<std::uint32_t>::max(), "there are {} boxes, but the most is 2^32 - 1", count);
  const Suppression suppress{.limit = node.has(2) ? std::max<Index>(node.integer(2), 0) : 0,
                             .overlap = node.has(3) ? static_cast<float>(node.real(3)) : 0,
                             .least_score = node.has(4) ? std::optional<float>(node.real(4)) : std::nullopt,
                             .centred = node.flag("center_point_box")};
  require(suppress.overlap >= 0 && suppress.overlap <= 1, "iou_threshold is {}, but must be from 0 to 1",
          suppress.overlap);
  const Elements<float> boxes(node.input(0));
  const Elements<float> scores(node.input(1));
  std::vector<Index> rows;
  for (Index list = 0; list * count < scores.size(); ++list) {
    const Index sample = list / of_scores[1];
    for (const Index box : suppress(boxes.begin() + sample * count * 4, scores.begin() + list * count, count)) {
      rows.insert(rows.end(), {sample, list % of_scores[1], box});
    }
  }
  return {Tensor::from_values(rows, {std::ssize(rows) / 3, 3})};
}

}  // namespace

std::span<const Rule> suppression_rules() {
  static constexpr Rule rules[] = {{"NonMaxSuppression", non_max_suppression}};
  return rules;
}

}  // namespace ranvier::detail::onnx
