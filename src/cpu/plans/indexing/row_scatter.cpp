#include "cpu/plans/indexing/row_scatter.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/format.hpp"
#include "cpu/plans/blocking.hpp"

namespace ranvier::detail::cpu {
namespace {

/// A window's lists fit on the stack, and its carry is small beside its terms.
constexpr Index least_window = 32;
constexpr Index most_window = 256;
/// Rows are cut so that even the shortest window is about one task's work.
constexpr Index panel_columns = 1024;
/// A digit's counts fit in L1.
constexpr int most_digit_bits = 11;
constexpr Index keys_per_sort_task = 8192;
constexpr Index most_sort_tasks = 64;

int bits_for(Index value) { return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(value))); }
Index sort_tasks(Index keys) { return std::clamp<Index>(keys / keys_per_sort_task, 1, most_sort_tasks); }

/// Calls `work` for each of so many items, in tasks that are worth sharing if all the items have this many elements.
void deal_items(const ThreadPool& pool, Index items, Index elements, FunctionRef<void(Index)> work) {
  const Index tasks = std::min(items, streaming_tasks(elements));
  pool.parallel_for(tasks, [&](Index task, int /*worker*/) {
    const Range own = even_part(items, tasks, task);
    for (Index item = own.begin; item < own.end; ++item) work(item);
  });
}

}  // namespace

RowScatter::RowScatter(Index most_terms, const Axis& rows, const Axis& columns, const Axes& outer,
                       ScratchLayout& scratch, const Machine& machine)
    : pool_(machine.pool),
      kernels_(lookup_kernels(machine.isa)),
      rows_(rows),
      columns_(columns),
      outer_(outer),
      position_bits_(bits_for(most_terms)),
      window_(std::clamp(streaming_task_elements / std::max<Index>(columns.size, 1), least_window, most_window)),
      most_windows_(ceil_div(most_terms, window_)),
      column_parts_(ceil_div(columns.size, panel_columns)),
      panels_(column_parts_ * position_count(outer)) {
  // Skipped terms get the index after the last.
  const int index_bits = std::max(bits_for(rows.size), 1);
  if (index_bits + position_bits_ > 64) {
    fail(ErrorCode::unsupported, "{} indices into {} rows are too many to sort", most_terms, rows.size);
  }
  // With more counts than keys, a pass would spend its time on the counts.
  sort_passes_ = static_cast<int>(ceil_div(index_bits, std::clamp(position_bits_, 4, most_digit_bits)));
  digit_bits_ = static_cast<int>(ceil_div(index_bits, sort_passes_));
  keys_ = scratch.add<Key>(most_terms, 2);
  counts_ = scratch.add<Index>(sort_tasks(most_terms) << digit_bits_);
  carries_ = scratch.add(checked_multiply(2 * most_windows_, columns.size * position_count(outer)));
  carry_runs_ = scratch.add<Index>(2 * most_windows_ + 1, 3);
}

void RowScatter::run(const Arguments& arguments, const Terms& terms, AnyFloats source, AnyFloats target) const {
  const Keys keys = sort(arguments, terms);
  const Index windows = ceil_div(std::ssize(keys), window_);
  const Index floats_per_term = std::max(columns_.size, line_floats) * position_count(outer_);
  deal_items(pool_, windows * panels_, std::ssize(keys) * floats_per_term, [&](Index item) {
    add_window(keys, item % windows, terms, panel_at(item / windows, arguments, source, target));
  });
  add_carries(keys, arguments, source, target);
}

/// A radix sort, from the lowest digit up. Each task counts its own keys, and then knows where they go.
RowScatter::Keys RowScatter::sort(const Arguments& arguments, const Terms& terms) const {
  const Index count = terms.positions.size();
  const Index tasks = sort_tasks(count);
  const Index digits = Index{1} << digit_bits_;
  Key* keys = keys_.in(arguments, 0);
  Key* sorted = keys_.in(arguments, 1);
  Index* all_counts = counts_.in(arguments);
  for (int pass = 0; pass < sort_passes_; ++pass) {
    const auto digit_of = [shift = position_bits_ + pass * digit_bits_, digits](Key key) {
      return static_cast<Index>(key >> shift) & (digits - 1);
    };
    pool_.parallel_for(tasks, [&](Index task, int /*worker*/) {
      const Range own = even_part(count, tasks, task);
      const auto digit = digit_of;  // Else it is read again after each count, which might have changed it.
      for (Index i = own.begin; pass == 0 && i < own.end; ++i) {
        const Index position = terms.positions.begin + i;
        const Index index = terms.indices[position];
        keys[i] = static_cast<Key>(index == terms.skipped ? rows_.size : index) << position_bits_ | position;
      }
      Index* counts = all_counts + task * digits;
      std::fill_n(counts, digits, 0);
      for (const Key key : Keys(keys + own.begin, own.size())) ++counts[digit(key)];
    });
    for (Index digit = 0, place = 0; digit < digits; ++digit) {
      for (Index task = 0; task < tasks; ++task)
        place += std::exchange(all_counts[task * digits + digit], Index{place});
    }
    pool_.parallel_for(tasks, [&](Index task, int /*worker*/) {
      const Range own = even_part(count, tasks, task);
      const auto digit = digit_of;
      Index* places = all_counts + task * digits;
      Key* to = sorted;
      for (const Key key : Keys(keys + own.begin, own.size())) to[places[digit(key)]++] = key;
    });
    std::swap(keys, sorted);
  }
  return {keys, std::partition_point(keys, keys + count, [&](Key key) { return index_of(key) < rows_.size; })};
}

