#include "large/families.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <ostream>

#include "base/element.hpp"
#include "base/format.hpp"

namespace ranvier::test {

using namespace detail;

namespace {

void add_in_both_layouts(std::vector<Family>& families, std::initializer_list<std::string_view> texts) {
  for (const std::string_view text : texts) {
    families.push_back({text});
    families.push_back({text, Layout::channels_last});
  }
}

}  // namespace

std::vector<Family> local_families() {
  std::vector<Family> families{
      {"add/bf16:N/bf16:N"},
      {"gelu/bf16:N"},
      {"multiply/bf16:Nx67/bf16:67"},
      {"maximum/u8:N/u8:N"},
      {"less/bf16:N/bf16:N"},
      {"cast,dtype=f16/bf16:N"},
      {"copy,layout=channels_last/u8:1x24xNx50"},
      {"concat,axis=1/u8:Nx50/u8:Nx30"},
      {"pad,padding=2,axes=1,mode=reflect/u8:Nx100"},
      {"depth_to_space/u8:1x8xNx50"},
      {"sum,axes=1/bf16:Nx1000"},
      {"max,axes=0/bf16:100xN"},
      {"argmax,axes=1/bf16:Nx1000"},
      {"sum,output_dtype=f32/bf16:N,range=0:0"},
      {"vector_norm,axes=0/bf16:Nx100,range=0:0"},
      {"cumulative_sum/bf16:N,range=0:0"},
      {"top_k,k=2/bf16:Nx4000"},
      {"softmax/bf16:Nx1000"},
      {"softmax,axis=0/bf16:20xN"},
      {"layer_norm/bf16:Nx1000/bf16:1000/bf16:1000"},
      {"layer_norm_backward/bf16:Nx1000,range=0:0/bf16:Nx1000/f32:Nx1/f32:Nx1/bf16:1000"},
      {"cross_entropy,reduction=none/bf16:Nx1000/i64:N,range=0:999"},
      {"mean_squared_error,reduction=none/bf16:N/bf16:N"},
      {"ctc_loss,reduction=none/bf16:8xNx1000/i64:Nx2,range=1:999/i64:N,range=6:8/i64:N,range=1:2"},
      {"embedding/i64:N,range=0:99/bf16:100x1000"},
      {"embedding_backward/bf16:Nx1000,range=0:0/i64:N,range=0:99/bf16:100x1000"},
      {"embedding_bag/i64:Nx2,range=0:99/bf16:100x1000"},
      {"gather,axis=1/bf16:Nx1000/i64:Nx3,range=0:999"},
      {"scatter_add,axis=1/bf16:Nx1000/i64:Nx3,range=0:999/bf16:Nx3"},
      {"matmul/bf16:Nx32/bf16:32x32"},
      {"linear/bf16:1x1000/bf16:Nx1000"},
      {"matmul/bf16:Nx16x64/bf16:Nx64x8"},
      {"matmul,output_dtype=f32/bf16:24xN,range=0:0/bf16:Nx24"},
      {"quantize,output_dtype=i8/bf16:N/f32:,range=0.01:0.02"},
      {"dequantize,output_dtype=bf16/i8:N/f32:,range=0.01:0.02"},
      {"quantized_matmul/u8:Nx256/i8:256x16"},
      {"quantized_matmul/u8:1x1000/i8:1000xN"},
      {"weight_only_linear/bf16:1x1024/i8:Nx1024/f32:N"},
      {"weight_only_linear/bf16:24x1024/i8:Nx1024/f32:N"},
      {"attention/bf16:Nx2x8x64/bf16:Nx2x8x64/bf16:Nx2x8x64"},
      {"rotary_embedding/bf16:Nx2x8x64/f32:8x32/f32:8x32"},
      {"gru,bias=false/bf16:2xNx2000/none/none/none/bf16:12x2000/bf16:12x4"},
      {"conv/bf16:Nx16x12x12/bf16:16x16x1x1"},
      {"conv_transpose,stride=2/bf16:1x8xNx50/bf16:8x16x2x2", Layout::channels_last},
      {"quantized_conv,stride=2/u8:1x32xNx50/i8:16x32x3x3", Layout::channels_last},
      {"quantized_conv,stride=2,groups=32/u8:1x32xNx50/i8:32x1x3x3", Layout::channels_last},
      {"max_pool,kernel=2/u8:1x32xNx50", Layout::channels_last},
  };
  add_in_both_layouts(families,
                      {
                          "conv,padding=1/bf16:1x16xNx48/bf16:16x16x3x3",
                          "conv,padding=1,groups=16/bf16:1x16xNx48/bf16:16x1x3x3",
                          "conv_backward_weight,output_dtype=f32/bf16:1x16xNx48,range=0:0/bf16:1x16xNx48/f32:16x16x1x1",
                          "max_pool,kernel=3,stride=2,padding=1/bf16:1x16xNx48",
                          "avg_pool_backward,kernel=2/bf16:Nx16x8x8/bf16:Nx16x16x16",
                          "resample,scale=2,mode=linear/bf16:1x16xNx48",
                          "group_norm,groups=4/bf16:Nx16x12x12",
                          "batch_norm_inference/bf16:1x16xNx48/f32:16/f32:16,range=1:2",
                          "local_response_norm/bf16:1x16xNx48",
                      });
  return families;
}

std::vector<Family> other_families() {
  std::vector<Family> families{
      {"attention,causal=true/f32:1x64xNx128/f32:1x64xNx128/f32:1x64xNx128"},
      {"attention/f32:1x8x1x64/f32:1x8xNx64/f32:1x8xNx64"},
      {"attention_backward/f32:1x128xNx128/f32:1x128xNx128/f32:1x128xNx128/f32:1x128xNx128/f32:1x128xNx128/"
       "f32:1x128xN,range=8:9"},
      {"lstm,bias=false,training=true/f32:Nx4x64/none/none/none/f32:256x64/f32:256x64"},
      {"ctc_loss/f32:Nx4x100/i64:4x20,range=1:99/i64:4,range=N:N/i64:4,range=20:20"},
      {"top_k,k=100/f32:N"},
      {"top_k,k=N/f32:N"},
      {"softmax/f32:N"},
      {"variance/f32:N"},
      {"cross_entropy_backward/f32:/f32:Nx100/i64:N,range=0:99"},
      {"index_add/f32:1000x16/i64:N,range=0:999/f32:Nx16"},
      {"embedding_backward/f32:Nx64/i64:N,range=0:0/f32:100x64"},
      {"sparse_matmul,shape=1000x1000,format=coo/f32:1000x16/f32:N/i64:N,range=0:999/i64:N,range=0:999"},
      {"sgd,momentum=0.9/f32:/f32:N/f32:N/f32:N"},
      {"dropout/f32:N/i64:2"},
      {"normal,shape=N/i64:2"},
      {"quantize_dynamic/f32:Nx100"},
  };
  add_in_both_layouts(families, {
                                    "conv,padding=1/f32:Nx64x14x14/f32:64x64x3x3",
                                    "conv,padding=3,stride=2/f32:1x3x64xN/f32:32x3x7x7",
                                    "conv_backward_data,padding=1/f32:1x32x16xN/f32:32x32x3x3/f32:1x32x16xN",
                                    "conv_backward_weight,padding=1/f32:Nx32x14x14/f32:Nx32x14x14/f32:32x32x3x3",
                                    "batch_norm_training/f32:Nx32x14x14",
                                    "adaptive_avg_pool,output_size=7/f32:1x32xNx56",
                                    "max_pool_backward,kernel=3,stride=1,padding=1/f32:1x16x16xN/f32:1x16x16xN",
                                });
  return families;
}

check::Case Family::at(Index size) const {
  std::string filled;
  for (const char letter : text) filled += letter == 'N' ? std::to_string(size) : std::string(1, letter);
  check::Case problem = check::parse_case(filled);
  for (check::Operand& input : problem.inputs) {
    if (input.spec.rank() == 4) input.spec.strides = strides_for(input.spec.shape, layout);
  }
  return problem;
}

Index Family::size_for(Index elements) const {
  constexpr Index trial = 1 << 24;
  const check::Case problem = at(trial);
  Index largest = 0;
  for (const std::vector<TensorSpec>& specs : {check::input_specs(problem), check::output_specs(problem)}) {
    for (const TensorSpec& spec : specs) largest = std::max(largest, element_count(spec.shape));
  }
  // Strides of 2 meet both ends alike.
  return round_up(ceil_div(elements, largest / trial), 4);
}

std::ostream& operator<<(std::ostream& out, const Family& family) {
  return out << family.text << (family.layout == Layout::channels_last ? ", channels-last" : "");
}

Tensor periodic(const check::Operand& operand) {
  constexpr Index period = 10'007;
  const Tensor tensor = Tensor::from_spec(operand.spec);
  const Index count = tensor.element_count();
  const Index width = bytes_of(tensor.dtype());
  auto* const data = static_cast<std::byte*>(tensor.data());
  Random random(static_cast<std::uint64_t>(count));
  for (Index i = 0; i < std::min(count, period); ++i) {
    const auto whole = [&] {
      return random.integer(static_cast<Index>(operand.low), static_cast<Index>(operand.high));
    };
    store_element(data, tensor.dtype(), i,
                  is_floating(tensor.dtype()) ? random.real(operand.low, operand.high) : static_cast<double>(whole()));
  }
  for (Index done = period; done < count; done += period)
    std::memcpy(data + done * width, data, static_cast<std::size_t>(std::min(period, count - done) * width));
  return tensor;
}

Tensor untouched_zeros(const TensorSpec& spec) {
  const auto bytes = static_cast<std::size_t>(element_count(spec.shape) * bytes_of(spec.dtype));
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(memory != MAP_FAILED, "{} bytes could not be mapped", bytes);
#ifdef MADV_HUGEPAGE
  madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return Tensor::borrow(memory, spec,
                        {.owner = std::shared_ptr<void>(memory, [bytes](void* all) { munmap(all, bytes); })});
}

InputMaker::InputMaker(Index elements) : block_(periodic({{DType::bf16, elements}})) {}

Tensor InputMaker::shared(const TensorSpec& spec, std::size_t number) const {
  const Tensor view = block_.slice(0, 101 * static_cast<Index>(number));
  require(element_count(spec.shape) <= view.element_count(), "{} is too large", spec);
  return Tensor::borrow(view.data(), spec, {.read_only = true});
}

std::vector<Tensor> InputMaker::inputs_for(const check::Case& problem, Index size) const {
  std::vector<Tensor> inputs;
  for (const check::Operand& operand : problem.inputs) {
    const TensorSpec& spec = operand.spec;
    if (!spec.defined()) {
      inputs.emplace_back();
    } else if (spec.dtype == DType::bf16 && operand.high == 0) {
      const auto axis = static_cast<int>(std::ranges::find(spec.shape, size) - spec.shape.begin());
      const Tensor end = inputs.emplace_back(untouched_zeros(spec)).slice(axis, -end_length);
      copy_into(end, shared({spec.dtype, end.shape()}, inputs.size()));
    } else {
      const bool is_shared = spec.dtype == DType::bf16 || bits_of(spec.dtype) == 8;
      inputs.push_back(is_shared ? shared(spec, inputs.size()) : periodic(operand));
    }
  }
  return inputs;
}

}  // namespace ranvier::test
