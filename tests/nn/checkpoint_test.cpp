#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "core/support.hpp"

namespace ranvier::test {
namespace {

namespace fs = std::filesystem;

/// A run with all that has state: dropout, batch norm, Adam, a schedule, and a shuffling loader with a short batch.
struct Training {
  nn::Sequential net;
  nn::Optimizer optimizer{
      net.parameters(),
      Adam{},
      0.03,
      {.schedule = nn::sequential_schedule(nn::warmup_schedule(3, 0.1), 3, nn::cosine_schedule(60))}};
  Tensor inputs;
  Tensor labels = argmax(inputs, {.axes = 1});
  nn::Loader loader;
  nn::Checkpoint checkpoint{net.state(), optimizer.state(), loader.state()};
  std::optional<Program> program;

  explicit Training(std::int64_t seed, bool compiled = false, std::int64_t hidden = 8, std::int64_t examples = 38)
      : net(network(seed, hidden)),
        inputs(uniform(random_state(1), {.shape = {examples, 3}, .low = -1})),
        loader({inputs, labels}, {.batch_size = 8, .shuffle = true, .seed = seed}) {
    if (!compiled) return;
    program = Graph::trace({{.shape = {open_dim, 3}}, {.dtype = DType::i64, .shape = open_dim}}, [&](TensorList batch) {
                return learn(batch);
              }).compile();
  }

  static nn::Sequential network(std::int64_t seed, std::int64_t hidden) {
    nn::seed(seed);
    return nn::Sequential(nn::Linear(3, hidden, {.bias = false}), nn::BatchNorm(hidden), Relu{}, nn::Dropout(0.2),
                          nn::Linear(hidden, 3));
  }
  std::vector<Tensor> learn(TensorList batch) {
    optimizer.clear_gradients();
    cross_entropy(net(batch[0]), batch[1]).backward();
    optimizer.step();
    return {};
  }
  int steps() const { return optimizer.steps().item<int>(); }
  void run_to(int end) {
    while (steps() < end) program ? (*program)(loader.next()) : learn(loader.next());
  }

  std::map<std::string, std::string> bits() const {
    std::map<std::string, std::string> all;
    for (const auto& part :
         {checkpoint.model, checkpoint.optimizer, checkpoint.loader, {{"generator", nn::generator()}}}) {
      for (const auto& [name, tensor] : part) {
        const std::vector<double> values = tensor.to_vector<double>();
        all[name].assign(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double));
      }
    }
    return all;
  }
};

std::string bytes_in(const fs::path& file) {
  std::string bytes(fs::file_size(file), '\0');
  std::ifstream(file, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

/// Runs `work` in a child process, and gives how that ended.
int status_of_child(const std::function<void()>& work, const std::function<void(pid_t)>& meanwhile = {}) {
  const pid_t child = fork();
  if (child == 0) {
    try {
      work();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s\n", error.what());
      _exit(1);
    }
    _exit(0);
  }
  if (child > 0 && meanwhile) meanwhile(child);
  int status = -1;
  if (child > 0) waitpid(child, &status, 0);
  return status;
}

bool was_killed(int status) { return WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL; }

class Checkpoint : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder_); }
  void TearDown() override { fs::remove_all(folder_); }

  /// Whether loading fails in this way, and changes nothing.
  testing::AssertionResult is_refused(Training& training, std::string_view text,
                                      ErrorCode code = ErrorCode::invalid_data) const {
    const auto before = training.bits();
    testing::AssertionResult result = throws(code, text, [&] { nn::load_checkpoint(file_, training.checkpoint); });
    return training.bits() == before ? result : testing::AssertionFailure() << "the run was changed";
  }

  fs::path folder_ = fs::temp_directory_path() / ("ranvier-checkpoint-" + std::to_string(getpid()));
  fs::path file_ = folder_ / "run.safetensors";
};

