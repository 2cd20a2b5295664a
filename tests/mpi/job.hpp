#pragma once

#include <filesystem>
#include <string_view>

namespace ranvier::test {

/// Trains for 12 steps, from the checkpoint if there is one, which it saves after every fifth step and the last. In
/// the middle of the eighth backward pass, the last rank meets its fate: "lives", "is_killed", "throws" or "exits".
int run_job(const std::filesystem::path& checkpoint, std::string_view fate);

}  // namespace ranvier::test
