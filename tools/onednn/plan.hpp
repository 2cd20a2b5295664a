// One oneDNN primitive with its memory, and the reorders that stand between it and a job's tensors.
#pragma once

#include <functional>
#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>

#include "bench/peer.hpp"

namespace ranvier::tools::onednn {

/// The layouts that a primitive is asked to work in.
struct Layouts {
  enum class Choice { given, preferred, channels_last, blocks_of_8, blocks_of_16 };
  Choice activations = Choice::given;
  Choice weights = Choice::given;
};

class Plan final : public PeerPlan {
 public:
  Plan(const dnnl::stream& stream, const Job& job, const PeerTensors& tensors, Layouts layouts);

  std::string kernel() const override;
  void run() override;
  std::vector<Role> run_and_store() override;
  void create_again() const override;

  bool is_reference() const;
  /// Whether both come to the same kernel on the same layouts.
  bool same_as(const Plan& other) const;

  // For the functions that set a plan up.

  const dnnl::engine& engine() const { return engine_; }
  dnnl::stream& stream() { return stream_; }
  const dnnl::primitive_attr& attributes() const { return attributes_; }
  bool has(Role role) const { return tensors_.contains(role); }
  /// The job's own tensor.
  dnnl::memory given(Role role) const;
  /// What to ask of the primitive for this tensor. Empty if the job has none.
  dnnl::memory::desc wanted(Role role) const;
  /// A copy of the job's tensor in another layout, made now.
  dnnl::memory converted(Role role, const dnnl::memory::desc& layout);

  /// Creates the primitive. It comes before any argument.
  void create(std::function<dnnl::primitive_desc()> describe);
  /// Each does nothing if the job or the primitive has no such tensor.
  void input(int argument, Role role);
  void output(int argument, Role role);
  /// An argument that is none of the job's tensors.
  void bind(int argument, const dnnl::memory& memory) { arguments_[argument] = memory; }
  dnnl::memory::desc layout_of(int argument) const { return descriptor_.query_md(dnnl::query::exec_arg_md, argument); }

 private:
  struct Reorder {
    dnnl::reorder primitive;
    std::unordered_map<int, dnnl::memory> arguments;
  };

  dnnl::memory::desc given_layout(Role role) const;
  Reorder make_reorder(const dnnl::memory& from, const dnnl::memory& to) const;
  void execute(const std::vector<Reorder>& reorders);
  void add_post_ops();

  dnnl::stream stream_;
  dnnl::engine engine_;
  const Job& job_;
  const PeerTensors& tensors_;
  Layouts layouts_;
  dnnl::primitive_attr attributes_;

  std::function<dnnl::primitive_desc()> describe_;
  dnnl::primitive_desc descriptor_;
  dnnl::primitive primitive_;
  std::unordered_map<int, dnnl::memory> arguments_;
  std::vector<Role> written_;
  std::vector<Reorder> untimed_before_;
  std::vector<Reorder> before_;
  std::vector<Reorder> after_;
  std::vector<Reorder> untimed_after_;
};

/// Creates the job's primitive and names its arguments. Throws `dnnl::error` if oneDNN has none for the plan's layouts.
void set_up(const Job& job, Plan& plan);

dnnl::algorithm algorithm_of(Algorithm algorithm);

}  // namespace ranvier::tools::onednn
