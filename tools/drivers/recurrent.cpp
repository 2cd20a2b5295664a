// --rnn. The job's tensors have oneDNN's shapes, with an axis each for the layers and the directions. Our parameters
// are copied out of them before the clock, and our gradients into them after it.
#include <cmath>
#include <utility>

#include "base/format.hpp"
#include "bench/notation.hpp"
#include "drivers/driver.hpp"

namespace ranvier::tools {
namespace {

using detail::formatted;
using detail::Index;
using detail::require;

void read_rnn(std::string_view text, Job& job) {
  Keys keys(text);
  for (const char* name : {"l", "t"}) {
    const Index own = keys.optional(name, 1).value_or(1);
    if (job.integer(name) == 0) job.numbers[name] = {static_cast<double>(own)};
  }
  const Index batch = keys.batch(job);
  const Index state = keys.required("sic");
  const Index inputs = keys.optional("slc", 1).value_or(state);
  const Index hidden = keys.optional("dhc", 1).value_or(state);
  const Index outputs = keys.optional("dic", 1).value_or(hidden);
  keys.require_all_read(job);
  const bool projects = job.words.at("with-projection") == "true";
  require(job.algorithm() == "vanilla_lstm" || (!projects && job.words.at("with-peephole") == "false"),
          "only vanilla_lstm has peepholes and a projection");
  require(state == outputs, "sic{} must equal dic{}, since one step's state is the next one's", state, outputs);
  require(projects || outputs == hidden, "dic{} must equal dhc{} without a projection", outputs, hidden);
  constexpr Index most_layers = 256;
  require(job.integer("l") <= most_layers, "l{} is too many layers; the most is {}", job.integer("l"), most_layers);
  require(job.integer("l") == 1 || inputs == outputs, "slc{} must equal dic{} in a stack of layers", inputs, outputs);
  job.numbers["dhc"] = {static_cast<double>(hidden)};
  job.geometry = {.sources = {{job.integer("t"), batch, inputs}},
                  .destination = {job.integer("t"), batch, (job.words.at("direction") == "concat" ? 2 : 1) * outputs}};
  job.numbers["dic"] = {static_cast<double>(outputs)};
}

class Network {
 public:
  Network(const Job& job, Workload& work) : job_(job), work_(work) {}

  void add_calls() {
    declare_tensors();
    // oneDNN's two directions are two stacks that meet only at the end, whereas each of our layers reads both.
    const bool is_one_call = directions_ == 1 || (direction_ == "concat" && layers_ == 1);
    if (is_one_call) return add_pass({0, directions_}, "");
    add_pass({0, 1}, " 0");
    add_pass({1, 1}, " 1");
    if (job_.forward() && direction_ == "sum") work_.call(Op("add"), {"dst 0", "dst 1"}, {"dst"});
    if (job_.forward()) return;
    work_.call(Op("add"), {"diff_src 0", "diff_src 1"}, {"diff_src"});
    if (work_.has("attention")) work_.call(Op("add"), {"diff_attention 0", "diff_attention 1"}, {attention("diff_")});
  }

 private:
  /// The directions that one call runs.
  struct Pass {
    Index first;
    Index count;
  };
  /// Part of one of our parameters, and where it is among oneDNN's.
  struct Piece {
    Binding ours;
    Binding theirs;
  };

  /// Values of the size that PyTorch starts with, which neither die out nor saturate.
  Workload::Declared& declare_parameter(const std::string& name, const TensorSpec& spec) const {
    Workload::Declared& declared = work_.declare_weights(name, spec, job_.direction == Direction::inference);
    declared.high = 1 / std::sqrt(static_cast<double>(hidden_));
    declared.low = -declared.high;
    return declared;
  }

  /// oneDNN's backward pass reads its weights transposed, and gets them so for nothing.
  void declare_their_weights(const std::string& name, Sizes sizes, std::string_view backward_tag) const {
    sizes.insert(sizes.begin(), {layers_, directions_});
    declare_parameter(name, spec_of(dtype_, sizes, job_.forward() ? "abx" : backward_tag));
    work_.declare("diff_" + name, spec_of(dtype_, sizes, "abx"));
  }

