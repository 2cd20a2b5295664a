// The inside of an Engine: its settings, its memory, and a way to plan. There is no method per op.
#pragma once

#include <atomic>
#include <memory>
#include <ranvier/engine.hpp>
#include <vector>

#include "core/memory.hpp"
#include "core/plan.hpp"

namespace ranvier::detail {

class Accelerator;

class Device {
 public:
  /// The options have been through `resolve_options`.
  explicit Device(const EngineOptions& options, Accelerator* accelerator = nullptr);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  virtual std::string_view kind() const noexcept = 0;
  virtual std::string_view isa() const noexcept = 0;
  virtual int threads() const noexcept = 0;

  /// The best plan for a problem: one kernel if any takes it whole, else the op and its epilogue one after another, and
  /// at worst the reference. `declined`, if given, learns which kernels passed and why.
  std::unique_ptr<Plan> plan(const Problem& problem, DeclinedList* declined = nullptr);
  /// One plan for problems of which each feeds only the first input of the next, or null if that would be no faster.
  /// It takes the inputs of them all, in order, and writes the outputs of the last. What passes between them is never
  /// whole in memory, and its pointers are not looked at.
  virtual std::unique_ptr<Plan> plan_chain(std::span<const Problem> /*problems*/) { return nullptr; }

  /// Null if the memory is the host's.
  Accelerator* accelerator() const { return accelerator_; }
  MemoryPool& memory() { return memory_; }
  bool verbose() const { return verbose_; }
  void log(LogLevel level, std::string_view line) const { log_(level, line); }

 private:
  /// The plan of the first of the op's planners that accepts, or null.
  virtual std::unique_ptr<Plan> plan_kernel(const Problem& problem, DeclinedList* declined) const = 0;
  std::unique_ptr<Plan> fall_back(const Problem& problem, bool explaining);

  Accelerator* accelerator_;
  MemoryPool memory_;
  bool strict_;
  bool verbose_;
  std::function<void(LogLevel, std::string_view)> log_;
  std::vector<std::atomic<bool>> warned_;  // Per op.
};

/// The engine that is used outside any StreamScope, made on first use and never destroyed.
const Engine& default_engine();

}  // namespace ranvier::detail
