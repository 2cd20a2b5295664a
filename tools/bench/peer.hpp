// Another library, to time ours against. It lives in a module of its own, so that the command never depends on it.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "bench/job.hpp"

namespace ranvier::tools {

/// Memory that outlives the peer's use of it.
struct PeerTensor {
  void* data = nullptr;
  DType dtype = DType::none;
  Sizes shape;
  Sizes strides;
  /// Whether the peer may keep it in a layout of its own, and convert it outside the clock.
  bool any_layout = false;
  /// Whether the job writes it.
  bool is_result = false;
  /// Whether its elements are the halves of bytes of its type.
  bool nibbles = false;
};
using PeerTensors = std::map<std::string, PeerTensor>;

/// One way for the peer to do a job, ready to run.
class PeerPlan {
 public:
  virtual ~PeerPlan() = default;

  virtual std::string kernel() const = 0;
  /// All that is inside the clock.
  virtual void run() = 0;
  /// Runs once from what the tensors hold now, and leaves the results in them. Returns the names that it wrote.
  virtual std::vector<std::string> run_and_store() = 0;
  /// From now on, each run takes the next of so many copies of the weights, in memory that outlives the plan.
  virtual void rotate_weights(std::size_t copies, const std::function<void*(std::size_t bytes)>& allocate) = 0;
  /// Creates the main primitive again, with no cache, and drops it.
  virtual void create_again() const = 0;
};

class Peer {
 public:
  virtual ~Peer() = default;

  /// Such as "oneDNN 3.13.0".
  virtual std::string name() const = 0;
  /// Every way that might be its fastest, and at least one. Throws if it cannot do the job.
  virtual std::vector<std::unique_ptr<PeerPlan>> plan(const Job& job, const PeerTensors& tensors) = 0;
  /// Returns when its threads have stopped spinning.
  virtual void rest() = 0;
};

/// What a module exports as `ranvier_make_peer`. `max_isa` is one of our names, or null for no limit.
using MakePeer = Peer*(int threads, const char* max_isa);

/// Throws, saying how to get the peer, if its module was not built.
std::unique_ptr<Peer> load_peer(const std::string& name, int threads, const char* max_isa);

}  // namespace ranvier::tools