TEST_F(Checkpoint, ARunThatIsKilledAndResumedEndsWithTheSameBits) {
  constexpr int last_step = 40;
  for (const bool compiled : {false, true}) {
    fs::remove(file_);
    // Each child starts from a seed of its own, so all that it has in common with the others comes from the file.
    std::int64_t seed = 1;
    for (const int fatal_step : {8, 16, 29}) {
      std::array<int, 2> progress{};
      ASSERT_EQ(pipe(progress.data()), 0);
      const auto train = [&] {
        Training training(seed, compiled);
        if (fs::exists(file_)) nn::load_checkpoint(file_, training.checkpoint);
        while (training.steps() < fatal_step + 3) {
          training.run_to(training.steps() + 1);
          if (training.steps() == fatal_step && write(progress[1], "", 1) != 1) return;
          if (training.steps() % 4 == 0) nn::save_checkpoint(file_, training.checkpoint);
        }
        sleep(60);
      };
      EXPECT_TRUE(was_killed(status_of_child(train, [&](pid_t child) {
        close(progress[1]);
        char byte = 0;
        if (read(progress[0], &byte, 1) == 1) kill(child, SIGKILL);
        close(progress[0]);
      })));
      ++seed;
    }
    Training resumed(seed, compiled);
    nn::load_checkpoint(file_, resumed.checkpoint);
    EXPECT_TRUE(resumed.steps() == 28 || resumed.steps() == 32);
    resumed.run_to(last_step);
    const auto bits = resumed.bits();
    Training unbroken(1, compiled);
    unbroken.run_to(last_step);
    EXPECT_TRUE(bits == unbroken.bits()) << (compiled ? "compiled" : "eager");
  }
}

TEST_F(Checkpoint, AKillOrAFullDiskInMidSaveLeavesThePreviousFileWhole) {
  Training training(1);
  nn::save_checkpoint(file_, training.checkpoint);
  const std::string before = bytes_in(file_);
  training.run_to(2);
  const auto save_with_room_for = [&](std::size_t bytes, void (*when_full)(int)) {
    return status_of_child([&] {
      std::signal(SIGXFSZ, when_full);
      const rlimit limit{bytes, bytes};
      setrlimit(RLIMIT_FSIZE, &limit);
      _exit(throws(ErrorCode::internal, "left as it was", [&] { nn::save_checkpoint(file_, training.checkpoint); })
                ? 0
                : 2);
    });
  };
  for (const std::size_t room : {std::size_t{0}, before.size() / 2, before.size() - 1}) {
    EXPECT_EQ(save_with_room_for(room, SIG_IGN), 0);
    EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 1);
    EXPECT_TRUE(bytes_in(file_) == before);
  }
  EXPECT_TRUE(was_killed(save_with_room_for(before.size() - 100, [](int) { raise(SIGKILL); })));
  EXPECT_TRUE(bytes_in(file_) == before);
}

TEST_F(Checkpoint, AForkedChildGoesOnWithALoaderThatWasWorkingAhead) {
  nn::Loader loader(9, [](std::span<const std::int64_t>, std::int64_t) { return std::vector<Tensor>(); });
  loader.next();
  EXPECT_EQ(status_of_child([&] {
              while (loader.epoch() < 2) loader.next();
            }),
            0);
}

TEST_F(Checkpoint, TheFileOfVersion1LoadsAndGoesOnTraining) {
  Training resumed(2);
  EXPECT_EQ(nn::load_checkpoint("tests/nn/version_1.safetensors", resumed.checkpoint).at("note"),
            "7 steps from seed 1");
  EXPECT_EQ(resumed.steps(), 7);
  EXPECT_EQ(resumed.loader.epoch(), 1);
  resumed.run_to(12);
  resumed.net.set_training(false);
  // What the run that wrote it went on to.
  EXPECT_NEAR(cross_entropy(resumed.net(resumed.inputs), resumed.labels).item(), 0.72613, 1e-4);
}

