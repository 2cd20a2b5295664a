#include "cpu/plans/elementwise_tiles.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <ranvier/ops/elementwise.hpp>

#include "cpu/kernels/arrays.hpp"
#include "cpu/kernels/boxes.hpp"
#include "cpu/plans/blocking.hpp"
#include "cpu/plans/store_mode.hpp"

namespace ranvier::detail::cpu {
namespace {

/// A tile of the widest operand. Those of all operands fit in L1 together.
constexpr Index typed_tile_bytes = 4096;
/// The width of a tile that is transposed, which leaves it enough rows to read whole cache lines.
constexpr Index transposed_tile_columns = 64;
constexpr std::size_t most_typed_operands = 4;
/// With two inputs these make eight streams, beyond which memory is no faster.
constexpr Index streamed_sections = 4;
/// Of the widest operand: enough for a whole line of the narrowest. The sections' next pieces cover memory's latency.
constexpr Index streamed_piece_bytes = 512;

/// What happens to a tile, from its inputs to its result.
struct TileSteps {
  /// For the result, and then for each input. Null where the kernel takes the operand's own type.
  std::array<ArrayKernel, most_typed_operands> conversions{};
  ArrayKernel on_arrays = nullptr;
};

class ElementwiseTilesPlan final : public Plan {
 public:
  ElementwiseTilesPlan(const TileSteps& steps, std::span<const TensorSpec* const> operands, const Machine& machine)
      : steps_(steps),
        machine_(machine),
        arrays_(array_kernels(machine.isa)),
        blocking_(operands),
        operands_(operands.size()),
        streams_(is_worth_streaming(*operands[0], machine)) {
    Index widest = 1;
    for (std::size_t i = 0; i < operands_; ++i) {
      widths_[i] = bytes_of(operands[i]->dtype);
      widest = std::max({widest, widths_[i], steps.conversions[i] ? Index{sizeof(float)} : 1});
    }
    tile_elements_ = typed_tile_bytes / widest;
  }

  void run(const Arguments& arguments) const override {
    const auto in_place = [&](const void* input) { return input == arguments.outputs[0]; };
    const bool streams = streams_ && std::ranges::none_of(arguments.inputs, in_place);
    const Index per_task = streams ? streamed_task_factor : 1;
    machine_.pool.parallel_for(ceil_div(blocking_.tasks(), per_task), [&](Index task, int /*worker*/) {
      Buffers buffers;
      const Range own = block_of(blocking_.tasks(), per_task, task);
      for (Index i = own.begin; i < own.end; ++i) {
        blocking_.for_each_block(i,
                                 [&](const Blocking::Block& block) { run_block(block, arguments, streams, buffers); });
      }
      if (streams) arrays_.finish_streaming();
    });
  }

  std::string kernel() const override { return "elementwise_tiles"; }

 private:
  /// Part of an operand. Its strides count elements, although it points to bytes.
  struct Tile {
    Strided<std::byte> place;
    Index rows;
    Index columns;

    bool contiguous() const { return place.column_stride == 1 && (rows == 1 || place.row_stride == columns); }
    Strided<std::byte> packed_at(std::byte* buffer) const { return {buffer, columns, 1}; }
  };

  struct Buffers {
    /// Each operand as the kernel has it.
    alignas(cache_line_bytes) std::byte ready[most_typed_operands][typed_tile_bytes];
    /// One that is contiguous, but of its own type.
    alignas(cache_line_bytes) std::byte packed[typed_tile_bytes];
    /// What each input's buffer was made from, so that one which is broadcast is prepared only once.
    std::array<Tile, most_typed_operands> held{};
  };

  void run_block(const Blocking::Block& block, const Arguments& arguments, bool streams, Buffers& buffers) const {
    std::array<Strided<std::byte>, most_typed_operands> starts;
    bool transposed = false;
    for (std::size_t i = 0; i < operands_; ++i) {
      auto* data = static_cast<std::byte*>(i == 0 ? arguments.outputs[0] : arguments.inputs[i - 1]);
      starts[i] = blocking_.locate(block, i, data);
      starts[i].data = data + block.offsets[i] * widths_[i];
      transposed = transposed || std::abs(starts[i].column_stride) > 1;
    }
    const auto contiguous = [](const Strided<std::byte>& start) { return start.column_stride == 1; };
    if (streams && is_one_step() && block.rows == 1 &&
        std::ranges::all_of(std::span(starts).first(operands_), contiguous)) {
      return stream_row(starts, block.columns, buffers);
    }
    const Index widest = transposed ? std::max(transposed_tile_columns, tile_elements_ / block.rows) : tile_elements_;
    const Index width = std::min(block.columns, widest);
    const Index height = tile_elements_ / width;

    for (Index r = 0; r < block.rows; r += height) {
      for (Index c = 0; c < block.columns; c += width) {
        const auto tile_of = [&](std::size_t i) {
          Strided<std::byte> place = starts[i];
          place.data += (r * place.row_stride + c * place.column_stride) * widths_[i];
          return Tile{place, std::min(height, block.rows - r), std::min(width, block.columns - c)};
        };
        std::array<void*, most_typed_operands> inputs{};
        for (std::size_t i = 1; i < operands_; ++i) inputs[i - 1] = prepare_input(i, tile_of(i), buffers);
        compute(inputs.data(), tile_of(0), streams, buffers);
      }
    }
  }

