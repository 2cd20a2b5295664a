// Sweeps of an element-wise op over the floats, judged by its own reference in double precision.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "core/reference.hpp"
#include "ops/expectations.hpp"

namespace ranvier::expectations {

/// Every 2¹⁸th float or so, of all sizes; many more between −8 and 8; and those at which ops have corners.
inline std::vector<float> swept_floats() {
  using Limits = std::numeric_limits<float>;
  std::vector<float> values{not_a_number};
  for (const float corner : {0.0F, 0.5F, 1.0F, 1.5F, 2.5F, 3.0F, 6.0F, 0x1p23F, Limits::min(), Limits::max()}) {
    for (const float value : {std::nextafter(corner, 0.0F), corner, std::nextafter(corner, infinity)}) {
      values.insert(values.end(), {value, -value});
    }
  }
  for (std::uint64_t bits = 1; bits >> 32 == 0; bits += 262'139) {
    values.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  }
  for (int i = -20'000; i < 20'000; ++i) values.push_back(static_cast<float>(i * 4.001e-4));
  return values;
}

/// The distance between floats of this size.
inline double ulp_at(double value) { return std::ldexp(1.0, std::max(std::ilogb(value), -126) - 23); }

/// On every instruction set, each result is within `ulps` of the reference or within `floor`, and is NaN only where the
/// reference is.
inline void expect_accurate(const Op& op, const std::vector<std::vector<float>>& inputs, double ulps,
                            double floor = 0) {
  std::vector<Tensor> tensors;
  std::vector<detail::Array> arrays;
  for (const std::vector<float>& values : inputs) {
    tensors.push_back(Tensor::from_values(values, {std::ssize(values)}));
    arrays.emplace_back(tensors.back().spec()).values.assign(values.begin(), values.end());
  }
  const std::vector<double> exact = detail::run_reference(op, arrays)[0].values;
  on_every_isa([&] {
    const std::vector<float> found = call(op, tensors)[0].to_vector();
    std::size_t worst = 0;
    double worst_share = 0;
    for (std::size_t i = 0; i < exact.size(); ++i) {
      if (found[i] == static_cast<float>(exact[i]) || (std::isnan(found[i]) && std::isnan(exact[i]))) continue;
      double share = std::abs(found[i] - exact[i]) / std::max(ulps * ulp_at(exact[i]), floor);
      if (std::isnan(share)) share = infinity;
      if (share > worst_share) worst_share = share, worst = i;
    }
    EXPECT_LE(worst_share, 1) << to_string(op) << " of " << inputs[0][worst % inputs[0].size()]
                              << (inputs.size() > 1 ? " and " + testing::PrintToString(inputs[1][worst]) : "") << " is "
                              << found[worst] << ", not " << exact[worst];
  });
}

}  // namespace ranvier::expectations