  void declare_tensors() const {
    const Sizes& source = job_.geometry.source();
    work_.declare_data("abx");
    for (const std::string name : {"src_iter", "dst_iter"}) {
      work_.declare(name, {dtype_, {layers_, directions_, source[1], state_}});
      if (is_lstm_) work_.declare(name + "_c", {dtype_, {layers_, directions_, source[1], hidden_}});
    }
    if (job_.algorithm().ends_with("augru")) work_.declare("attention", {dtype_, {source[0], source[1], 1}}).low = 0;
    declare_their_weights("weights", {source[2], gates_, hidden_}, "abdec");
    declare_their_weights("weights_iter", {state_, gates_, hidden_}, "abdec");
    declare_their_weights("bias", {gates_ + (resets_last_ ? 1 : 0), hidden_}, "abx");
    if (projects_) declare_their_weights("weights_projection", {hidden_, state_}, "abdc");
    if (has_peepholes_) declare_their_weights("weights_peephole", {3, hidden_}, "abx");
    Workload::Declared& zeros = work_.declare("zeros", {dtype_, gates_ * hidden_});
    zeros.low = zeros.high = 0;
  }

  /// The names of our parameters for one layer and direction, and their pieces. `prefix` is "diff_" for the gradients.
  void list_parameters(const std::string& prefix, Index layer, Index direction, Bindings& names,
                       std::vector<Piece>& pieces) const {
    const auto ours = [&](std::string_view kind, const Dims& shape) {
      const std::string name = formatted("{} {} {}", kind, layer, direction);
      if (prefix.empty()) declare_parameter(name, {dtype_, shape});
      return names.emplace_back(prefix + name);
    };
    const auto theirs = [&](const std::string& name) {
      return work_.select(work_.select(prefix + name, 0, layer), 0, direction);
    };
    const auto rows = [&](const Binding& parameter, Index gate) {
      return work_.slice(parameter, 0, gate * hidden_, hidden_);
    };
    // oneDNN's GRU has its update gate before its reset gate.
    const auto their_gate = [&](Index gate) { return gates_ == 3 && gate < 2 ? 1 - gate : gate; };

    const Binding input = ours("weight_input", {gates_ * hidden_, job_.geometry.source()[2]});
    const Binding recurrent = ours("weight_hidden", {gates_ * hidden_, state_});
    const Binding bias = ours("bias_input", gates_ * hidden_);
    const Binding recurrent_bias = ours("bias_hidden", gates_ * hidden_);
    if (prefix.empty()) pieces.push_back({recurrent_bias, "zeros"});
    for (Index gate = 0; gate < gates_; ++gate) {
      pieces.push_back({rows(input, gate), work_.transposed(work_.select(theirs("weights"), 1, their_gate(gate)))});
      pieces.push_back(
          {rows(recurrent, gate), work_.transposed(work_.select(theirs("weights_iter"), 1, their_gate(gate)))});
      pieces.push_back({rows(bias, gate), work_.select(theirs("bias"), 0, their_gate(gate))});
    }
    if (resets_last_) pieces.push_back({rows(recurrent_bias, 2), work_.select(theirs("bias"), 0, 3)});
    if (projects_) {
      pieces.push_back({ours("weight_projection", {state_, hidden_}), work_.transposed(theirs("weights_projection"))});
    }
    if (has_peepholes_) {
      pieces.push_back({ours("weight_peepholes", 3 * hidden_), work_.view(theirs("weights_peephole"), 3 * hidden_, 1)});
    }
  }

  std::pair<Bindings, std::vector<Piece>> parameters_of(Pass pass, const std::string& prefix) const {
    std::pair<Bindings, std::vector<Piece>> listed;
    for (Index layer = 0; layer < layers_; ++layer) {
      for (Index i = 0; i < pass.count; ++i)
        list_parameters(prefix, layer, pass.first + i, listed.first, listed.second);
    }
    return listed;
  }

  Op op_of(Pass pass, const std::string& suffix) const {
    const bool is_reversed = pass.first == 1 || direction_ == "right2left";
    Op op = op_named((is_lstm_      ? "lstm"
                      : gates_ == 3 ? "gru"
                                    : "rnn") +
                         suffix,
                     {{"layers", layers_},
                      {"direction", pass.count == 2 ? "bidirectional"
                                    : is_reversed   ? "reverse"
                                                    : "forward"},
                      {"training", job_.direction != Direction::inference}});
    if (is_lstm_) return op.set("projection", projects_).set("peepholes", has_peepholes_);
    if (gates_ == 3) return op.set("linear_before_reset", resets_last_);
    const std::string& activation = job_.words.at("activation");
    return op.set("nonlinearity", activation == "logistic" ? "sigmoid" : activation);
  }

  /// The hidden state of this name, and an LSTM's cell state. A pass has one layer or one direction.
  Bindings states(Pass pass, const std::string& name) const {
    Bindings both{name, name + "_c"};
    both.resize(is_lstm_ ? 2 : 1);
    for (Binding& state : both)
      state = pass.count == 2 ? work_.select(state, 0, 0) : work_.select(state, 1, pass.first);
    return both;
  }

