#include "gpu/cuda/library_call.hpp"

#include "base/small_vector.hpp"
#include "gpu/plans/chain.hpp"

namespace ranvier::detail::gpu::cuda {
namespace {

/// What cuBLASLt asks for. The scratch itself starts only on a cache line.
constexpr Index workspace_alignment = 256;

struct Extent {
  std::size_t bytes;
  bool written;
};

void call_aligned(const PrimaryContext& context, CUstream stream, std::span<const Address> addresses,
                  std::span<const Extent> extents, const AlignedCall& function) {
  const auto current = context.enter();
  const auto copy = [&](CUdeviceptr to, CUdeviceptr from, std::size_t bytes) {
    check(api().cuMemcpyDtoDAsync(to, from, bytes, stream), "cuMemcpyDtoDAsync");
  };
  SmallVector<void*, 16> tensors;
  std::vector<Handle> copies;
  for (std::size_t i = 0; i < extents.size(); ++i) {
    const CUdeviceptr address = device_pointer(addresses[i]);
    tensors.push_back(plain_pointer(address));
    if (address % library_alignment == 0) continue;
    tensors[i] = copies.emplace_back(context.allocate_in(stream, static_cast<Index>(extents[i].bytes))).get();
    if (!extents[i].written) copy(device_pointer(tensors[i]), address, extents[i].bytes);
  }
  const Index workspace = round_up(static_cast<Index>(device_pointer(addresses.back())), workspace_alignment);
  function(stream, tensors, plain_pointer(static_cast<CUdeviceptr>(workspace)));
  for (std::size_t i = 0; i < extents.size(); ++i) {
    const CUdeviceptr address = device_pointer(addresses[i]);
    if (extents[i].written && device_pointer(tensors[i]) != address) {
      copy(address, device_pointer(tensors[i]), extents[i].bytes);
    }
  }
}

}  // namespace

void add_library_call(Recipe& recipe, const PrimaryContext* context, std::vector<Argument> tensors,
                      Index workspace_bytes, AlignedCall function) {
  std::vector<Extent> extents;
  for (const Argument& tensor : tensors) {
    const Operand& operand = tensor.operand;
    const Index bytes = operand.defined() ? offset_range(operand.spec).end * bytes_of(operand.dtype()) : 0;
    extents.push_back({static_cast<std::size_t>(bytes), tensor.written});
  }
  tensors.push_back(
      out(workspace_bytes > 0 ? recipe.temporary(DType::u8, workspace_bytes + workspace_alignment) : Operand()));
  recipe.call_library(tensors, [context, extents = std::move(extents), function = std::move(function)](
                                   void* queue, std::span<const Address> addresses) {
    call_aligned(*context, static_cast<CUstream>(queue), addresses, extents, function);
  });
}

Operand result_for(Recipe& recipe, const Operand& output, Layout layout, DType dtype) {
  if (output.dtype() == dtype && has_layout(output.spec, layout)) return output;
  return recipe.temporary(dtype, output.shape(), layout);
}

Declined deliver(Recipe& recipe, const Operand& result, const Operand& bias, const Operand& output) {
  if (bias.defined()) return add_chain(recipe, {result, {{&bias_addition(), {bias}}}, output});
  recipe.copy(result, output);
  return accepted;
}

const Op& bias_addition() {
  static const Op* const add = new Op("add");
  return *add;
}

}  // namespace ranvier::detail::gpu::cuda