  bool is_one_step() const { return std::ranges::count(steps_.conversions, nullptr) == std::ssize(steps_.conversions); }

  /// Goes through sections of a long row in turns, a few lines at a time, since memory serves several streams faster
  /// than one, and reading then never pauses for long.
  void stream_row(const std::array<Strided<std::byte>, most_typed_operands>& starts, Index columns,
                  Buffers& buffers) const {
    const Index piece = tile_elements_ * streamed_piece_bytes / typed_tile_bytes;
    const auto run_piece = [&](Index first, Index count) {
      std::array<const void*, most_typed_operands> inputs;
      for (std::size_t i = 1; i < operands_; ++i) {
        const std::byte* values = starts[i].data + first * widths_[i];
        for (Index b = 0; b < count * widths_[i]; b += cache_line_bytes) {
          __builtin_prefetch(values + streamed_piece_bytes + b);
        }
        inputs[i - 1] = values;
      }
      steps_.on_arrays(buffers.packed, inputs.data(), count);
      arrays_.stream(buffers.packed, starts[0].data + first * widths_[0], count * widths_[0]);
    };
    const auto to_line = static_cast<Index>(-reinterpret_cast<std::uintptr_t>(starts[0].data) % cache_line_bytes);
    const Index head = std::min(to_line / widths_[0], columns);
    if (head > 0) run_piece(0, head);
    const Index section = round_up(ceil_div(columns - head, streamed_sections), piece);
    for (Index turn = head; turn < head + section; turn += piece) {
      for (Index first = turn; first < columns; first += section) run_piece(first, std::min(piece, columns - first));
    }
  }

  void* prepare_input(std::size_t i, const Tile& tile, Buffers& buffers) const {
    const ArrayKernel convert = steps_.conversions[i];
    if (!convert && tile.contiguous()) return tile.place.data;
    Tile& held = buffers.held[i];
    if (held.place.data == tile.place.data && held.rows >= tile.rows && held.columns == tile.columns) {
      return buffers.ready[i];
    }
    held = tile;
    const void* values = tile.place.data;
    if (!tile.contiguous()) {
      std::byte* packed = convert ? buffers.packed : buffers.ready[i];
      copy(widths_[i], tile.place, tile.packed_at(packed), tile.rows, tile.columns);
      values = packed;
    }
    if (convert) convert(buffers.ready[i], &values, tile.rows * tile.columns);
    return buffers.ready[i];
  }

  void compute(void* const* inputs, const Tile& output, bool streams, Buffers& buffers) const {
    const Index count = output.rows * output.columns;
    const bool direct = output.contiguous() && !streams;
    std::byte* finished = direct ? output.place.data : buffers.packed;
    const ArrayKernel convert = steps_.conversions[0];
    void* result = convert ? buffers.ready[0] : finished;
    steps_.on_arrays(result, inputs, count);
    if (convert) convert(finished, &result, count);

    if (direct) return;
    if (output.contiguous()) return arrays_.stream(finished, output.place.data, count * widths_[0]);
    copy(widths_[0], output.packed_at(finished), output.place, output.rows, output.columns);
  }

  void copy(Index width, Strided<std::byte> from, Strided<std::byte> to, Index rows, Index columns) const {
    const CopyBox box{{{columns, from.column_stride, to.column_stride}, {rows, from.row_stride, to.row_stride}}};
    box_kernels(machine_.isa).copy[std::countr_zero(static_cast<unsigned>(width))](from.data, to.data, box);
  }

  TileSteps steps_;
  const Machine& machine_;
  const ArrayKernels& arrays_;
  Blocking blocking_;
  std::size_t operands_;
  std::array<Index, most_typed_operands> widths_{};
  Index tile_elements_;
  bool streams_;
};

}  // namespace

Planned plan_elementwise_tiles(const Op& op, std::span<const TensorSpec* const> operands, const Machine& machine) {
  const ArrayKernels& arrays = array_kernels(machine.isa);
  const DType own = operands[1]->dtype;
  TileSteps steps;
  if (is<Where>(op)) {
    steps.on_arrays = arrays.where(bytes_of(operands[0]->dtype));
  } else if (is<Cast>(op)) {
    const Conversion conversion = arrays.conversion(own, operands[0]->dtype);
    steps.conversions[1] = conversion.first;
    steps.on_arrays = conversion.last;
  } else {
    const bool floors = is<Divide>(op) && options_of<Divide>(op).rounding_mode == RoundingMode::floor;
    const std::string_view name = floors ? "floor_divide" : op.name();
    const DType wide = widened(own);
    steps.on_arrays = arrays.find(name, own);
    if (!steps.on_arrays && wide != own) {
      steps.on_arrays = arrays.find(name, wide);
      steps.conversions.fill(arrays.conversion(own, wide).last);
      steps.conversions[0] = operands[0]->dtype == DType::boolean ? nullptr : arrays.conversion(wide, own).last;
    }
  }
  if (!steps.on_arrays) return f64_has_no_kernel;
  return std::make_unique<ElementwiseTilesPlan>(steps, operands, machine);
}

}  // namespace ranvier::detail::cpu
