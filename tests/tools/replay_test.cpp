#include <nlohmann/json.hpp>
#include <sstream>

#include "command.hpp"
#include "drivers/driver.hpp"
#include "replay/log.hpp"
#include "tools/support.hpp"

namespace ranvier::tools {
namespace {

const std::string product =
    "onednn_verbose,v1,primitive,exec,cpu,matmul,gemm:jit,undef,"
    "src:f32::blocked:ab::f0 wei:f32::blocked:ba::f0 dst:f32::blocked:ab::f0,,,4x8:8x2,";
const std::string product_arguments = "--matmul --dir=FWD_D --dt=f32:f32:f32 --stag=ab --wtag=ba --dtag=ab 4x8:8x2";

LoggedCall only_call(const std::vector<std::string>& lines) {
  const Log log = parse_log(lines);
  EXPECT_EQ(log.calls.size(), 1) << lines.back();
  return log.calls.at(0);
}

/// Or the reason why there are none.
std::string arguments_of(const LoggedCall& call) {
  try {
    std::string joined;
    for (const std::string& argument : bench_arguments(call)) joined += (joined.empty() ? "" : " ") + argument;
    return joined;
  } catch (const Error& error) {
    return error.what();
  }
}

std::string replay(const std::string& log, const std::string& option = "--json", int status = succeeded) {
  const TemporaryFolder folder;
  std::ostringstream out;
  const std::vector<std::string> arguments{"replay", "--max-ms-per-prb=1", option, folder.write("log", log)};
  EXPECT_EQ(run_command(arguments, out, out), status) << out.str();
  return out.str();
}

std::vector<nlohmann::json> json_of(const std::string& text) {
  std::vector<nlohmann::json> parsed;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) parsed.push_back(nlohmann::json::parse(line));
  return parsed;
}

TEST(Log, EveryReleaseReadsTheSame) {
  const std::string oldest = "src_f32::blocked:ab:f0 wei_f32::blocked:ba:f0 dst_f32::blocked:ab:f0";
  const std::string later = "src_f32:a:blocked:ab::f0 wei_f32::blocked:ba::f0 dst_f32:a:blocked:ab::f0";
  const std::string start = "exec,cpu,matmul,gemm:jit,undef,";
  for (const std::string& line : {"dnnl_verbose," + start + oldest + ",,,4x8:8x2,0.5",
                                  "onednn_verbose,1607393146348.667969," + start + oldest + ",,,4x8:8x2,0.5",
                                  "onednn_verbose,primitive," + start + later + ",,,4x8:8x2,0.5", product + "0.5",
                                  "[rank 0] 12:00:01,250 INFO " + product + "0.5 ", product + "0,5",
                                  "\x1b[32m" + product + "0.5\x1b[0m", R"({"log":")" + product + R"(0.5\n","a":1})"}) {
    const LoggedCall call = only_call({line});
    EXPECT_EQ(arguments_of(call), product_arguments) << line;
    EXPECT_DOUBLE_EQ(call.seconds, 5e-4) << line;
  }
}

TEST(Log, TheTemplateNamesTheColumns) {
  const LoggedCall call =
      only_call({"onednn_verbose,v1,primitive,info,template:timestamp,operation,exec_time,extra,primitive,problem_desc",
                 "onednn_verbose,v1,graph,info,template:operation,engine,partition_id",
                 "onednn_verbose,v1,17.5,primitive,exec,2,x,softmax,4x4"});
  EXPECT_EQ(call.primitive, "softmax");
  EXPECT_EQ(call.problem, "4x4");
  EXPECT_DOUBLE_EQ(call.seconds, 2e-3);
}

TEST(Log, RecordsThatShareALineAreAllRead) {
  const Log log = parse_log(std::vector{product + "1" + product + "2"});
  ASSERT_EQ(log.calls.size(), 2);
  EXPECT_DOUBLE_EQ(log.calls[0].seconds + log.calls[1].seconds, 3e-3);
}

TEST(Log, RealLogsGiveTheirProblems) {
  for (const std::string name : {"onednn_2.6.log", "onednn_3.13_timestamps.log"}) {
    const Log log = parse_log(read_lines("tests/tools/logs/" + name));
    ASSERT_EQ(log.calls.size(), 7);
    EXPECT_EQ(log.threads, "2");
    const Job job = parse_request(bench_arguments(log.calls[1])).jobs.at(0);
    EXPECT_EQ(job.geometry.weights, (Sizes{64, 64, 3, 3}));
    EXPECT_EQ(job.direction, Direction::inference);
    EXPECT_TRUE(job.bias);
    EXPECT_EQ(job.post_ops.size(), 2);
    EXPECT_EQ(parse_request(bench_arguments(log.calls[3])).jobs.at(0).driver, "pool");
    EXPECT_EQ(parse_request(bench_arguments(log.calls[5])).jobs.at(0).types.source(), DType::u8);
  }
}

TEST(Log, EveryCallOfAPyTorchRunIsTaken) {
  std::map<std::string_view, int> calls;
  for (const LoggedCall& call : parse_log(read_lines("tests/tools/logs/pytorch_train_and_infer.log")).calls) {
    if (is_needless_reorder(call)) continue;
    const Job job = parse_request(bench_arguments(call)).jobs.at(0);
    EXPECT_NO_THROW(workload_of(job)) << job.options << ' ' << job.text;
    ++calls[job.driver];
  }
  EXPECT_EQ(calls["bnorm"], 20);
  EXPECT_GT(calls["reorder"], 0);
}

TEST(Log, ALineGivesItsDriversOwnOptions) {
  const auto arguments = [](const std::string& columns) {
    return arguments_of(only_call({"onednn_verbose,exec,cpu," + columns + ",1"}));
  };
  const std::string data = "data_f32::blocked:aBcd8b:f0";
  EXPECT_EQ(arguments("batch_normalization,jit,backward," + data + ",,flags:GSR,mb1ic8ih2iw2"),
            "--bnorm --dir=BWD_DW --sdt=f32 --ddt=f32 --stag=axb --dtag=axb --flags=GCHR mb1ic8ih2iw2");
  EXPECT_TRUE(
      contains(arguments("shuffle,ref,forward_training," + data + ",,axis:1 group:4,1x8x2x2"), "--axis=1 --group=4"));
  EXPECT_TRUE(
      contains(arguments("reduction,ref,undef," + data + ",,alg:reduction_norm_lp_sum p:2 eps:0.5,1x8x2x2:1x8x1x1"),
               "--alg=norm_lp_sum --p=2 --eps=0.5"));
}

TEST(Log, AProblemCannotBeAnOption) {
  LoggedCall call = only_call({product + "1"});
  call.problem = "--batch=other";
  EXPECT_TRUE(contains(arguments_of(call), "is not a problem"));
}

const std::string mixed_log = "epoch 1\n" + product + "1\n" + product + "3\n" +
                              "onednn_verbose,exec,cpu,reorder,jit,undef,,,,4x8,0.25\n"
                              "onednn_verbose,exec,cpu,sdpa,jit,forward_training,,,,mb1\a\xe9,8\n"
                              "onednn_verbose,exec:check,cpu,matmul,bad\n"
                              "onednn_verbose,exec,cpu,convol";

TEST(Replay, EveryCallIsAccountedFor) {
  const auto lines = json_of(replay(mixed_log));
  ASSERT_EQ(lines.size(), 4);
  EXPECT_EQ(lines[0].at("reason"), "sdpa is not supported");
  EXPECT_EQ(lines[1].at("problem"), "4x8:8x2");
  EXPECT_EQ(lines[1].at("calls"), 2);
  EXPECT_GT(lines[1].at("seconds"), 0);
  EXPECT_EQ(lines[2].at("line"), 7);
  EXPECT_TRUE(contains(lines[2].at("reason").get<std::string>(), "2 columns"));
  EXPECT_EQ(lines[3].at("replayed").at("seconds"), lines[1].at("seconds"));
  EXPECT_DOUBLE_EQ(lines[3].at("replayed").at("log_seconds"), 4e-3);
  EXPECT_DOUBLE_EQ(lines[3].at("reorders").at("log_seconds"), 0.25e-3);
  EXPECT_DOUBLE_EQ(lines[3].at("not_replayed").at("log_seconds"), 8e-3);
}

TEST(Replay, OnlyAReorderBetweenPlainLayoutsIsRun) {
  const auto reorder = [](const std::string& tag) {
    return "onednn_verbose,exec,cpu,reorder,jit,undef,src_f32::blocked:abc:f0 dst_f32::blocked:" + tag +
           ":f0,,,2x8x3,1\n";
  };
  const auto lines = json_of(replay(reorder("acb") + reorder("aBc8b")));
  ASSERT_EQ(lines.size(), 2);
  EXPECT_EQ(lines[0].at("kind"), "reorder");
  EXPECT_EQ(lines[0].at("calls"), 1);
  EXPECT_EQ(lines[1].at("reorders").at("calls"), 2);
  EXPECT_EQ(lines[1].at("reorders").at("seconds"), lines[0].at("seconds"));
  EXPECT_EQ(lines[1].at("replayed").at("calls"), 0);
}

TEST(Replay, TheTableShowsALogsTextAsText) {
  const std::string table = replay(mixed_log, "--max-ms-per-prb=1");
  EXPECT_TRUE(contains(table, "mb1\\x07\\xe9: sdpa is not supported"));
  EXPECT_TRUE(contains(table, "12.250"));
}

TEST(Replay, ALogSavedOnWindowsReadsTheSame) {
  std::string saved = "\xff\xfe";
  for (const char letter : product + "1\r\n" + product + "3\r\n") saved += {letter, '\0'};
  EXPECT_DOUBLE_EQ(json_of(replay(saved)).back().at("replayed").at("log_seconds"), 4e-3);
}

TEST(Replay, AFileWithNoCallsIsRefused) {
  EXPECT_TRUE(contains(replay("hello\n", "--json", bad_usage), "ONEDNN_VERBOSE=1"));
  EXPECT_TRUE(contains(replay(product + "1", "--fast", bad_usage), "no such option"));
}

}  // namespace
}  // namespace ranvier::tools
