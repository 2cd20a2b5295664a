#include "onednn/plan.hpp"

#include <algorithm>
#include <array>

namespace ranvier::tools::onednn {
namespace {

using dnnl::memory;

memory::data_type type_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return memory::data_type::f32;
    case DType::f64: return memory::data_type::f64;
    case DType::f16: return memory::data_type::f16;
    case DType::bf16: return memory::data_type::bf16;
    case DType::i8: return memory::data_type::s8;
    case DType::u8: return memory::data_type::u8;
    case DType::i32: return memory::data_type::s32;
    default: return memory::data_type::undef;
  }
}

bool is_weights(Role role) { return role == Role::weights || role == Role::grad_weights; }

bool is_activation(Role role) {
  return role == Role::source || role == Role::destination || role == Role::grad_source ||
         role == Role::grad_destination;
}

int post_op_argument(std::size_t i) { return DNNL_ARG_ATTR_MULTIPLE_POST_OP(static_cast<int>(i)) | DNNL_ARG_SRC_1; }

}  // namespace

Plan::Plan(const dnnl::stream& stream, const Job& job, const PeerTensors& tensors, Layouts layouts)
    : stream_(stream), engine_(stream.get_engine()), job_(job), tensors_(tensors), layouts_(layouts) {
  attributes_.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  add_post_ops();
  set_up(job, *this);
}

void Plan::add_post_ops() {
  dnnl::post_ops post_ops;
  for (std::size_t i = 0; i < job_.post_ops.size(); ++i) {
    const PostOp& post_op = job_.post_ops[i];
    if (post_op.algorithm == Algorithm::sum) {
      post_ops.append_sum();
    } else if (has(post_op_role(i))) {
      post_ops.append_binary(algorithm_of(post_op.algorithm), given_layout(post_op_role(i)));
    } else {
      post_ops.append_eltwise(algorithm_of(post_op.algorithm), static_cast<float>(post_op.alpha),
                              static_cast<float>(post_op.beta));
    }
  }
  attributes_.set_post_ops(post_ops);
}

memory::desc Plan::given_layout(Role role) const {
  const PeerTensor& tensor = tensors_.at(role);
  Sizes shape = tensor.shape;
  Sizes strides = tensor.strides;
  if (is_weights(role) && job_.geometry.groups > 1) {
    shape[0] /= job_.geometry.groups;
    strides.insert(strides.begin(), strides[0] * shape[0]);
    shape.insert(shape.begin(), job_.geometry.groups);
  } else if (role == Role::bias && job_.driver == Driver::matmul) {
    strides.insert(strides.begin(), job_.geometry.destination.size() - 1, shape[0]);
    shape.insert(shape.begin(), job_.geometry.destination.size() - 1, 1);
  }
  if (is_weights(role) && job_.driver == Driver::deconv) {
    // oneDNN has the output channels first in a transposed convolution too.
    const std::size_t axis = job_.geometry.groups > 1 ? 1 : 0;
    std::swap(shape[axis], shape[axis + 1]);
    std::swap(strides[axis], strides[axis + 1]);
  }
  return {shape, type_of(tensor.dtype), strides};
}

memory Plan::given(Role role) const { return {given_layout(role), engine_, tensors_.at(role).data}; }

memory::desc Plan::wanted(Role role) const {
  using enum memory::format_tag;
  using Choice = Layouts::Choice;
  if (!has(role)) return {};
  memory::desc plain = given_layout(role);
  const Choice choice = is_weights(role)      ? layouts_.weights
                        : is_activation(role) ? layouts_.activations
                                              : Choice::given;
  if (choice == Choice::given) return plain;
  const auto with_tag = [&](memory::format_tag tag) {
    return memory::desc(plain.get_dims(), plain.get_data_type(), tag);
  };
  if (choice == Choice::preferred) return with_tag(any);
  const auto by_rank = choice == Choice::channels_last ? std::array{nwc, nhwc, ndhwc}
                       : choice == Choice::blocks_of_8 ? std::array{nCw8c, nChw8c, nCdhw8c}
                                                       : std::array{nCw16c, nChw16c, nCdhw16c};
  return with_tag(by_rank.at(job_.geometry.window.kernel.size() - 1));
}

memory Plan::converted(Role role, const memory::desc& layout) {
  memory copy(layout, engine_);
  execute({make_reorder(given(role), copy)});
  return copy;
}

void Plan::create(std::function<dnnl::primitive_desc()> describe) {
  describe_ = std::move(describe);
  descriptor_ = describe_();
  primitive_ = dnnl::primitive(descriptor_);
  bind(DNNL_ARG_SCRATCHPAD, memory(descriptor_.scratchpad_desc(), engine_));
  for (std::size_t i = 0; i < job_.post_ops.size(); ++i) input(post_op_argument(i), post_op_role(i));
}

void Plan::create_again() const { const dnnl::primitive primitive(describe_()); }

Plan::Reorder Plan::make_reorder(const memory& from, const memory& to) const {
  return {dnnl::reorder(from, to), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}};
}

void Plan::input(int argument, Role role) {
  const memory::desc layout = layout_of(argument);
  if (!has(role) || layout.is_zero()) return;
  if (layout == given_layout(role)) return bind(argument, given(role));
  bind(argument, converted(role, layout));
  if (!tensors_.at(role).any_layout) before_.push_back(make_reorder(given(role), arguments_[argument]));
}

void Plan::output(int argument, Role role) {
  const memory::desc layout = layout_of(argument);
  if (!has(role) || layout.is_zero()) return;
  written_.push_back(role);
  if (layout == given_layout(role)) return bind(argument, given(role));
  const memory own(layout, engine_);
  bind(argument, own);
  const bool untimed = tensors_.at(role).any_layout;
  if (std::ranges::count(job_.post_ops, Algorithm::sum, &PostOp::algorithm) != 0) {
    (untimed ? untimed_before_ : before_).push_back(make_reorder(given(role), own));
    execute(untimed_before_);
  }
  (untimed ? untimed_after_ : after_).push_back(make_reorder(own, given(role)));
}

void Plan::execute(const std::vector<Reorder>& reorders) {
  for (const Reorder& reorder : reorders) reorder.primitive.dnnl::primitive::execute(stream_, reorder.arguments);
}

void Plan::run() {
  execute(before_);
  primitive_.execute(stream_, arguments_);
  execute(after_);
  stream_.wait();
}

std::vector<Role> Plan::run_and_store() {
  execute(untimed_before_);
  run();
  execute(untimed_after_);
  stream_.wait();
  return written_;
}

std::string Plan::kernel() const {
  const std::size_t reorders = before_.size() + after_.size();
  const std::string name = descriptor_.impl_info_str();
  return reorders == 0 ? name : name + " +" + std::to_string(reorders) + (reorders == 1 ? " reorder" : " reorders");
}

bool Plan::is_reference() const {
  // A transposed convolution names the convolution that it calls, as in `conv:any+ref:any`.
  return kernel().starts_with("ref") || kernel().find("+ref") != std::string::npos;
}

bool Plan::same_as(const Plan& other) const {
  return kernel() == other.kernel() && std::ranges::all_of(arguments_, [&](const auto& argument) {
           return layout_of(argument.first) == other.layout_of(argument.first);
         });
}

}  // namespace ranvier::tools::onednn