  Binding attention(const std::string& prefix) const {
    return work_.has("attention") ? work_.select(prefix + "attention", 2, 0) : Binding();
  }

  /// Where two passes each give a term of a sum, `mark` follows the name of this one's.
  void add_pass(Pass pass, const std::string& mark) const {
    const auto join = [](std::initializer_list<Bindings> lists) {
      Bindings all;
      for (const Bindings& list : lists) all.insert(all.end(), list.begin(), list.end());
      return all;
    };
    const auto part_of = [&](const std::string& name) {
      return direction_ == "concat" ? work_.slice(name, 2, pass.first * state_, pass.count * state_) : Binding(name);
    };
    const auto [parameters, pieces] = parameters_of(pass, "");
    for (const Piece& piece : pieces) work_.prepare(Op("copy"), {piece.theirs}, {piece.ours});
    const Bindings no_lengths(1);
    const Bindings inputs =
        join({{"src"}, states(pass, "src_iter"), no_lengths, Bindings(gates_ == 3 ? 1 : 0, attention("")), parameters});
    const std::string saved = "saved" + mark;
    const Bindings outputs =
        join({{direction_ == "sum" ? "dst" + mark : part_of("dst")}, states(pass, "dst_iter"), {saved}});
    work_.call(op_of(pass, ""), inputs, outputs, {}, job_.forward() ? Phase::timed : Phase::before);
    if (job_.forward()) return;

    const auto [gradients, gradient_pieces] = parameters_of(pass, "diff_");
    const Binding grad_attention = mark.empty() ? attention("diff_") : "diff_attention" + mark;
    work_.call(op_of(pass, "_backward"), join({{part_of("diff_dst")}, states(pass, "diff_dst_iter"), {saved}, inputs}),
               join({{"diff_src" + mark},
                     states(pass, "diff_src_iter"),
                     Bindings(gates_ == 3 ? 1 : 0, grad_attention),
                     gradients}));
    for (const Piece& piece : gradient_pieces) work_.call(Op("copy"), {piece.ours}, {piece.theirs}, {}, Phase::after);
  }

  const Job& job_;
  Workload& work_;
  DType dtype_ = job_.types.source();
  std::string direction_ = job_.words.at("direction");
  Index layers_ = job_.integer("l");
  Index directions_ = direction_ == "concat" || direction_ == "sum" ? 2 : 1;
  Index hidden_ = job_.integer("dhc");
  Index state_ = job_.integer("dic");
  bool is_lstm_ = job_.algorithm() == "vanilla_lstm";
  Index gates_ = is_lstm_ ? 4 : job_.algorithm() == "vanilla_rnn" ? 1 : 3;
  /// Whether a GRU applies its reset gate after the product, and so has a fourth bias.
  bool resets_last_ = job_.algorithm().starts_with("lbr");
  bool projects_ = job_.words.at("with-projection") == "true";
  bool has_peepholes_ = job_.words.at("with-peephole") == "true";
};

void read_rnn_log(LogLine& line) {
  line.add("dt", line.tensor("src_layer").type);
  line.add("stag", line.tensor("src_layer").tag_or("any"));
  line.add("dtag", line.tensor("dst_layer").tag_or("any"));
  line.add_settings({"alg", "direction"});
  if (line.setting("alg") == "vanilla_rnn") line.add_settings({"activation"}, "eltwise_");
  if (line.has_tensor("wei_peephole")) line.add("with-peephole", "true");
  if (line.has_tensor("wei_proj")) line.add("with-projection", "true");
}

}  // namespace

Driver rnn_driver() {
  constexpr std::string_view directions = "FWD_I FWD_D BWD_DW";
  return {.name = "rnn",
          .example = "l2t35mb16sic512",
          .primitives = "rnn",
          .options = {direction_option(directions, "prop"), direction_option(directions),
                      word_option("alg", "vanilla_rnn vanilla_lstm vanilla_gru lbr_gru vanilla_augru lbr_augru"),
                      word_option("direction",
                                  "left2right|unidirectional_left2right right2left|unidirectional_right2left "
                                  "concat|bidirectional_concat sum|bidirectional_sum"),
                      word_option("activation", "relu tanh logistic"), word_option("with-peephole", "false true"),
                      word_option("with-projection", "false true"), word_option("cfg", "f32"), integer_option("l", "0"),
                      integer_option("t", "0")},
          .read_problem = read_rnn,
          .add_calls = [](const Job& job, Workload& work) { Network(job, work).add_calls(); },
          .read_log = read_rnn_log};
}

}  // namespace ranvier::tools
