// Recurrent networks. Each cell is a class of its own, whose constructor takes the tensors that the cell has.
#include <array>
#include <tuple>

#include "onednn/counterparts.hpp"

namespace ranvier::tools::onednn {
namespace {

dnnl::rnn_direction direction_of(const Job& job) {
  using enum dnnl::rnn_direction;
  const std::string& direction = job.words.at("direction");
  if (direction == "concat") return bidirectional_concat;
  if (direction == "sum") return bidirectional_sum;
  return direction == "right2left" ? unidirectional_right2left : unidirectional_left2right;
}

/// `names` are in the order of the constructors, which in a backward one are followed by their gradients.
template <class Forward, class Backward, std::size_t count, class... Activation>
void set_up_cell(const Job& job, Plan& plan, const std::array<const char*, count>& names, Activation... activation) {
  std::array<dnnl::memory::desc, count> forward_layouts;
  std::array<dnnl::memory::desc, 2 * count> backward_layouts;
  for (std::size_t i = 0; i < count; ++i) {
    const std::string name = names[i];
    backward_layouts[i] = plan.wanted(name);
    backward_layouts[count + i] = plan.wanted("diff_" + name);
    // A backward job's weights are transposed, and their gradients lie as a forward pass reads them.
    forward_layouts[i] = backward_layouts[count + i];
  }
  const auto forward = [=, &job, &plan] {
    const auto describe = [&](const auto&... layouts) {
      return typename Forward::primitive_desc(plan.engine(), forward_kind(job), activation..., direction_of(job),
                                              layouts..., plan.attributes());
    };
    return std::apply(describe, forward_layouts);
  };
  if (job.forward()) return plan.create(forward);
  plan.run_forward(forward());
  plan.create([=, &job, &plan, hint = forward()] {
    const auto describe = [&](const auto&... layouts) {
      return typename Backward::primitive_desc(plan.engine(), dnnl::prop_kind::backward, activation...,
                                               direction_of(job), layouts..., hint, plan.attributes());
    };
    return std::apply(describe, backward_layouts);
  });
  plan.accumulates({DNNL_ARG_DIFF_WEIGHTS_LAYER, DNNL_ARG_DIFF_WEIGHTS_ITER, DNNL_ARG_DIFF_WEIGHTS_PEEPHOLE,
                    DNNL_ARG_DIFF_WEIGHTS_PROJECTION, DNNL_ARG_DIFF_BIAS});
}

void set_up_rnn(const Job& job, Plan& plan) {
  constexpr std::array plain{"src", "src_iter", "weights", "weights_iter", "bias", "dst", "dst_iter"};
  constexpr std::array with_attention{"src",          "src_iter", "attention", "weights",
                                      "weights_iter", "bias",     "dst",       "dst_iter"};
  constexpr std::array with_cell{"src",          "src_iter",         "src_iter_c",         "weights",
                                 "weights_iter", "weights_peephole", "weights_projection", "bias",
                                 "dst",          "dst_iter",         "dst_iter_c"};
  const std::string& cell = job.algorithm();
  if (cell == "vanilla_lstm") return set_up_cell<dnnl::lstm_forward, dnnl::lstm_backward>(job, plan, with_cell);
  if (cell == "vanilla_gru") return set_up_cell<dnnl::gru_forward, dnnl::gru_backward>(job, plan, plain);
  if (cell == "lbr_gru") return set_up_cell<dnnl::lbr_gru_forward, dnnl::lbr_gru_backward>(job, plan, plain);
  if (cell == "vanilla_augru") return set_up_cell<dnnl::augru_forward, dnnl::augru_backward>(job, plan, with_attention);
  if (cell == "lbr_augru")
    return set_up_cell<dnnl::lbr_augru_forward, dnnl::lbr_augru_backward>(job, plan, with_attention);
  set_up_cell<dnnl::vanilla_rnn_forward, dnnl::vanilla_rnn_backward>(job, plan, plain,
                                                                     eltwise_algorithm(job.words.at("activation")));
}

}  // namespace

std::vector<Counterpart> recurrent_counterparts() {
  using enum Layouts::Choice;
  return {{.driver = "rnn",
           .set_up = set_up_rnn,
           .layouts = {{given, preferred}, {given, given}},
           .reference_is_fast = true}};
}

}  // namespace ranvier::tools::onednn
