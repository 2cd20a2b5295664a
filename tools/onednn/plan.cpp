#include "onednn/plan.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "onednn/counterparts.hpp"

namespace ranvier::tools::onednn {
namespace {

using dnnl::memory;

struct Argument {
  const char* name;
  int number;
  /// That of its gradient.
  int diff = DNNL_ARG_UNDEF;
};

constexpr auto named_arguments = std::to_array<Argument>({
    {"src", DNNL_ARG_SRC, DNNL_ARG_DIFF_SRC},
    {"src_1", DNNL_ARG_SRC_1, DNNL_ARG_DIFF_SRC_1},
    {"src_2", DNNL_ARG_SRC_2},
    {"src_iter", DNNL_ARG_SRC_ITER, DNNL_ARG_DIFF_SRC_ITER},
    {"src_iter_c", DNNL_ARG_SRC_ITER_C, DNNL_ARG_DIFF_SRC_ITER_C},
    {"attention", DNNL_ARG_AUGRU_ATTENTION, DNNL_ARG_DIFF_AUGRU_ATTENTION},
    {"weights", DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_WEIGHTS},
    {"weights_iter", DNNL_ARG_WEIGHTS_ITER, DNNL_ARG_DIFF_WEIGHTS_ITER},
    {"weights_peephole", DNNL_ARG_WEIGHTS_PEEPHOLE, DNNL_ARG_DIFF_WEIGHTS_PEEPHOLE},
    {"weights_projection", DNNL_ARG_WEIGHTS_PROJECTION, DNNL_ARG_DIFF_WEIGHTS_PROJECTION},
    {"bias", DNNL_ARG_BIAS, DNNL_ARG_DIFF_BIAS},
    {"scale", DNNL_ARG_SCALE, DNNL_ARG_DIFF_SCALE},
    {"shift", DNNL_ARG_SHIFT, DNNL_ARG_DIFF_SHIFT},
    {"mean", DNNL_ARG_MEAN},
    {"variance", DNNL_ARG_VARIANCE},
    {"dst", DNNL_ARG_DST, DNNL_ARG_DIFF_DST},
    {"dst_iter", DNNL_ARG_DST_ITER, DNNL_ARG_DIFF_DST_ITER},
    {"dst_iter_c", DNNL_ARG_DST_ITER_C, DNNL_ARG_DIFF_DST_ITER_C},
});

/// What a forward pass may write without the job having a tensor for it.
constexpr std::array unnamed_arguments{DNNL_ARG_DST,      DNNL_ARG_DST_ITER,  DNNL_ARG_DST_ITER_C, DNNL_ARG_MEAN,
                                       DNNL_ARG_VARIANCE, DNNL_ARG_WORKSPACE, DNNL_ARG_SCRATCHPAD};

memory::data_type type_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return memory::data_type::f32;
    case DType::f64: return memory::data_type::f64;
    case DType::f16: return memory::data_type::f16;
    case DType::bf16: return memory::data_type::bf16;
    case DType::boolean:
    case DType::i8: return memory::data_type::s8;
    case DType::u8: return memory::data_type::u8;
    case DType::i32: return memory::data_type::s32;
    default: return memory::data_type::undef;
  }
}

std::string without_diff(const std::string& name) { return name.starts_with("diff_") ? name.substr(5) : name; }

memory::desc layout_in(const dnnl::primitive_desc& descriptor, int argument) {
  return descriptor.query_md(dnnl::query::exec_arg_md, argument);
}

}  // namespace

Plan::Plan(const dnnl::stream& stream, const Job& job, PeerTensors tensors, Layouts layouts,
           void (*set_up)(const Job&, Plan&))
    : stream_(stream), engine_(stream.get_engine()), job_(job), tensors_(std::move(tensors)), layouts_(layouts) {
  attributes_.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  add_post_ops();
  add_quantization();
  set_up(job, *this);
  bind_the_rest();
}

