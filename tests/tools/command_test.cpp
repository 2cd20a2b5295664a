#include "command.hpp"

#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <sstream>

#include "bench/measure.hpp"
#include "tools/support.hpp"

namespace ranvier::tools {
namespace {

struct Outcome {
  int status = 0;
  std::string out{};
  std::string errors{};

  std::vector<nlohmann::json> lines() const {
    std::vector<nlohmann::json> parsed;
    std::istringstream text(out);
    for (std::string line; std::getline(text, line);) parsed.push_back(nlohmann::json::parse(line));
    return parsed;
  }
};

Outcome run(std::string_view line) {
  std::ostringstream out;
  std::ostringstream errors;
  const int status = run_command(words(line), out, errors);
  return {status, out.str(), errors.str()};
}

/// Small problems for every driver and direction, each of which oneDNN can run too.
constexpr std::array every_driver{
    "--conv --dir=FWD_I,FWD_B,BWD_D,BWD_WB --stag=any,abx g2ic8oc12ih9kh3sh2ph1 ic3oc5iw12ow5kw2sw2dw1",
    "--conv --attr-post-ops=sum+relu,mul:f32:per_oc+linear:2:1 ic3oc5id4kd2",
    "--deconv --dir=FWD_I,FWD_B,BWD_D,BWD_WB --stag=any,abx g2ic8oc12ih5kh4sh2ph1 ic3oc5iw6ow12kw3sw2pw1",
    "--deconv --attr-post-ops=sum+relu ic3oc5id3kd2sd2 ic4oc6ih4kh3dh1",
    "--matmul --dir=FWD_I,FWD_B --wtag=any,ba 5x7:7x9 --reset 3x5x7:1x7x9",
    "--ip --dir=FWD_B,BWD_D,BWD_WB mb3ic5ih2oc7",
    "--pool --dir=FWD_I,BWD_D --alg=max,avg_np,avg_p ic5ih8kh3sh2ph1 ic3iw8kw3sw2",
    "--lnorm --dir=FWD_I,FWD_D,BWD_D --flags=,C,CH 3x4x20 --dir=BWD_DW --flags=CH 5x33",
    "--eltwise --dir=FWD_D,BWD_D 3x5x7 --alg=linear --alpha=2 --beta=1 3x5x7",
    "--binary --alg=add,mul 2x3x4x5:1x3 --stag=axb:abx 2x3x4x5:2x3x4x5",
};

TEST(Command, InfoNamesTheInstructionSetAndTheCeilings) {
  const Outcome outcome = run("info");
  EXPECT_EQ(outcome.status, succeeded);
  for (const std::string_view part : {Engine().isa(), version()}) EXPECT_TRUE(contains(outcome.out, part));
  EXPECT_TRUE(contains(outcome.out, "GFLOP/s"));
  EXPECT_TRUE(contains(outcome.out, "Memory bandwidth"));
}

TEST(Command, BadArgumentsRunNothing) {
  for (const char* line :
       {"frobnicate", "info --fast", "bench --matmul 2x2:2x2 2x3:2x3", "bench --op no_such_op/f32:2"}) {
    const Outcome outcome = run(line);
    EXPECT_EQ(outcome.status, bad_usage) << line;
    EXPECT_EQ(outcome.out, "") << line;
    EXPECT_TRUE(contains(outcome.errors, "ranvier: ")) << line;
  }
}

TEST(Command, EveryDriverPassesItsCheck) {
  for (const std::string problems : every_driver) {
    const Outcome outcome = run("bench --mode=C " + problems);
    EXPECT_EQ(outcome.status, succeeded) << outcome.errors;
    EXPECT_TRUE(contains(outcome.out, " passed\n"));
  }
  EXPECT_EQ(run("bench --mode=C --json --op sum,axes=0/f32:9x5").lines().at(0).at("passed"), true);
}

TEST(Command, JsonHasOneLinePerProblemWithTheFixedKeys) {
  const auto lines = run("bench --json --max-ms-per-prb=1 --matmul 2x3:3x4_n\"a\\b\" 1x1:1x1_n\xe9").lines();
  ASSERT_EQ(lines.size(), 2);
  EXPECT_EQ(lines[0].at("problem"), "2x3:3x4_n\"a\\b\"");
  EXPECT_EQ(lines[0].at("name"), "a\\b");
  EXPECT_EQ(lines[0].at("direction"), "FWD_I");
  EXPECT_EQ(lines[0].at("flops"), 2 * 2 * 3 * 4);
  EXPECT_EQ(lines[0].at("bytes"), 4 * (6 + 12 + 8));
  EXPECT_TRUE(lines[0].at("kernel").is_string());
  for (const char* key : {"seconds", "create_seconds", "ceiling_share"}) EXPECT_GT(lines[0].at(key), 0) << key;
  EXPECT_FALSE(lines[0].contains("speedup"));
  EXPECT_EQ(lines[1].at("name"), "\ufffd");
}

TEST(Command, AProblemThatCannotRunIsListedAndTheRestGoOn) {
  const Outcome outcome = run("bench --json --mode=C --matmul --stag=abc 2x3:3x4 2x2x3:2x3x4");
  EXPECT_EQ(outcome.status, problem_failed);
  const auto lines = outcome.lines();
  ASSERT_EQ(lines.size(), 2);
  EXPECT_TRUE(contains(lines[0].at("error").get<std::string>(), "the tag abc"));
  EXPECT_EQ(lines[1].at("passed"), true);
  EXPECT_TRUE(contains(outcome.errors, "--matmul --stag=abc 2x3:3x4: "));
}

TEST(Command, TheTableHasAMeanForEachSetOfOptions) {
  const std::string table = run("bench --max-ms-per-prb=1 --eltwise --mb=1,2 2x8 2x16").out;
  EXPECT_TRUE(contains(table, "--mb=1 | 2 timed"));
  EXPECT_TRUE(contains(table, "--mb=2 | 2 timed"));
  EXPECT_TRUE(contains(table, "geometric mean"));
}

TEST(Peer, OneWrongElementIsADisagreement) {
  const Tensor ours = Tensor::full({100'000}, 1);
  const Tensor theirs = Tensor::full({100'000}, 1.000001);
  EXPECT_TRUE(difference_between(ours, theirs).acceptable);
  for (const float wrong : {1.01F, NAN}) {
    ours.data<float>()[777] = wrong;
    EXPECT_FALSE(difference_between(ours, theirs).acceptable);
  }
}

/// Claims to write the destination, and does not.
class IdlePeer final : public Peer {
  struct IdlePlan final : PeerPlan {
    std::string kernel() const override { return "idle"; }
    void run() override {}
    std::vector<Role> run_and_store() override { return {Role::destination}; }
    void create_again() const override {}
  };
  std::string name() const override { return "idle"; }
  std::vector<std::unique_ptr<PeerPlan>> plan(const Job& /*job*/, const PeerTensors& /*tensors*/) override {
    std::vector<std::unique_ptr<PeerPlan>> plans;
    plans.push_back(std::make_unique<IdlePlan>());
    return plans;
  }
  void rest() override {}
};

TEST(Peer, ADisagreementGivesNoTiming) {
  IdlePeer peer;
  const Result result = Bench(Engine(), &peer).run(jobs_of("--eltwise 4x4")[0]);
  EXPECT_TRUE(contains(result.failure, "disagree"));
  EXPECT_FALSE(result.timing || result.peer);
}

TEST(Peer, OneDnnAgreesOnEveryDriver) {
#ifdef RANVIER_COMMAND_WITH_PEER
  // Only the command itself has the search path that finds the module.
  for (const std::string problems : every_driver) {
    const std::string line = "'" RANVIER_COMMAND_WITH_PEER "' bench --vs=onednn --json --max-ms-per-prb=1 " + problems;
    FILE* pipe = popen(line.c_str(), "r");
    ASSERT_NE(pipe, nullptr);
    Outcome outcome;
    for (int byte = 0; (byte = std::fgetc(pipe)) != EOF;) outcome.out += static_cast<char>(byte);
    EXPECT_EQ(pclose(pipe), 0) << line;
    ASSERT_FALSE(outcome.lines().empty()) << line;
    for (const nlohmann::json& result : outcome.lines()) {
      for (const char* key : {"peer_seconds", "peer_create_seconds", "speedup"})
        EXPECT_GT(result.value(key, 0.0), 0) << result;
    }
  }
#else
  GTEST_SKIP() << "oneDNN was not found; scripts/peers installs it";
#endif
}

TEST(Peer, AMissingModuleSaysHowToGetIt) {
  const Outcome outcome = run("bench --vs=onednn --matmul 2x2:2x2");
  EXPECT_EQ(outcome.status, bad_usage);
  EXPECT_TRUE(contains(outcome.errors, "scripts/peers"));
}

}  // namespace
}  // namespace ranvier::tools