RowScatter::Panel RowScatter::panel_at(Index number, const Arguments& arguments, AnyFloats source,
                                       AnyFloats target) const {
  const Index position = number / column_parts_;
  const Range columns = block_of(columns_.size, panel_columns, number % column_parts_);
  Offsets offsets = offsets_at(outer_, position);
  advance(offsets, columns_, columns.begin);
  return {{source + offsets[1], rows_.strides[1], columns_.strides[1]},
          {target + offsets[0], rows_.strides[0], columns_.strides[0]},
          {carries_.in(arguments) + position * 2 * most_windows_ * columns_.size + columns.begin, columns_.size, 1},
          offsets[1],
          columns.size()};
}

void RowScatter::add_window(Keys keys, Index window, const Terms& terms, const Panel& panel) const {
  std::array<Index, most_window> positions;
  std::array<Index, most_window> rows;
  std::array<float, most_window> weights;
  std::array<Index, most_window + 1> starts;
  std::array<Index, most_window> targets;
  const Range own = block_of(std::ssize(keys), window_, window);
  Index runs = 0;
  for (Index i = 0, previous = -1; i < own.size(); ++i) {
    const Key key = keys[own.begin + i];
    const auto position = static_cast<Index>(key & ((Key{1} << position_bits_) - 1));
    positions[i] = position;
    rows[i] = terms.source_rows ? terms.source_rows[position] : position;
    if (terms.weights) weights[i] = terms.weights[position];
    // Each term is noted as the start of a run, which only counts if its index is new: a branch would be guessed wrong.
    starts[runs] = i;
    targets[runs] = index_of(key);
    runs += std::exchange(previous, index_of(key)) != index_of(key) ? 1 : 0;
  }
  starts[runs] = own.size();

  const Index first_own = carries_on(keys, window) ? 1 : 0;
  const Index end_own = std::max(first_own, runs - (carries_on(keys, window + 1) ? 1 : 0));
  RowRuns job{.source = panel.source,
              .target = panel.target,
              .columns = panel.columns,
              .rows = rows.data(),
              .weights = terms.weights ? weights.data() : nullptr,
              .starts = starts.data(),
              .targets = targets.data(),
              .runs = {first_own, end_own},
              .scale = terms.scale,
              .accumulate = true,
              .labels = positions.data(),
              .winners = terms.winners ? terms.winners + panel.source_offset : nullptr};
  kernels_.sum_rows(job);
  job.target = panel.carries;
  job.accumulate = false;
  const auto set_aside = [&](Index run, Index carry) {
    targets[run] = carry;
    job.runs = {run, run + 1};
    kernels_.sum_rows(job);
  };
  if (first_own > 0) set_aside(0, 2 * window);
  if (end_own < runs) set_aside(end_own, 2 * window + 1);
}

void RowScatter::add_carries(Keys keys, const Arguments& arguments, AnyFloats source, AnyFloats target) const {
  Index* rows = carry_runs_.in(arguments, 0);
  Index* starts = carry_runs_.in(arguments, 1);
  Index* targets = carry_runs_.in(arguments, 2);
  Index carries = 0;
  Index runs = 0;
  for (Index window = 1; window * window_ < std::ssize(keys); ++window) {
    if (!carries_on(keys, window)) continue;
    const Index index = index_of(keys[window * window_]);
    if (runs == 0 || targets[runs - 1] != index) {
      starts[runs] = carries;
      targets[runs++] = index;
      rows[carries++] = 2 * window - 1;
    }
    rows[carries++] = 2 * window;
  }
  starts[runs] = carries;
  deal_items(pool_, runs * panels_, (carries + runs) * columns_.size * position_count(outer_), [&](Index item) {
    const Panel panel = panel_at(item / runs, arguments, source, target);
    kernels_.sum_rows({.source = panel.carries,
                       .target = panel.target,
                       .columns = panel.columns,
                       .rows = rows,
                       .starts = starts,
                       .targets = targets,
                       .runs = {item % runs, item % runs + 1},
                       .accumulate = true});
  });
}

}  // namespace ranvier::detail::cpu
