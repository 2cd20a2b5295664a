// One oneDNN primitive with its memory, and the reorders that stand between it and a job's tensors.
#pragma once

#include <functional>
#include <oneapi/dnnl/dnnl.hpp>
#include <span>
#include <unordered_map>

#include "bench/peer.hpp"

namespace ranvier::tools::onednn {

/// The layouts that a primitive is asked to work in.
struct Layouts {
  enum class Choice { given, preferred, row_major, channels_last, blocks_of_8, blocks_of_16 };
  Choice activations = Choice::given;
  Choice weights = Choice::given;
};

class Plan final : public PeerPlan {
 public:
  struct Call {
    dnnl::primitive primitive;
    std::unordered_map<int, dnnl::memory> arguments{};
  };

  /// `set_up` creates the primitive. Each argument that it leaves unbound is then the job's tensor of that name. Throws
  /// `dnnl::error` if oneDNN has no primitive for these layouts.
  Plan(const dnnl::stream& stream, const Job& job, PeerTensors tensors, Layouts layouts,
       void (*set_up)(const Job&, Plan&));

  std::string kernel() const override;
  void run() override;
  std::vector<std::string> run_and_store() override;
  void rotate_weights(std::size_t copies, const std::function<void*(std::size_t)>& allocate) override;
  void create_again() const override;

  bool is_reference() const;
  /// Whether both come to the same kernel on the same layouts.
  bool same_as(const Plan& other) const;

  // For the functions that set a plan up.

  const dnnl::engine& engine() const { return engine_; }
  dnnl::primitive_attr& attributes() { return attributes_; }
  Layouts layouts() const { return layouts_; }
  bool has(const std::string& name) const { return tensors_.contains(name); }
  /// To give it the axes that oneDNN expects.
  PeerTensor& tensor(const std::string& name) { return tensors_.at(name); }
  /// The job's own tensor.
  dnnl::memory given(const std::string& name) const;
  /// What to ask of the primitive for this tensor. A tensor and its gradient stand in for each other, and if the job
  /// has neither, it is empty.
  dnnl::memory::desc wanted(const std::string& name) const;

  /// Runs a forward pass now, and keeps what it writes for the backward one.
  void run_forward(const dnnl::primitive_desc& forward);
  void create(std::function<dnnl::primitive_desc()> describe);
  dnnl::memory::desc layout_of(int argument) const;
  /// The job's tensor in this layout, with whatever reorders that takes.
  dnnl::memory input(const std::string& name, const dnnl::memory::desc& layout);
  dnnl::memory output(const std::string& name, const dnnl::memory::desc& layout);
  void bind(int argument, const dnnl::memory& memory) { main_.arguments[argument] = memory; }
  /// For `rotate_weights`. `input` does this by itself.
  void count_as_weights(const dnnl::memory& memory) { weights_.push_back({memory}); }
  /// Other primitives inside the clock, where oneDNN needs more than one.
  void run_first(Call call) { first_.push_back(std::move(call)); }
  void run_last(Call call) { last_.push_back(std::move(call)); }
  /// Results that the primitive adds to. They are cleared only for the comparison, outside the clock.
  void accumulates(std::vector<int> arguments) { sums_ = std::move(arguments); }

 private:
  dnnl::memory::desc given_layout(const std::string& name) const;
  /// `from` itself, or a copy made now.
  dnnl::memory converted(const dnnl::memory& from, const dnnl::memory::desc& layout);
  static Call make_reorder(const dnnl::memory& from, const dnnl::memory& to);
  void execute(std::span<const Call> calls);
  void add_post_ops();
  void add_quantization();
  void bind_the_rest();
  void clear_sums();

  dnnl::stream stream_;
  dnnl::engine engine_;
  const Job& job_;
  PeerTensors tensors_;
  Layouts layouts_;
  dnnl::primitive_attr attributes_;

  std::function<dnnl::primitive_desc()> describe_;
  dnnl::primitive_desc descriptor_;
  std::unordered_map<int, dnnl::memory> saved_;
  std::vector<int> sums_;
  std::vector<std::string> written_;

  struct Rotating {
    dnnl::memory memory;
    std::vector<void*> copies{};
  };
  std::vector<Rotating> weights_;
  std::size_t runs_ = 0;

  // In the order in which they run.
  std::vector<Call> untimed_before_;
  std::vector<Call> reorders_before_;
  std::vector<Call> first_;
  Call main_;
  std::vector<Call> last_;
  std::vector<Call> reorders_after_;
  std::vector<Call> untimed_after_;
};

}  // namespace ranvier::tools::onednn
