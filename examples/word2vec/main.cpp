// Learns a vector for each word of a text, and writes them in word2vec's text format. skip_gram.cpp has the training.
#include <charconv>
#include <cstdio>
#include <ranvier/stream.hpp>
#include <span>
#include <sstream>
#include <stdexcept>

#include "corpus.hpp"
#include "output_file.hpp"
#include "skip_gram.hpp"

namespace {

namespace fs = std::filesystem;
namespace rv = ranvier;
using word2vec::Corpus;
using word2vec::OutputFile;

constexpr const char* default_input = "/usr/share/dictd/gcide.dict.dz";
constexpr const char* usage = R"(usage: word2vec --output=FILE [OPTION]...
  --output=FILE        where the vectors go, in word2vec's text format
  --input=FILE         UTF-8 text, gzipped or not; by default Debian's dict-gcide
  --dtype=f32          the type of the vectors while they are trained: f32 or bf16
  --dimensions=128     the length of a vector
  --window=5           the farthest context word on either side
  --negatives=5        random words for each context word
  --min-count=5        words that occur less often are left out
  --subsampling=1e-4   words whose share is well above this are thinned out; 0 keeps all
  --epochs=3           passes over the text
  --learning-rate=0.05 at the start; it falls linearly to 0
  --seed=0             gives the same vectors on any number of threads (RANVIER_NUM_THREADS)
  --engine=cpu         where to train: cpu, opencl or cuda
  --save-words=FILE    also writes the text as it was read, for another trainer)";

struct Options {
  fs::path input = default_input;
  fs::path output;
  fs::path saved_words;
  std::int64_t min_count = 5;
  word2vec::Settings settings;
  std::string engine = "cpu";
  bool help = false;
};

template <class Number>
std::string to_text(Number number) {
  char digits[32];
  return {digits, std::to_chars(std::begin(digits), std::end(digits), number).ptr};
}

template <class Number>
void parse_number(const std::string& option, const std::string& text, Number least, Number most, Number& number) {
  std::istringstream in(text);
  if (in >> std::noskipws >> number && in.eof() && number >= least && number <= most) return;
  throw std::runtime_error(option + " takes a " + (std::is_integral_v<Number> ? "whole " : "") + "number from " +
                           to_text(least) + " to " + to_text(most) + ", not '" + text + "'");
}

Options parse_options(std::span<char*> arguments) {
  Options options;
  word2vec::Settings& settings = options.settings;
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    const std::string argument = arguments[i];
    const std::string name = argument.substr(0, argument.find('='));
    const auto value = [&] {
      std::string text = name != argument         ? argument.substr(name.size() + 1)
                         : ++i < arguments.size() ? arguments[i]
                                                  : "";
      if (text.empty()) throw std::runtime_error(name + " needs a value");
      return text;
    };
    const auto count = [&](std::int64_t least, std::int64_t most, std::int64_t& to) {
      parse_number(name, value(), least, most, to);
    };
    if (name == "--input") {
      options.input = value();
    } else if (name == "--output") {
      options.output = value();
    } else if (name == "--save-words") {
      options.saved_words = value();
    } else if (name == "--engine") {
      options.engine = value();
    } else if (name == "--dtype") {
      const std::string type = value();
      if (type != "f32" && type != "bf16") throw std::runtime_error("--dtype takes f32 or bf16, not '" + type + "'");
      settings.dtype = type == "f32" ? rv::DType::f32 : rv::DType::bf16;
    } else if (name == "--dimensions") {
      count(1, 10'000, settings.dimensions);
    } else if (name == "--window") {
      count(1, 100, settings.window);
    } else if (name == "--negatives") {
      count(1, 100, settings.negatives);
    } else if (name == "--min-count") {
      count(1, 1'000'000'000, options.min_count);
    } else if (name == "--epochs") {
      count(1, 1'000'000, settings.epochs);
    } else if (name == "--seed") {
      count(0, INT64_MAX, settings.seed);
    } else if (name == "--subsampling") {
      parse_number(name, value(), 0.0, 1.0, settings.subsampling);
    } else if (name == "--learning-rate") {
      parse_number(name, value(), 1e-9, 1.0, settings.learning_rate);
    } else if (name == "--help" || name == "-h") {
      options.help = true;
    } else {
      throw std::runtime_error("unknown option '" + argument + "'\n" + usage);
    }
  }
  return options;
}

void check_files(const Options& options) {
  if (options.output.empty()) throw std::runtime_error(std::string("--output is needed\n") + usage);
  if (options.input == default_input && !fs::exists(options.input)) {
    throw std::runtime_error(options.input.string() +
                             " is missing. Install Debian's dict-gcide, or give --input=FILE.");
  }
  for (const fs::path& written : {options.output, options.saved_words}) {
    if (written.empty()) continue;
    if (fs::is_regular_file(written) && fs::exists(options.input) && fs::equivalent(written, options.input)) {
      throw std::runtime_error(written.string() + " is the input, and would be overwritten");
    }
    OutputFile::check(written);
  }
}

/// With spaces between them, in lines that are short enough for word2vec and gensim to read whole.
void write_words(const fs::path& path, const Corpus& corpus) {
  constexpr std::size_t line_words = 1000;
  OutputFile file(path);
  for (std::size_t i = 1; i <= corpus.text.size(); ++i) {
    file.write(corpus.words[corpus.text[i - 1]]);
    file.write(i % line_words == 0 || i == corpus.text.size() ? "\n" : " ");
  }
  file.commit();
}

/// The two sizes, and then a line for each word: the word and its numbers, which read back exactly.
void write_vectors(const fs::path& path, const Corpus& corpus, const rv::Tensor& vectors) {
  OutputFile file(path);
  file.write(to_text(vectors.size(0)) + " " + to_text(vectors.size(1)) + "\n");
  for (std::int64_t word = 0; word < vectors.size(0); ++word) {
    std::string line = corpus.words[word];
    for (const float value : vectors.select(0, word).to_vector()) line.append(" ").append(to_text(value));
    file.write(line + "\n");
  }
  file.commit();
}

}  // namespace

int main(int argc, char** argv) try {
  const Options options = parse_options({argv, static_cast<std::size_t>(argc)});
  if (options.help) {
    std::puts(usage);
    return 0;
  }
  check_files(options);
  const rv::Engine host;
  const rv::Engine engine = options.engine == "cpu" ? host : rv::Engine::of_kind(options.engine);
  const rv::StreamScope scope(rv::Stream::default_for(engine));
  const Corpus corpus = word2vec::read_corpus(options.input, options.min_count);
  if (!options.saved_words.empty()) write_words(options.saved_words, corpus);
  std::printf("training on %zu words, %zu distinct (%s, threads: %d)\n", corpus.text.size(), corpus.words.size(),
              std::string(engine.isa()).c_str(), engine.threads());
  std::fflush(stdout);
  write_vectors(options.output, corpus, word2vec::train(corpus, options.settings).to(host));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "word2vec: %s\n", error.what());
  return 1;
}
