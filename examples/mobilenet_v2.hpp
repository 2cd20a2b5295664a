// MobileNetV2 (Sandler et al., 2018), with the parameter names and the initial distributions of torchvision's.
#pragma once

#include <ranvier/ranvier.hpp>

namespace mobilenet {

namespace rv = ranvier;
namespace nn = ranvier::nn;

inline nn::Conv conv(int inputs, int outputs, int kernel = 1, int stride = 1, int groups = 1) {
  nn::Conv layer(inputs, outputs, {kernel, kernel},
                 {.stride = stride, .padding = kernel / 2, .groups = groups, .bias = false});
  nn::init::kaiming_normal(layer.weight(), {.fan = nn::init::Fan::out});
  return layer;
}

inline nn::Sequential conv_norm_relu6(int inputs, int outputs, int kernel = 1, int stride = 1, int groups = 1) {
  return nn::Sequential(conv(inputs, outputs, kernel, stride, groups), nn::BatchNorm(outputs), rv::Clip{0, 6});
}

/// Widens the channels, filters each by itself, and narrows them again.
class InvertedResidual : public nn::Module {
 public:
  InvertedResidual(int inputs, int outputs, int stride, int expansion) : residual_(stride == 1 && inputs == outputs) {
    const int wide = inputs * expansion;
    if (expansion != 1) layers_.append(conv_norm_relu6(inputs, wide));
    layers_.append(conv_norm_relu6(wide, wide, 3, stride, wide));
    layers_.append(conv(wide, outputs));
    layers_.append(nn::BatchNorm(outputs));
  }

  rv::Tensor forward(const rv::Tensor& x) override { return residual_ ? x + layers_(x) : layers_(x); }

 private:
  nn::Sequential& layers_ = add("conv", nn::Sequential());
  bool residual_;
};

/// From images [N,3,H,W] to logits [N,classes].
class MobileNetV2 : public nn::Module {
 public:
  explicit MobileNetV2(std::int64_t classes = 1000, double dropout = 0.2) {
    struct Stage {
      int expansion, outputs, blocks, stride;
    };
    constexpr Stage stages[] = {{1, 16, 1, 1}, {6, 24, 2, 2},  {6, 32, 3, 2}, {6, 64, 4, 2},
                                {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1}};
    int channels = 32;
    features_.append(conv_norm_relu6(3, channels, 3, 2));
    for (const Stage& stage : stages) {
      for (int block = 0; block < stage.blocks; ++block) {
        features_.append(InvertedResidual(channels, stage.outputs, block == 0 ? stage.stride : 1, stage.expansion));
        channels = stage.outputs;
      }
    }
    features_.append(conv_norm_relu6(channels, 1280));

    classifier_.append(nn::Dropout(dropout));
    const nn::Linear& last = classifier_.append(nn::Linear(1280, classes));
    nn::init::normal(last.weight(), 0, 0.01);
    rv::fill(last.bias().detach(), 0);
  }

  rv::Tensor forward(const rv::Tensor& images) override {
    return classifier_(rv::mean(features_(images), {.axes = {2, 3}}));
  }

 private:
  nn::Sequential& features_ = add("features", nn::Sequential());
  nn::Sequential& classifier_ = add("classifier", nn::Sequential());
};

}  // namespace mobilenet
