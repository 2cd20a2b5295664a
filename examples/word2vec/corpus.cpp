#include "corpus.hpp"

#include <unicode/locid.h>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/utf8.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace word2vec {
namespace {

constexpr std::int64_t words_per_stray_byte = 100'000;
constexpr char16_t soft_hyphen = 0xAD;
constexpr char16_t curly_apostrophe = 0x2019;
/// What may stand between a word's letters. The last five are for Catalan, Hebrew, Tibetan and Mongolian.
constexpr std::u32string_view inner_signs = U"'_\u00AD\u2019\u00B7\u05F3\u05F4\u0F0B\u180E";

/// What a character does for a word.
enum class Role { none, starts, continues, joins };

/// A negative `character` stands for bytes that are not UTF-8. They stay in their word, which is then left out whole.
Role role_of(UChar32 character) {
  constexpr UChar32 non_joiner = 0x200C;
  constexpr UChar32 joiner = 0x200D;
  if (character < 0) return Role::starts;
  const std::uint32_t category = U_GET_GC_MASK(character);
  if (category & (U_GC_L_MASK | U_GC_N_MASK)) return Role::starts;
  if (category & U_GC_M_MASK || character == non_joiner || character == joiner) return Role::continues;
  return inner_signs.find(static_cast<char32_t>(character)) != std::u32string_view::npos ? Role::joins : Role::none;
}

std::string normalized(std::string_view spelling) {
  UErrorCode status = U_ZERO_ERROR;
  icu::UnicodeString word = icu::UnicodeString::fromUTF8(spelling).toLower(icu::Locale::getRoot());
  word.findAndReplace(soft_hyphen, {}).findAndReplace(curly_apostrophe, u'\'');
  if (const auto* composer = icu::Normalizer2::getNFCInstance(status)) word = composer->normalize(word, status);
  if (U_FAILURE(status)) throw std::runtime_error(std::string("ICU failed: ") + u_errorName(status));
  std::string bytes;
  return word.toUTF8String(bytes);
}

/// Numbers the words of a text in the order in which they first occur.
class Scanner {
 public:
  /// `piece` ends between words.
  void scan(std::string_view piece) {
    std::size_t begin = 0;
    std::size_t end = 0;  // The word so far, if the two differ.
    bool damaged = false;
    const auto finish = [&] {
      if (begin != end && !damaged) add(piece.substr(begin, end - begin));
      if (damaged && damaged_words++ == 0) first_damaged_line = line_;
      begin = end;
      damaged = false;
    };
    for (std::size_t at = 0, next = 0; at < piece.size(); at = next) {
      UChar32 character = 0;
      U8_NEXT(piece, next, piece.size(), character);  // NOLINT(bugprone-inc-dec-in-conditions)
      const Role role = role_of(character);
      if (role == Role::starts && begin == end) begin = at;
      if (role == Role::starts || (role == Role::continues && begin != end)) end = next;
      if (role == Role::none) finish();
      damaged |= character < 0;
      line_ += character == '\n' ? 1 : 0;
    }
    finish();
  }

  Corpus corpus;
  std::int64_t damaged_words = 0;
  std::int64_t first_damaged_line = 0;

 private:
  void add(std::string_view spelling) {
    const auto [known, is_new] = by_spelling_.try_emplace(std::string(spelling));
    if (is_new) known->second = number_of(normalized(spelling));
    corpus.text.push_back(known->second);
    ++corpus.counts[known->second];
  }

  std::int32_t number_of(const std::string& word) {
    const auto [known, is_new] = by_word_.try_emplace(word, static_cast<std::int32_t>(corpus.words.size()));
    if (is_new) {
      corpus.words.push_back(word);
      corpus.counts.push_back(0);
    }
    return known->second;
  }

  std::unordered_map<std::string, std::int32_t> by_spelling_, by_word_;
  std::int64_t line_ = 1;
};

[[noreturn]] void fail(const std::filesystem::path& path, const std::string& problem) {
  throw std::runtime_error(path.string() + " " + problem);
}

/// zlib passes a file that is not gzipped through as it is.
void scan_file(const std::filesystem::path& path, Scanner& scanner) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) fail(path, std::string("cannot be opened: ") + std::strerror(errno));
  std::string buffer(1 << 20, '\0');
  std::string pending;
  for (int count = 0; (count = gzread(file.get(), buffer.data(), buffer.size())) > 0;) {
    const std::string_view block(buffer.data(), count);
    if (block.find('\0') != std::string_view::npos) {
      fail(path, "has zero bytes, so it is not UTF-8 text. If it is UTF-16, convert it: iconv -f utf-16 -t utf-8");
    }
    const std::size_t whole = block.find_last_of(" \t\r\n") + 1;  // 0 if there is none.
    if (whole > 0) {
      scanner.scan(pending.append(block, 0, whole));
      pending.clear();
    }
    pending.append(block, whole);
  }
  int status = Z_OK;
  gzerror(file.get(), &status);
  if (status == Z_ERRNO) fail(path, std::string("cannot be read: ") + std::strerror(errno));
  if (status != Z_OK) fail(path, "is truncated or corrupt: it cannot be decompressed");
  scanner.scan(pending);
}

Corpus commonest_first(Corpus all, std::int64_t min_count) {
  std::vector<std::int32_t> order(all.words.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::int32_t word) { return std::pair(-all.counts[word], word); });

  Corpus kept{.text = std::move(all.text)};
  std::vector<std::int32_t> places(all.words.size(), -1);
  for (const std::int32_t word : order) {
    if (all.counts[word] < min_count) break;
    places[word] = static_cast<std::int32_t>(kept.words.size());
    kept.words.push_back(std::move(all.words[word]));
    kept.counts.push_back(all.counts[word]);
  }
  for (std::int32_t& word : kept.text) word = places[word];
  std::erase(kept.text, -1);
  return kept;
}

}  // namespace

Corpus read_corpus(const std::filesystem::path& path, std::int64_t min_count) {
  Scanner scanner;
  scan_file(path, scanner);
  if (scanner.damaged_words > 0) {
    const std::string damage = "stray bytes in " + std::to_string(scanner.damaged_words) +
                               " of its words, the first on line " + std::to_string(scanner.first_damaged_line);
    if (scanner.damaged_words * words_per_stray_byte > std::ssize(scanner.corpus.text)) {
      fail(path, "is not UTF-8 text: it has " + damage + ". Convert it, as with: iconv -f windows-1252 -t utf-8");
    }
    std::fprintf(stderr, "warning: %s has %s; those are left out\n", path.c_str(), damage.c_str());
  }
  if (scanner.corpus.text.empty()) fail(path, "has no words");

  Corpus corpus = commonest_first(std::move(scanner.corpus), min_count);
  if (corpus.words.size() < 2) {
    fail(path, "has fewer than two words that reach the minimum count of " + std::to_string(min_count));
  }
  return corpus;
}

}  // namespace word2vec