void Plan::add_post_ops() {
  dnnl::post_ops post_ops;
  for (std::size_t i = 0; i < job_.post_ops.size(); ++i) {
    const PostOp& post_op = job_.post_ops[i];
    const std::string operand = post_op_operand_name(i);
    const int first = DNNL_ARG_ATTR_MULTIPLE_POST_OP(static_cast<int>(i));
    const auto alpha = static_cast<float>(post_op.alpha);
    if (post_op.kind == PostOp::Kind::sum) {
      post_ops.append_sum(alpha);
    } else if (post_op.kind == PostOp::Kind::eltwise) {
      post_ops.append_eltwise(eltwise_algorithm(post_op.algorithm), alpha, static_cast<float>(post_op.beta));
    } else if (post_op.kind == PostOp::Kind::prelu) {
      post_ops.append_prelu(static_cast<int>(post_op.mask & ((1U << tensors_.at(operand).shape.size()) - 1)));
      bind(first | DNNL_ARG_WEIGHTS, given(operand));
    } else if (const std::string condition = post_op_condition_name(i); has(condition)) {
      post_ops.append_binary(binary_algorithm("select"), given_layout(operand), given_layout(condition));
      bind(first | DNNL_ARG_SRC_1, given(operand));
      bind(first | DNNL_ARG_SRC_2, given(condition));
    } else {
      post_ops.append_binary(binary_algorithm(post_op.algorithm), given_layout(operand));
      bind(first | DNNL_ARG_SRC_1, given(operand));
    }
  }
  attributes_.set_post_ops(post_ops);
}

void Plan::bind_the_rest() {
  const auto is_open = [&](int argument) {
    return argument != DNNL_ARG_UNDEF && !main_.arguments.contains(argument) && !layout_of(argument).is_zero();
  };
  const auto bind_if_open = [&](int argument, const std::string& name) {
    if (!has(name) || !is_open(argument)) return;
    bind(argument, tensors_.at(name).is_result ? output(name, layout_of(argument)) : input(name, layout_of(argument)));
  };
  for (const auto& [argument, saved] : saved_) {
    if (argument != DNNL_ARG_SCRATCHPAD && is_open(argument)) bind(argument, converted(saved, layout_of(argument)));
  }
  for (const Argument& argument : named_arguments) {
    bind_if_open(argument.number, argument.name);
    bind_if_open(argument.diff, std::string("diff_") + argument.name);
  }
  for (const int argument : unnamed_arguments) {
    if (is_open(argument)) bind(argument, memory(layout_of(argument), engine_));
  }
}

void Plan::run_forward(const dnnl::primitive_desc& forward) {
  Call call{dnnl::primitive(forward)};
  for (const int argument : unnamed_arguments) {
    const bool is_given = (argument == DNNL_ARG_MEAN || argument == DNNL_ARG_VARIANCE) && has("mean");
    const memory::desc layout = layout_in(forward, argument);
    if (!is_given && !layout.is_zero()) call.arguments[argument] = saved_[argument] = memory(layout, engine_);
  }
  for (const Argument& argument : named_arguments) {
    const memory::desc layout = layout_in(forward, argument.number);
    if (!has(argument.name) || layout.is_zero() || call.arguments.contains(argument.number)) continue;
    call.arguments[argument.number] = converted(given(argument.name), layout);
  }
  execute({&call, 1});
  stream_.wait();
}

memory::desc Plan::given_layout(const std::string& name) const {
  const PeerTensor& found = tensors_.at(name);
  const memory::data_type nibble = found.dtype == DType::i8 ? memory::data_type::s4 : memory::data_type::u4;
  return {found.shape, found.nibbles ? nibble : type_of(found.dtype), found.strides};
}

memory Plan::given(const std::string& name) const { return {given_layout(name), engine_, tensors_.at(name).data}; }

memory::desc Plan::wanted(const std::string& name) const {
  using enum memory::format_tag;
  using Choice = Layouts::Choice;
  const std::string base = without_diff(name);
  const std::string found = has(name) ? name : name == base ? "diff_" + base : base;
  if (!has(found)) return {};
  memory::desc plain = given_layout(found);
  const bool is_matrix = base.starts_with("weights") && base != "weights_peephole";
  const bool is_activation = base == "src" || base == "src_1" || base == "dst";
  const Choice choice = is_matrix ? layouts_.weights : is_activation ? layouts_.activations : Choice::given;
  const auto with_tag = [&](memory::format_tag tag) {
    return memory::desc(plain.get_dims(), plain.get_data_type(), tag);
  };
  if (choice == Choice::preferred) return with_tag(any);
  if (choice == Choice::row_major) return {plain.get_dims(), plain.get_data_type(), memory::dims{}};
  const int pixel_axes = plain.get_ndims() - 2;
  if (choice == Choice::given || pixel_axes < 1 || pixel_axes > 3) return plain;
  const auto by_rank = choice == Choice::channels_last ? std::array{nwc, nhwc, ndhwc}
                       : choice == Choice::blocks_of_8 ? std::array{nCw8c, nChw8c, nCdhw8c}
                                                       : std::array{nCw16c, nChw16c, nCdhw16c};
  return with_tag(by_rank.at(static_cast<std::size_t>(pixel_axes - 1)));
}

