// Trains an LSTM to predict each character of a text file from those before it, and then lets it write.
#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <ranvier/ranvier.hpp>
#include <set>

#include "command_line.hpp"

namespace {

namespace rv = ranvier;
namespace nn = ranvier::nn;

constexpr const char* usage =
    "usage: character_lstm TEXT [--encoding NAME] [--steps N] [--hidden N] [--seed N]\n"
    "                           [--prompt TEXT] [--length N] [--temperature T] [--engine cpu|opencl|cuda]";

constexpr std::int64_t batch_size = 32;
constexpr std::int64_t longest_window = 64;
constexpr std::int64_t embedding_size = 32;

std::string read_file(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  std::string bytes;
  for (int byte = 0; file && (byte = std::getc(file.get())) != EOF;) bytes += static_cast<char>(byte);
  if (!file || std::ferror(file.get())) throw std::runtime_error(path + " cannot be read: " + std::strerror(errno));
  return bytes;
}

/// Converts all of `text`, and says whether that could be done. If not, `result` has what came before the fault.
template <class From, class To>
bool convert(From text, const std::string& from, To& result, const std::string& to) {
  iconv_t converter = iconv_open(to.c_str(), from.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) == -1) throw std::runtime_error("unknown encoding '" + from + "'");
  std::size_t left = text.size() * sizeof text[0];
  result.resize(left);  // No character is shorter than a byte, or longer than four.
  std::size_t room = result.size() * sizeof result[0];
  auto* source = reinterpret_cast<char*>(text.data());
  auto* destination = reinterpret_cast<char*>(result.data());
  iconv(converter, &source, &left, &destination, &room);
  iconv_close(converter);
  result.resize(result.size() - room / sizeof result[0]);
  return left == 0;
}

/// Without a byte order mark, and with "\n" for "\r\n" and "\r".
std::wstring decode(const std::string& bytes, const std::string& encoding, const std::string& name) {
  std::wstring raw;
  if (!convert(bytes, encoding, raw, "WCHAR_T") || raw.find(L'\0') != std::wstring::npos) {
    const auto line = 1 + std::ranges::count(raw.substr(0, raw.find(L'\0')), L'\n');
    throw std::runtime_error(name + " is not " + encoding + " text at line " + std::to_string(line) +
                             "; --encoding names another for the file, such as UTF-16 or CP1252");
  }
  std::wstring text;
  for (std::size_t i = raw.starts_with(L'\uFEFF') ? 1 : 0; i < raw.size(); ++i) {
    if (raw[i] != L'\r' || raw[i + 1] != L'\n') text += raw[i] == L'\r' ? L'\n' : raw[i];
  }
  return text;
}

/// In UTF-8, without the control characters that a terminal would obey.
std::string printable(std::wstring text) {
  const auto is_control = [](wchar_t c) { return (c < 0x20 && c != L'\n' && c != L'\t') || (c >= 0x7F && c < 0xA0); };
  std::ranges::replace_if(text, is_control, L'\uFFFD');
  std::string bytes;
  convert(text, "WCHAR_T", bytes, "UTF-8");
  return bytes;
}

/// The place of each character in the sorted `alphabet`.
rv::Tensor tokens_of(const std::wstring& text, const std::wstring& alphabet) {
  std::vector<std::int32_t> tokens;
  for (const wchar_t character : text) {
    const auto found = std::ranges::lower_bound(alphabet, character);
    if (found == alphabet.end() || *found != character) {
      throw std::runtime_error("the prompt has '" + printable({character}) + "', which is not in the text");
    }
    tokens.push_back(static_cast<std::int32_t>(found - alphabet.begin()));
  }
  return rv::Tensor::from_values(tokens, std::ssize(tokens));
}

class CharacterModel : public nn::Module {
 public:
  CharacterModel(std::int64_t characters, std::int64_t hidden)
      : embedding_(add("embedding", nn::Embedding(characters, embedding_size))),
        lstm_(add("lstm", nn::Lstm(embedding_size, hidden, {.batch_first = true}))),
        output_(add("output", nn::Linear(hidden, characters))) {}

  /// From tokens [N,T] to the logits of the token after each, [N·T,characters]. It carries `state` on.
  rv::Tensor operator()(const rv::Tensor& tokens, nn::RecurrentState& state) {
    const nn::RecurrentOutput result = lstm_(embedding_(tokens), state);
    state = result.state;
    return output_(nn::Flatten(0, 1)(result.output));
  }

