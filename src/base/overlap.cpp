#include "base/overlap.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "base/shape.hpp"
#include "base/small_vector.hpp"

namespace ranvier::detail {
namespace {

/// Any multiple of `step` from 0 to `most` times.
struct Term {
  Index step;
  Index most;
};
using Terms = SmallVector<Term, 2 * max_rank + 1>;

void add_term(Terms& terms, Term term) {
  if (term.step == 0 || term.most == 0) return;
  for (Term& other : terms) {
    if (other.step == term.step) {
      other.most += term.most;
      return;
    }
  }
  terms.push_back(term);
}

/// Whether the terms, largest step first, can add up to `target`; also true once the budget is spent.
bool may_reach(std::span<const Term> terms, Index target, int& budget) {
  if (terms.empty()) return target == 0;
  Index rest = 0;
  Index divisor = terms[0].step;
  for (const Term& term : terms.subspan(1)) {
    rest += term.step * term.most;
    divisor = std::gcd(divisor, term.step);
  }
  if (target % divisor != 0) return false;
  const Index step = terms[0].step;
  for (Index times = std::min(terms[0].most, target / step); times >= 0 && target - times * step <= rest; --times) {
    --budget;
    if (budget < 0 || may_reach(terms.subspan(1), target - times * step, budget)) return true;
  }
  return false;
}

}  // namespace

Range addresses_of(const void* data, const TensorSpec& spec) {
  const Range offsets = offset_range(spec);
  const auto address = static_cast<Index>(reinterpret_cast<std::uintptr_t>(data));
  const Index width = bytes_of(spec.dtype);
  return {address + offsets.begin * width, address + offsets.end * width};
}

bool may_overlap(const void* a, const TensorSpec& a_spec, const void* b, const TensorSpec& b_spec) {
  const Range in_a = addresses_of(a, a_spec);
  const Range in_b = addresses_of(b, b_spec);
  if (in_a.empty() || in_b.empty() || in_a.end <= in_b.begin || in_b.end <= in_a.begin) return false;

  // They meet if steps up from a's first byte and steps down from b's last can cover the distance between the two.
  Terms terms;
  for (const TensorSpec* spec : {&a_spec, &b_spec}) {
    const Index width = bytes_of(spec->dtype);
    add_term(terms, {1, width - 1});
    for (int axis = 0; axis < spec->rank(); ++axis) {
      if (spec->shape[axis] > 1) add_term(terms, {std::abs(spec->strides[axis]) * width, spec->shape[axis] - 1});
    }
  }
  std::ranges::sort(terms, std::greater{}, &Term::step);
  int budget = 1 << 16;
  return may_reach(terms, in_b.end - 1 - in_a.begin, budget);
}

bool may_overlap_itself(const TensorSpec& spec) {
  if (element_count(spec.shape) == 0) return false;
  for (int axis = 0; axis < spec.rank(); ++axis) {
    if (spec.shape[axis] == 1) continue;
    const Index stride = std::abs(spec.strides[axis]);
    Index inner_reach = 0;
    for (int other = 0; other < spec.rank(); ++other) {
      const Index other_stride = std::abs(spec.strides[other]);
      if (other != axis && other_stride <= stride) inner_reach += other_stride * (spec.shape[other] - 1);
    }
    if (stride <= inner_reach) return true;
  }
  return false;
}

bool same_elements(const void* a, const TensorSpec& a_spec, const void* b, const TensorSpec& b_spec) {
  if (a != b || a_spec.dtype != b_spec.dtype || a_spec.shape != b_spec.shape) return false;
  for (int axis = 0; axis < a_spec.rank(); ++axis) {
    if (a_spec.shape[axis] > 1 && a_spec.strides[axis] != b_spec.strides[axis]) return false;
  }
  return true;
}

}  // namespace ranvier::detail