TEST_F(Checkpoint, KeepsTheUsersTensorsAndTextAndPassesOverPartsThatAreLeftOut) {
  Training training(1);
  training.checkpoint.extra = {{"best/score", counting({2, 3}).transpose()}, {"none", Tensor::zeros(0)}};
  const std::map<std::string, std::string> text{{"format", "mine"}, {"", "naïve \"x\"\n"}, {"ranvier/version", "9"}};
  nn::save_checkpoint(file_, training.checkpoint, text);
  Training other(2);
  const Tensor score = Tensor::zeros({3, 2});
  const auto before = other.bits();
  EXPECT_EQ(nn::load_checkpoint(file_, {.extra = {{"best/score", score}, {"none", Tensor::zeros(0)}}, .generator = {}}),
            text);
  EXPECT_EQ(score.to_vector(), Floats({0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(other.bits() == before);
  nn::load_weights(file_, other.net.state());
  EXPECT_EQ(other.net.parameters()[0].to_vector(), training.net.parameters()[0].to_vector());
  EXPECT_EQ(other.bits().at("generator"), before.at("generator"));
}

TEST_F(Checkpoint, AMismatchNamesTheTensorAndChangesNothing) {
  Training training(1);
  training.run_to(3);
  nn::save_checkpoint(file_, training.checkpoint);
  Training wider(2, false, 9);
  EXPECT_TRUE(is_refused(wider, "tensor '0.weight' is f32[8,3], but must be f32[9,3]"));
  Training longer(2, false, 8, 40);
  EXPECT_TRUE(is_refused(longer, "tensor 'ranvier/loader/example_count'"));
  Training other(2);
  other.checkpoint.optimizer = nn::Optimizer(other.net.parameters(), Adagrad{}, 1).state();
  EXPECT_TRUE(is_refused(other, "no place for tensor 'ranvier/optimizer/0.average'"));
  other.checkpoint.optimizer = nn::Optimizer(other.net.parameters(), Sgd{.momentum = 0.9}, 1).state();
  EXPECT_TRUE(is_refused(other, "tensor 'ranvier/optimizer/0.velocity' is missing"));
}

TEST_F(Checkpoint, DamageNamesTheTensorAndChangesNothing) {
  nn::save_checkpoint(file_, Training(1).checkpoint, {{"note", "intact"}});
  const std::string whole = bytes_in(file_);
  Training other(2);
  const auto write = [&](const std::string& bytes) { std::ofstream(file_, std::ios::binary) << bytes; };
  const auto replace = [&](std::string_view from, std::string_view to) {
    write(std::string(whole).replace(whole.rfind(from), from.size(), to));
  };
  write(whole.substr(0, whole.size() - 1) + '\x01');
  EXPECT_TRUE(is_refused(other, "tensor 'ranvier/optimizer/rate.0' is damaged"));
  write(whole.substr(0, whole.size() - 1));
  EXPECT_TRUE(is_refused(other, "tensor 'ranvier/optimizer/rate.0' ends at"));
  replace(R"("4.bias")", R"("4.bras")");
  EXPECT_TRUE(is_refused(other, "lost tensor '4.bias'"));
  replace("intact", "intent");
  EXPECT_TRUE(is_refused(other, "its text is damaged"));
  replace(R"(version":"1")", R"(version":"x")");
  EXPECT_TRUE(is_refused(other, "its format version is 'x'"));
  replace(R"(version":"1")", R"(version":"2")");
  EXPECT_TRUE(is_refused(other, "version 2, but this Ranvier reads up to 1", ErrorCode::unsupported));
  safetensors::save(file_, {});
  EXPECT_TRUE(is_refused(other, "not a checkpoint"));
}

TEST_F(Checkpoint, TheChecksumIsThatOfGzip) {
  const std::string_view text = "The quick brown fox jumps over the lazy dog";
  nn::save_weights(file_,
                   {{"w", Tensor::from_values(std::vector<std::uint8_t>(text.begin(), text.end()), text.size())}});
  EXPECT_EQ(safetensors::load(file_).metadata.at("ranvier/crc32/w"), "414fa339");
}

TEST_F(Checkpoint, WeightsOfOthersAreConvertedAndMayNameATiedOneOnce) {
  const Tensor tied = Tensor::zeros(2, DType::bf16).set_requires_grad();
  const nn::NamedTensors model{{"embedding", tied}, {"head", tied}};
  safetensors::save(file_, {{{"embedding", counting(2)}, {"head", counting(2) + 1}}});
  EXPECT_TRUE(
      throws(ErrorCode::invalid_data, "'embedding' and 'head' are tied", [&] { nn::load_weights(file_, model); }));
  safetensors::save(file_, {{{"head", counting(2)}, {"old", counting(1)}}});
  EXPECT_TRUE(throws(ErrorCode::invalid_data, "no place for tensor 'old'", [&] { nn::load_weights(file_, model); }));
  EXPECT_EQ(tied.to_vector(), Floats({0, 0}));
  nn::load_weights(file_, model, {.allow_unused = true});
  EXPECT_EQ(tied.to_vector(), Floats({0, 1}));

  nn::save_weights(file_, model);
  EXPECT_EQ(safetensors::load(file_).tensors.size(), 2);
  const nn::NamedTensors larger{{"embedding", Tensor::zeros(2)}, {"head", Tensor::zeros(2)}, {"new", counting(2)}};
  EXPECT_TRUE(throws(ErrorCode::invalid_data, "'new' is missing", [&] { nn::load_weights(file_, larger); }));
  nn::load_weights(file_, larger, {.allow_missing = true});
  EXPECT_EQ(larger[0].second.to_vector(), Floats({0, 1}));
}

TEST_F(Checkpoint, WeightsMayBeCopiedOverEachOther) {
  const Tensor a = Tensor::full(1, 1);
  const Tensor b = Tensor::full(1, 2);
  nn::load_weights({{"a", b}, {"b", a}}, {{"a", a}, {"b", b}});
  EXPECT_EQ(concat({a, b}).to_vector(), Floats({2, 1}));
}

}  // namespace
}  // namespace ranvier::test
