// `ranvier bench`.
#pragma once

#include <iosfwd>
#include <span>
#include <string>
#include <string_view>

namespace ranvier::tools {

inline constexpr std::string_view bench_help = R"(Usage: ranvier bench DRIVER [OPTION | PROBLEM]...

Times or checks problems written as for oneDNN's benchdnn. Arguments are read from left to right. An option holds until
it is set again or until --reset, and a comma list runs every combination.

Drivers, each with a problem:
  --conv      mb1ic64oc64_ih56kh3ph1      --matmul    128x768:768x3072
  --ip        mb64ic800oc500              --pool      mb1ic64_ih112kh3sh2ph1
  --lnorm     128x768                     --eltwise   16x64x56x56
  --binary    16x64x56x56:1x64x1x1        --deconv    mb1ic64oc32_ih28kh4sh2ph1
  --op        sum,axes=0/f32:4096x64

Options:
  --mode=P|C                 time (the default), or check against the reference
  --dir=DIRECTION            FWD_I (the default), FWD_D, FWD_B, BWD_D, BWD_W, BWD_WB or BWD_DW
  --dt=TYPE[:TYPE:TYPE]      one type, or source:weights:destination; --sdt and --ddt for --binary
  --stag, --wtag, --dtag     any, abx, axb, or axes from outermost to innermost, such as acdb; --tag is --stag
  --mb=N                     replaces each problem's batch size
  --bia-dt=f32|undef         with a bias, or without
  --attr-post-ops=A+B        sum, relu, linear:ALPHA:BETA, add:f32[:MASK], mul:f32[:MASK]
  --alg=NAME                 auto, direct; max, avg_np, avg_p; relu, linear (with --alpha, --beta); add, mul
  --flags=CH                 layer norm with a scale (C) and a shift (H)
  --max-ms-per-prb=MS        the time to spend on each problem (250)
  --batch=FILE               more arguments, from a file
  --engine=cpu               where to run
  --vs=onednn                also time oneDNN, and compare the results
  --json                     one line of JSON per problem, in place of the table

The exit status is 1 if a problem cannot run, fails its check or disagrees with the peer, and 2 for bad arguments.
)";

int run_bench(std::span<const std::string> arguments, std::ostream& out, std::ostream& errors);

}  // namespace ranvier::tools
