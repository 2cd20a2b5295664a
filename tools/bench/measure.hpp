// Running one job: checking it, timing it, or timing it against a peer.
#pragma once

#include <optional>
#include <ranvier/tensor.hpp>
#include <string>

#include "bench/job.hpp"
#include "bench/peer.hpp"
#include "machine/ceilings.hpp"
#include "machine/copier.hpp"

namespace ranvier::tools {

struct Timing {
  double seconds = 0;
  /// Planning the shape afresh, without packing weights.
  double create_seconds = 0;
  double flops = 0;
  double bytes = 0;
  std::size_t scratch_bytes = 0;
  /// The least time that the roofline allows, over `seconds`; 0 on a GPU, whose roofline is not measured.
  double ceiling_share = 0;
  /// With cold weights, `bytes` per second over the rate at which memory can be read; else 0.
  double read_share = 0;
};

struct PeerTiming {
  std::string kernel;
  double seconds = 0;
  /// 0 for a copy.
  double create_seconds = 0;
  double speedup = 0;
};

struct Result {
  /// Why the job could not run, failed its check or disagreed with the peer. Empty if all is well.
  std::string failure{};
  std::string kernel{};
  /// In the L2 norm: from the reference in a check, else from the peer.
  std::optional<double> relative_error{};
  std::optional<Timing> timing{};
  std::optional<PeerTiming> peer{};
};

class Bench {
 public:
  /// Jobs are timed against whichever of `peer` and `copier` is not null, or else alone.
  Bench(const Engine& engine, Peer* peer, Copier* copier = nullptr)
      : engine_(engine), peer_(peer), copier_(copier), ceilings_(engine) {}

  /// Whatever goes wrong is in the result.
  Result run(const Job& job);

 private:
  /// With a peer, the results must also agree with each of its plans.
  void check(const Job& job, Result& result) const;
  void time(const Job& job, Result& result);
  void time_on_gpu(const Job& job, Result& result);

  Engine engine_;
  Peer* peer_;
  Copier* copier_;
  Ceilings ceilings_;
};

/// How far apart two results are, for tensors of one type, shape and gapless layout.
struct Difference {
  double relative_error = 0;
  /// Whether rounding explains it, both in the norm and in every element.
  bool acceptable = true;
  /// In any one element.
  double largest = 0;
};
Difference difference_between(const Tensor& ours, const Tensor& theirs);

}  // namespace ranvier::tools
