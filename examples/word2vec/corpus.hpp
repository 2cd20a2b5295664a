// A text as a sequence of word numbers.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace word2vec {

struct Corpus {
  /// The vocabulary, commonest first, and how often each word occurs.
  std::vector<std::string> words;
  std::vector<std::int64_t> counts;
  /// The text, as places in `words`.
  std::vector<std::int32_t> text;
};

/// Reads UTF-8 text, which may be gzipped. A word is a run of letters and digits of any script, with their marks and
/// with any apostrophes, underscores and the like between them. It is put in lower case and composed (NFC). Words that
/// occur fewer than `min_count` times are left out.
///
/// A large text often has a few stray bytes, so a word that is not UTF-8 is left out with a warning. More than one such
/// word in 100,000 means another encoding, which is an error.
Corpus read_corpus(const std::filesystem::path& path, std::int64_t min_count);

}  // namespace word2vec