memory Plan::converted(const memory& from, const memory::desc& layout) {
  if (from.get_desc() == layout) return from;
  memory copy(layout, engine_);
  const Call reorder = make_reorder(from, copy);
  execute({&reorder, 1});
  return copy;
}

void Plan::create(std::function<dnnl::primitive_desc()> describe) {
  describe_ = std::move(describe);
  descriptor_ = describe_();
  main_.primitive = dnnl::primitive(descriptor_);
}

void Plan::create_again() const { const dnnl::primitive primitive(describe_()); }

memory::desc Plan::layout_of(int argument) const { return layout_in(descriptor_, argument); }

Plan::Call Plan::make_reorder(const memory& from, const memory& to) {
  return {dnnl::reorder(from, to), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}};
}

memory Plan::input(const std::string& name, const memory::desc& layout) {
  const memory original = given(name);
  memory own = converted(original, layout);
  const bool reordered_each_time = layout != given_layout(name) && !tensors_.at(name).any_layout;
  if (reordered_each_time) reorders_before_.push_back(make_reorder(original, own));
  if (is_of_weights(name)) count_as_weights(reordered_each_time ? original : own);
  return own;
}

void Plan::rotate_weights(std::size_t copies, const std::function<void*(std::size_t)>& allocate) {
  stream_.wait();
  for (Rotating& weights : weights_) {
    const std::size_t bytes = weights.memory.get_desc().get_size();
    while (weights.copies.size() < copies)
      weights.copies.push_back(std::memcpy(allocate(bytes), weights.memory.get_data_handle(), bytes));
  }
}

memory Plan::output(const std::string& name, const memory::desc& layout) {
  written_.push_back(name);
  if (layout == given_layout(name)) return given(name);
  memory own(layout, engine_);
  const bool untimed = tensors_.at(name).any_layout;
  if (std::ranges::count(job_.post_ops, PostOp::Kind::sum, &PostOp::kind) != 0) {
    (untimed ? untimed_before_ : reorders_before_).push_back(make_reorder(given(name), own));
    execute(untimed_before_);
  }
  (untimed ? untimed_after_ : reorders_after_).push_back(make_reorder(own, given(name)));
  return own;
}

void Plan::execute(std::span<const Call> calls) {
  for (const Call& call : calls) call.primitive.execute(stream_, call.arguments);
}

void Plan::run() {
  for (const Rotating& weights : weights_) {
    if (!weights.copies.empty()) weights.memory.set_data_handle(weights.copies[runs_ % weights.copies.size()]);
  }
  ++runs_;
  execute(reorders_before_);
  execute(first_);
  main_.primitive.execute(stream_, main_.arguments);
  execute(last_);
  execute(reorders_after_);
  stream_.wait();
}

void Plan::clear_sums() {
  for (const int argument : sums_) {
    const auto found = main_.arguments.find(argument);
    if (found != main_.arguments.end())
      std::memset(found->second.get_data_handle(), 0, found->second.get_desc().get_size());
  }
}

std::vector<std::string> Plan::run_and_store() {
  clear_sums();
  execute(untimed_before_);
  run();
  execute(untimed_after_);
  stream_.wait();
  return written_;
}

std::string Plan::kernel() const {
  std::string name = descriptor_.impl_info_str();
  const auto add = [&](std::size_t count, const std::string& noun) {
    if (count != 0) name += " +" + std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
  };
  add(first_.size() + last_.size(), "primitive");
  add(reorders_before_.size() + reorders_after_.size(), "reorder");
  return name;
}

bool Plan::is_reference() const {
  // A transposed convolution names the convolution that it calls, as in `conv:any+ref:any`.
  return kernel().starts_with("ref") || kernel().find("+ref") != std::string::npos;
}

bool Plan::same_as(const Plan& other) const {
  return kernel() == other.kernel() && std::ranges::all_of(main_.arguments, [&](const auto& argument) {
           return layout_of(argument.first) == other.layout_of(argument.first);
         });
}

}  // namespace ranvier::tools::onednn
