#include "command.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>
#include <tuple>

#include "bench/measure.hpp"
#include "drivers/driver.hpp"
#include "replay/log.hpp"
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

const std::string every_driver = "--batch=tests/tools/every_driver";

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
  // oneDNN's own gradients of the last two are wrong, so they are not in the list.
  for (const std::string& problems :
       {every_driver, std::string("--lnorm --dir=BWD_DW --flags=M,CHM 3x4x20"),
        std::string("--rnn --prop=BWD_DW --alg=vanilla_augru,lbr_augru --direction=left2right,sum l2t3sic5")}) {
    const Outcome outcome = run("bench --mode=C " + problems);
    EXPECT_EQ(outcome.status, succeeded) << outcome.errors;
    EXPECT_TRUE(contains(outcome.out, " passed\n"));
  }
  EXPECT_EQ(run("bench --mode=C --json --op sum,axes=0/f32:9x5").lines().at(0).at("passed"), true);
}

TEST(Command, EveryDriverIsInTheListAndInTheHelpWithAProblemThatItTakes) {
  const std::string listed = run("bench --mode=L " + every_driver).out;
  const std::string help = run("bench --help").out;
  for (const Driver& driver : drivers()) {
    const std::string flag = "--" + std::string(driver.name) + " ";
    EXPECT_TRUE(contains(help, flag));
    EXPECT_EQ(listed.find(flag) != std::string::npos, driver.is_benchdnn) << flag;
    EXPECT_NO_THROW(workload_of(jobs_of(flag + std::string(driver.example)).at(0))) << flag;
  }
}

TEST(Command, ModeLListsTheProblemsAndRunsNone) {
  EXPECT_EQ(run("bench --mode=L --softmax --mb=1,4 2x99999999999").out,
            "--softmax --mb=1 2x99999999999\n--softmax --mb=4 2x99999999999\n");
}

TEST(Command, ACopyIsAPeerForAnyOp) {
  const auto line = run("bench --vs=copy --json --max-ms-per-prb=1 --op add/f32:1000/f32:1000,strides=0").lines().at(0);
  EXPECT_EQ(line.at("bytes"), 4 * 2001);
  EXPECT_GT(line.at("speedup"), 0);
  EXPECT_FALSE(line.contains("peer_create_seconds"));
}

TEST(Command, TheSameProblemInF32IsAPeer) {
  const auto lines = run("bench --vs=f32 --json --max-ms-per-prb=1 --op add/bf16:1000/bf16:1000 --matmul --dt=u8:s8:u8 "
                         "40x64:64x64")
                         .lines();
  ASSERT_EQ(lines.size(), 2);
  EXPECT_EQ(lines[0].at("bytes"), 2 * 3000);
  EXPECT_GT(lines[0].at("speedup"), 0);
  const auto wide = run("bench --json --max-ms-per-prb=1 --matmul 40x64:64x64").lines().at(0);
  EXPECT_EQ(lines[1].at("peer_kernel"), wide.at("kernel"));
  EXPECT_NE(lines[1].at("kernel"), wide.at("kernel"));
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
    std::vector<std::string> run_and_store() override { return {"dst"}; }
    void rotate_weights(std::size_t /*copies*/, const std::function<void*(std::size_t)>& /*allocate*/) override {}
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

TEST(Peer, ADisagreementFailsACheck) {
  IdlePeer peer;
  EXPECT_TRUE(contains(Bench(Engine(), &peer).run(jobs_of("--mode=C --eltwise 4x4")[0]).failure, "disagree on dst"));
}

TEST(Peer, ADisagreementGivesNoTiming) {
  IdlePeer peer;
  const Result result = Bench(Engine(), &peer).run(jobs_of("--eltwise 4x4")[0]);
  EXPECT_TRUE(contains(result.failure, "disagree"));
  EXPECT_FALSE(result.timing || result.peer);
}

#ifdef RANVIER_COMMAND_WITH_PEER
/// Only the command itself has the search path that finds the module.
Outcome run_with_peer(const std::string& arguments, const std::string& environment = "") {
  const std::string line = environment + " '" RANVIER_COMMAND_WITH_PEER "' bench --vs=onednn " + arguments;
  FILE* pipe = popen(line.c_str(), "r");
  if (pipe == nullptr) return {-1};
  Outcome outcome;
  for (int byte = 0; (byte = std::fgetc(pipe)) != EOF;) outcome.out += static_cast<char>(byte);
  outcome.status = pclose(pipe);
  return outcome;
}

TEST(Peer, OneDnnAgreesOnEveryDriver) {
  const Outcome outcome = run_with_peer("--mode=C --json " + every_driver);
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.lines().size(), jobs_of(every_driver).size());
}

TEST(Peer, OneDnnIsTimed) {
  const Outcome outcome =
      run_with_peer("--json --max-ms-per-prb=1 --bnorm --flags=CHA --dir=FWD_D,BWD_DW ic5ih4 --reset --rnn t2sic4");
  EXPECT_EQ(outcome.status, 0);
  ASSERT_EQ(outcome.lines().size(), 3);
  for (const nlohmann::json& result : outcome.lines()) {
    for (const char* key : {"peer_seconds", "peer_create_seconds", "speedup"})
      EXPECT_GT(result.value(key, 0.0), 0) << result;
  }
}

TEST(Peer, OneDnnsOwnLogOfEveryDriverGivesItsProblemsBack) {
  const auto essence = [](Job job) {
    // The peer may permute a reduction's axes.
    if (job.driver == "reduction") {
      std::ranges::sort(job.geometry.sources[0]);
      std::ranges::sort(job.geometry.destination);
    }
    const auto word = [&](const char* name) {
      return job.words.contains(name) && !job.driver.ends_with("conv") ? job.words.at(name) : "";
    };
    return std::tuple(job.driver, job.forward(), word("alg"), word("direction"), word("with-peephole"),
                      job.geometry.sources, job.geometry.destination, job.post_ops.size());
  };
  const std::string printed = run_with_peer("--mode=C --json " + every_driver, "ONEDNN_VERBOSE=1").out;
  const std::vector<std::string_view> lines = split(printed, '\n');
  std::set<decltype(essence(Job{}))> logged;
  for (const LoggedCall& call : parse_log(std::vector<std::string>(lines.begin(), lines.end())).calls) {
    if (is_needless_reorder(call)) continue;
    const Job job = parse_request(bench_arguments(call)).jobs.at(0);
    if (logged.insert(essence(job)).second) {
      EXPECT_NO_THROW(workload_of(job)) << job.options << ' ' << job.text;
    }
  }
  for (const Job& job : jobs_of(every_driver))
    EXPECT_TRUE(logged.contains(essence(job))) << job.options << ' ' << job.text;
}
#else
TEST(Peer, OneDnnAgreesOnEveryDriver) { GTEST_SKIP() << "oneDNN was not found; scripts/peers installs it"; }
#endif

TEST(Peer, AMissingModuleSaysHowToGetIt) {
  const Outcome outcome = run("bench --vs=onednn --matmul 2x2:2x2");
  EXPECT_EQ(outcome.status, bad_usage);
  EXPECT_TRUE(contains(outcome.errors, "scripts/peers"));
}

}  // namespace
}  // namespace ranvier::tools
