// Skip-gram with negative sampling (Mikolov et al., 2013).
#pragma once

#include <cstdint>
#include <ranvier/tensor.hpp>

#include "corpus.hpp"

namespace word2vec {

struct Settings {
  /// That of both tables of vectors: f32 or bf16.
  ranvier::DType dtype = ranvier::DType::f32;
  std::int64_t dimensions = 128;
  /// The farthest context word on either side.
  std::int64_t window = 5;
  /// For each context word.
  std::int64_t negatives = 5;
  /// Words whose share of the text is well above this are thinned out; 0 keeps them all.
  double subsampling = 1e-4;
  std::int64_t epochs = 3;
  /// At the start. It falls linearly to 0.
  double learning_rate = 0.05;
  std::int64_t seed = 0;
};

/// Returns a vector for each word, as [words, dimensions], and prints a line for each epoch.
ranvier::Tensor train(const Corpus& corpus, const Settings& settings);

}  // namespace word2vec
