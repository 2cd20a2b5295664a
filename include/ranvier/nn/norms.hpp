// Normalisation layers. A weight starts as ones and a bias as zeros; without `affine` there is neither.
#pragma once

#include <optional>
#include <ranvier/nn/module.hpp>

namespace ranvier::nn {

struct BatchNormOptions {
  double epsilon = 1e-5;
  double momentum = 0.1;
  bool affine = true;
  /// Without them it always uses the batch's.
  bool running_statistics = true;
};

/// For [N,channels,...] of any rank. Its buffers are "running_mean", "running_var" and "num_batches_tracked".
class RANVIER_API BatchNorm : public WeightedLayer {
 public:
  explicit BatchNorm(std::int64_t channels, const BatchNormOptions& options = {});
  Tensor forward(const Tensor& input) override;

  const Tensor& running_mean() const noexcept { return running_mean_; }
  const Tensor& running_variance() const noexcept { return running_variance_; }

 private:
  std::int64_t channels_;
  BatchNormOptions options_;
  Tensor running_mean_, running_variance_, batches_, one_;
};

struct LayerNormOptions {
  double epsilon = 1e-5;
  bool affine = true;
  bool bias = true;
};

/// Over the last axes, whose sizes are `shape`.
class RANVIER_API LayerNorm : public WeightedLayer {
 public:
  explicit LayerNorm(const Dims& shape, const LayerNormOptions& options = {});
  Tensor forward(const Tensor& input) override;

 private:
  Dims shape_;
  double epsilon_;
};

struct RmsNormOptions {
  /// By default the machine epsilon of f32.
  std::optional<double> epsilon{};
  bool affine = true;
};

/// Over the last axes, whose sizes are `shape`. It has no bias.
class RANVIER_API RmsNorm : public WeightedLayer {
 public:
  explicit RmsNorm(const Dims& shape, const RmsNormOptions& options = {});
  Tensor forward(const Tensor& input) override;

 private:
  Dims shape_;
  std::optional<double> epsilon_;
};

struct GroupNormOptions {
  double epsilon = 1e-5;
  bool affine = true;
};

/// For [N,channels,...].
class RANVIER_API GroupNorm : public WeightedLayer {
 public:
  GroupNorm(std::int64_t groups, std::int64_t channels, const GroupNormOptions& options = {});
  Tensor forward(const Tensor& input) override;

 private:
  std::int64_t groups_, channels_;
  double epsilon_;
};

struct InstanceNormOptions {
  double epsilon = 1e-5;
  bool affine = false;
};

/// For [N,channels,...]. It keeps no running statistics.
class RANVIER_API InstanceNorm : public WeightedLayer {
 public:
  explicit InstanceNorm(std::int64_t channels, const InstanceNormOptions& options = {});
  Tensor forward(const Tensor& input) override;

 private:
  std::int64_t channels_;
  double epsilon_;
};

}  // namespace ranvier::nn