 private:
  nn::Embedding& embedding_;
  nn::Lstm& lstm_;
  nn::Linear& output_;
};

void train(CharacterModel& model, const rv::Tensor& tokens, std::int64_t steps, std::int64_t seed) {
  // An example starts at each character. They are views of the text.
  const std::int64_t window = std::min(longest_window, tokens.size(0) - 1);
  const rv::Tensor examples = tokens.as_strided({tokens.size(0) - window, window + 1}, {1, 1});
  nn::Loader loader({examples}, {.batch_size = batch_size, .shuffle = true, .seed = seed});
  nn::Optimizer optimizer(model.parameters(), rv::Adam{}, 0.01,
                          {.schedule = nn::cosine_schedule(steps), .max_norm = 1});

  const auto one_step = [&](rv::TensorList batch) {
    nn::RecurrentState state;
    const rv::Tensor logits = model(batch[0].slice(1, 0, -1), state);
    const rv::Tensor loss = rv::cross_entropy(logits, nn::Flatten(0, 1)(batch[0].slice(1, 1)));
    loss.backward();
    optimizer.step();
    optimizer.clear_gradients();
    return std::vector{loss};
  };
  const rv::Program step =
      rv::Graph::trace({{"examples", rv::DType::i32, {rv::open_dim, window + 1}}}, one_step).compile();

  for (std::int64_t i = 1; i <= steps; ++i) {
    const float loss = step(loader.next())[0].item();
    if (i % 100 == 0 || i == steps) std::fprintf(stderr, "step %lld  loss %.4f\n", static_cast<long long>(i), loss);
  }
}

std::wstring sample(CharacterModel& model, const rv::Tensor& prompt, const std::wstring& alphabet, std::int64_t length,
                    double temperature) {
  const rv::NoGradScope scope;
  nn::RecurrentState state;
  std::wstring text;
  for (rv::Tensor tokens = prompt; std::ssize(text) < length;) {
    const rv::Tensor logits = model(tokens.unsqueeze(0), state).select(0, -1);
    // The largest logit, after Gumbel noise is added, is a draw from their softmax.
    const rv::Tensor draws =
        rv::uniform(rv::advance_random_state(nn::generator()), {.shape = logits.shape(), .low = 1e-7});
    tokens = rv::argmax(logits - temperature * rv::log(-rv::log(draws)), {.keep_dims = true});
    text += alphabet[tokens.item<std::int32_t>()];
  }
  return text;
}

}  // namespace

int main(int argc, char** argv) try {
  const CommandLine options(argc, argv, usage, 1,
                            {{"--encoding", "UTF-8"},
                             {"--steps", "1000"},
                             {"--hidden", "256"},
                             {"--seed", "0"},
                             {"--prompt", ""},
                             {"--length", "500"},
                             {"--temperature", "0.7"},
                             {"--engine", "cpu"}});
  const rv::StreamScope scope(rv::Stream::default_for(rv::Engine::of_kind(options.text("--engine"))));
  const std::int64_t length = options.count("--length");
  const double temperature = options.number("--temperature");
  const std::string& path = options.argument(0);
  const std::wstring text = decode(read_file(path), options.text("--encoding"), path);
  if (text.size() < 2) throw std::runtime_error(path + " has fewer than two characters");
  const std::set<wchar_t> distinct(text.begin(), text.end());
  const std::wstring alphabet(distinct.begin(), distinct.end());
  const std::wstring prompt =
      options.text("--prompt").empty() ? text.substr(0, 1) : decode(options.text("--prompt"), "UTF-8", "the prompt");
  const rv::Tensor prompt_tokens = tokens_of(prompt, alphabet);
  std::fprintf(stderr, "%zu characters, %zu of them distinct\n", text.size(), alphabet.size());

  nn::seed(options.count("--seed"));
  CharacterModel model(std::ssize(alphabet), options.count("--hidden"));
  if (options.count("--steps") > 0)
    train(model, tokens_of(text, alphabet), options.count("--steps"), options.count("--seed"));
  std::puts(printable(prompt + sample(model, prompt_tokens, alphabet, length, temperature)).c_str());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "character_lstm: %s\n", error.what());
  return 1;
}
