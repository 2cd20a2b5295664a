#include "cpu/plans/conv/panels.hpp"

namespace ranvier::detail::cpu {

PackedWeights ConvPanels::weights(const Problem& problem, ScratchLayout& scratch) const {
  return {problem, scratch, is_narrow_float(contraction.stored()) ? "narrow direct" : "direct", segment_depth,
          checked_multiply(geometry.groups, contraction.packed_floats(depth(), contraction.padded_columns()))};
}

Index ConvPanels::offset_of_panel(Index group, Index panel) const {
  return contraction.packed_floats(depth(), group * contraction.padded_columns() + panel * contraction.panel_width());
}

StagedBox ConvPanels::box_of(Index panel) const {
  const Index width = contraction.width_of(panel);
  return filter.staged(sizes_of(geometry, &ConvAxis::kernel), geometry.input_channels,
                       contraction.columns_of({panel, panel + 1}).size(), geometry.input_channels * width, width);
}

void ConvPanels::pack(AnyFloats weights, float* packed, const PackedWeights& owner) const {
  const Index panels = contraction.panel_count();
  const double cycles = fetch_cycles * static_cast<double>(geometry.groups * depth() * contraction.padded_columns());
  run_tasks(machine, geometry.groups * panels, worth_sharing(cycles), [&](Index task, int /*worker*/) {
    pack_panel(weights, task / panels, task % panels, packed + offset_of_panel(task / panels, task % panels));
  });
  if (owner.may_release_source() && contraction.has_plain_panels())
    owner.release_source([form = *this, packed](void* source) { form.unpack(packed, static_cast<float*>(source)); });
}

void ConvPanels::pack_panel(AnyFloats weights, Index group, Index panel, float* to) const {
  contraction.clear_padding(depth(), panel, to);
  box_of(panel).copy_in(weights + filter.offset(group, panel * contraction.panel_width(), 0),
                        {to, contraction.stored()}, transpose_kernels(machine.isa));
  if (is_narrow_float(contraction.stored())) return contraction.seal_narrow(depth(), panel, to);
  if (segment_depth > 0) contraction.seal(depth() / segment_depth, segment_depth, to);
}

void ConvPanels::unpack(const float* packed, AnyFloats weights) const {
  for (Index group = 0; group < geometry.groups; ++group) {
    for (Index panel = 0; panel < contraction.panel_count(); ++panel) {
      box_of(panel).copy_out({packed + offset_of_panel(group, panel), DType::f32},
                             weights + filter.offset(group, panel * contraction.panel_width(), 0),
                             transpose_kernels(machine.isa));
    }
  }
}

}  // namespace ranvier::detail::cpu
