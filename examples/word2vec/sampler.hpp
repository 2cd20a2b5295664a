// Which words a step sees: the text, thinned out and cut into blocks, and the negatives.
#pragma once

#include <random>
#include <ranvier/tensor.hpp>
#include <vector>

#include "corpus.hpp"

namespace word2vec {

class Sampler {
 public:
  /// `corpus` must outlive it.
  Sampler(const Corpus& corpus, double subsampling, std::int64_t seed);

  /// The expected length of the text once it is thinned out.
  double kept_words() const { return kept_words_; }

  /// Words, i32, of which one that is picked evenly is a negative: a word's share follows its count to the power 3/4.
  /// There are at most 2²⁴, as `uniform` has 24 bits.
  ranvier::Tensor noise_table() const;

  /// One epoch, as i32 [blocks, margin + centres + margin], in a random order. Each word that is kept is a centre of
  /// one block. The text's end is joined to its start.
  ranvier::Tensor draw_blocks(std::int64_t centres, std::int64_t margin);

 private:
  const Corpus& corpus_;
  std::mt19937_64 random_;
  std::vector<double> keeping_chances_;
  double kept_words_ = 0;
};

}  // namespace word2vec
