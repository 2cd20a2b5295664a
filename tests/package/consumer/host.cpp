// A host that links a Highway and a fmt of its own beside Ranvier.
#include <fmt/format.h>
#include <hwy/targets.h>

#include <ranvier/ranvier.hpp>

#if defined(hwy) || defined(fmt) || defined(HWY_DISABLE_PCLMUL_AES)
#error "Ranvier's private compile flags have reached the host"
#endif

namespace rv = ranvier;

int main() {
  const std::string_view isa = rv::Engine::cpu().isa();
  // If the two shared one Highway, this would slow Ranvier down.
  hwy::SetSupportedTargetsForTest(HWY_SCALAR);
  if (hwy::SupportedTargets() != HWY_SCALAR || rv::Engine::cpu().isa() != isa) {
    fmt::print("the host's Highway and Ranvier's are entangled\n");
    return 1;
  }

  const auto image = rv::Tensor::from_values<float>({0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 1, 1}, {1, 1, 3, 4});
  const auto weight = rv::Tensor::from_values<float>({-1, 0, 1, -2, 0, 2, -1, 0, 1}, {1, 1, 3, 3});
  try {
    rv::conv(image, weight, {}, {.groups = 5});
    fmt::print("a wrong call was accepted\n");
    return 1;
  } catch (const rv::Error& error) {
    if (error.code() != rv::ErrorCode::invalid_argument) throw;
  }

  fmt::print("edges:");
  for (const float edge : rv::relu(rv::conv(image, weight, {}, {.padding = 1})).to_vector())
    fmt::print(" {:.0f}", edge);
  fmt::print("\n");
}
