#include "sampler.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <ranvier/ops/indexing.hpp>
#include <stdexcept>

namespace word2vec {

namespace rv = ranvier;

Sampler::Sampler(const Corpus& corpus, double subsampling, std::int64_t seed) : corpus_(corpus), random_(seed) {
  for (const double count : corpus.counts) {
    const double rarity = subsampling * static_cast<double>(corpus.text.size()) / count;
    keeping_chances_.push_back(subsampling > 0 ? std::min(std::sqrt(rarity) + rarity, 1.0) : 1.0);
    kept_words_ += count * keeping_chances_.back();
  }
}

rv::Tensor Sampler::noise_table() const {
  std::vector<double> ends;
  double total = 0;
  for (const double count : corpus_.counts) ends.push_back(total += std::pow(count, 0.75));
  const auto size = static_cast<double>(std::clamp<std::size_t>(std::bit_ceil(32 * ends.size()), 1 << 16, 1 << 24));
  std::vector<std::int32_t> table;
  for (std::int32_t word = 0; word < std::ssize(ends); ++word)
    table.resize(std::lround(ends[word] / total * size), word);
  return rv::Tensor::from_values(table, {std::ssize(table)});
}

rv::Tensor Sampler::draw_blocks(std::int64_t centres, std::int64_t margin) {
  std::uniform_real_distribution<double> chance;
  std::vector<std::int32_t> kept;
  for (const std::int32_t word : corpus_.text) {
    if (chance(random_) < keeping_chances_[word]) kept.push_back(word);
  }
  if (kept.empty()) throw std::runtime_error("subsampling left no words; try --subsampling=0");
  const std::int64_t blocks = (std::ssize(kept) + centres - 1) / centres;
  for (std::size_t i = 0; std::ssize(kept) < blocks * centres + 2 * margin; ++i) kept.push_back(kept[i]);

  std::vector<std::int64_t> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random_);
  const rv::Tensor words = rv::Tensor::borrow(kept.data(), {std::ssize(kept)}).to(rv::Engine());
  const rv::Tensor overlapping = words.as_strided({blocks, centres + 2 * margin}, {centres, 1});
  return rv::index_select(overlapping, rv::Tensor::from_values(order, {blocks}));
}

}  // namespace word2vec
