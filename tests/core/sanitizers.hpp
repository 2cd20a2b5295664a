// Which sanitizer the tests are built with, for the few that one cannot run.
#pragma once

#if defined(__SANITIZE_THREAD__)
#define RANVIER_THREAD_SANITIZER 1
#elif defined(__SANITIZE_ADDRESS__)
#define RANVIER_ADDRESS_SANITIZER 1
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define RANVIER_THREAD_SANITIZER 1
#elif __has_feature(address_sanitizer)
#define RANVIER_ADDRESS_SANITIZER 1
#endif
#endif

namespace ranvier::test {

#ifdef RANVIER_THREAD_SANITIZER
constexpr bool thread_sanitizer = true;
#else
constexpr bool thread_sanitizer = false;
#endif
#ifdef RANVIER_ADDRESS_SANITIZER
constexpr bool address_sanitizer = true;
#else
constexpr bool address_sanitizer = false;
#endif

}  // namespace ranvier::test
