#include "cpu/kernels/top_k.hpp"

#include <algorithm>
#include <bit>
#include <functional>
#include <limits>

#include "cpu/kernels/dispatch.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/top_k.cpp"
#include <hwy/foreach_target.h>

#include "cpu/kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ranvier::detail::cpu::HWY_NAMESPACE {
namespace {

using KeyLanes = hn::RebindToSigned<Floats>;
using KeyVector = hn::Vec<KeyLanes>;

/// Below every float's key.
constexpr std::int32_t no_key = std::numeric_limits<std::int32_t>::min();
/// Up to here, comparing all pairs without a branch is faster than a sort.
constexpr Index most_counted = Index{48} * lanes;

HWY_INLINE KeyVector splat_key(Index key) { return hn::Set(KeyLanes(), static_cast<std::int32_t>(key)); }
HWY_INLINE KeyVector load_keys(const std::int32_t* from) { return hn::LoadU(KeyLanes(), from); }

/// Integers in the order of the floats, or in the opposite one if `flip` is all ones. Zeros are equal, and so are NaNs.
HWY_INLINE KeyVector keys_of(Vector x, KeyVector flip) {
  const KeyVector bits = hn::BitCast(KeyLanes(), hn::Add(x, zero()));
  const KeyVector ordered = hn::Xor(bits, hn::AndNot(splat_key(no_key), hn::BroadcastSignBit(bits)));
  const KeyVector of_nan = splat_key(std::numeric_limits<std::int32_t>::max() - 1);
  return hn::Xor(hn::IfThenElse(hn::RebindMask(KeyLanes(), hn::IsNaN(x)), of_nan, ordered), flip);
}

void make_keys(const float* row, Index count, bool largest, std::int32_t* keys) {
  const KeyVector flip = splat_key(largest ? 0 : -1);
  Index i = 0;
  for (; i + lanes <= count; i += lanes) hn::StoreU(keys_of(load(row + i), flip), KeyLanes(), keys + i);
  if (i == count) return;
  const KeyVector rest = keys_of(Partial(count - i).load(row + i), flip);
  hn::StoreU(hn::IfThenElse(hn::FirstN(KeyLanes(), static_cast<std::size_t>(count - i)), rest, splat_key(no_key)),
             KeyLanes(), keys + i);
}

/// Lists the positions of the `k` largest keys in `order`, which has room for one more. Equal keys keep their order.
void order_by_counting(const std::int32_t* keys, Index count, Index k, std::int32_t* order) {
  for (Index first = 0; first < count; first += lanes) {
    const Index end = HWY_MIN(first + lanes, count);
    const KeyVector own = load_keys(keys + first);
    KeyVector ranks = hn::Zero(KeyLanes());
    const auto count_if_above = [&](Index j, KeyVector bar) HWY_ATTR {
      ranks = hn::IfThenElse(hn::Gt(splat_key(keys[j]), bar), hn::Add(ranks, splat_key(1)), ranks);
    };
    const KeyVector lowered = hn::Sub(own, splat_key(1));  // An equal key wins if it comes earlier.
    for (Index j = 0; j < first; ++j) count_if_above(j, lowered);
    for (Index j = first; j < end; ++j) {
      count_if_above(j, hn::IfThenElse(hn::FirstN(KeyLanes(), static_cast<std::size_t>(j - first + 1)), own, lowered));
    }
    for (Index j = end; j < count; ++j) count_if_above(j, own);
    HWY_ALIGN std::int32_t places[lanes];
    hn::Store(hn::Min(ranks, splat_key(k)), KeyLanes(), places);
    for (Index j = first; j < end; ++j) order[places[j - first]] = static_cast<std::int32_t>(j);
  }
}

/// A key that at least `k` reach. `best` has room for two rows of groups.
std::int32_t threshold_of(const std::int32_t* keys, Index count, Index k, Index groups, std::int32_t* best) {
  for (Index group = 0; group < groups; group += lanes) {
    KeyVector most = load_keys(keys + group);
    for (Index i = group + groups; i < count; i += groups) most = hn::Max(most, load_keys(keys + i));
    hn::StoreU(most, KeyLanes(), best + group);
  }
  if (groups > most_counted) {
    std::nth_element(best, best + k - 1, best + groups, std::greater());
    return best[k - 1];
  }
  order_by_counting(best, groups, k, best + groups);
  return best[best[groups + k - 1]];
}

/// Moves the keys that reach the threshold to the front, lists their places, and returns how many they are. Of
/// those that only equal it, as most of a masked row may, none after the first `k` can be chosen.
Index keep_from(std::int32_t threshold, std::int32_t* keys, Index count, Index k, std::int32_t* places) {
  KeyVector bar = splat_key(threshold - 1);
  Index kept = 0;
  Index ties = 0;
  for (Index first = 0; first < count; first += lanes) {
    std::uint8_t bytes[8] = {};
    hn::StoreMaskBits(KeyLanes(), hn::Gt(load_keys(keys + first), bar), bytes);
    for (unsigned bits = bytes[0] | bytes[1] << 8U; bits != 0; bits &= bits - 1) {
      const Index place = first + std::countr_zero(bits);
      ties += keys[place] == threshold ? 1 : 0;
      keys[kept] = keys[place];
      places[kept++] = static_cast<std::int32_t>(place);
    }
    if (ties >= k) bar = splat_key(threshold);
  }
  return kept;
}

const std::int32_t* select_best(const float* row, Index count, Index k, bool largest, const TopKBuffers& buffers) {
  const auto [keys, places, pairs] = buffers;
  make_keys(row, count, largest, keys);
  const Index groups = round_up(2 * k, lanes);
  const bool filters = count >= 2 * groups;
  if (filters) count = keep_from(threshold_of(keys, count, k, groups, places), keys, count, k, places);

  if (count <= most_counted) {
    std::int32_t order[most_counted + 1];
    order_by_counting(keys, count, k, order);
    for (Index i = 0; i < k; ++i) keys[i] = filters ? places[order[i]] : order[i];
    return keys;
  }
  // The best key is the smallest here, and its place breaks a tie.
  for (Index i = 0; i < count; ++i) {
    const std::uint64_t rank = static_cast<std::uint32_t>(keys[i]) ^ 0x7FFF'FFFFU;
    pairs[i] = rank << 32U | static_cast<std::uint64_t>(filters ? places[i] : i);
  }
  std::nth_element(pairs, pairs + k, pairs + count);
  std::sort(pairs, pairs + k);
  for (Index i = 0; i < k; ++i) keys[i] = static_cast<std::int32_t>(pairs[i]);
  return keys;
}

}  // namespace

constexpr TopKKernels top_k_table{.select = select_best};

}  // namespace ranvier::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ranvier::detail::cpu {

const TopKKernels& top_k_kernels(Isa isa) { return RANVIER_FOR_ISA(isa, top_k_table); }

}  // namespace ranvier::detail::cpu
#endif
