// Helpers for the tests of pooling, normalisation, losses and quantised products.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <limits>
#include <ranvier/ranvier.hpp>
#include <string>
#include <vector>

#include "check/check.hpp"
#include "cpu/runtime/isa.hpp"

namespace ranvier::expectations {

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();
constexpr float infinity = std::numeric_limits<float>::infinity();

/// Runs `test` on a strict engine of each instruction set, so that a fast kernel must take every call.
inline void on_every_isa(const std::function<void()>& test) {
  for (const detail::cpu::Isa isa : detail::cpu::available_isas()) {
    SCOPED_TRACE(to_string(isa));
    const Engine engine = Engine::cpu({.threads = 2, .max_isa = std::string(to_string(isa)), .strict = true});
    const StreamScope scope(Stream::default_for(engine));
    test();
  }
}

inline void in_both_layouts(const std::function<void(Layout)>& test) {
  on_every_isa([&] {
    for (const Layout layout : {Layout::contiguous, Layout::channels_last}) {
      SCOPED_TRACE(layout == Layout::contiguous ? "contiguous" : "channels_last");
      test(layout);
    }
  });
}

inline void expect_error(ErrorCode code, const std::string& words, const std::function<void()>& action) {
  try {
    action();
    ADD_FAILURE() << "no error, though one should say: " << words;
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what();
  }
}

/// Checks a case against the reference on one thread and on five, which must give the same bits.
inline void expect_conforms(const std::string& text) {
  const check::Case problem = check::parse_case(text);
  const check::Expectation expectation(problem);
  const check::Verdict one =
      expectation.check(problem, Engine::cpu({.threads = 1, .strict = true}), check::Placement::after_guard);
  const check::Verdict five =
      expectation.check(problem, Engine::cpu({.threads = 5, .strict = true}), check::Placement::before_guard);
  EXPECT_EQ(one.failure, "") << text;
  EXPECT_EQ(five.failure, "") << text;
  EXPECT_EQ(one.digest, five.digest) << text;
}

}  // namespace ranvier::expectations
