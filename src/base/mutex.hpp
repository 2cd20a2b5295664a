// Locks that survive `fork`. A child has only the forking thread, so a `std::mutex` that another held stays locked for
// good. Either the fork waits for the holder, or the child takes the lock over.
#pragma once

#include <atomic>
#include <mutex>

namespace ranvier::detail {

/// A fork waits until no thread holds one. So while it is held, nothing may block but another BriefMutex, and none of
/// the host's code may run, which may need a lock that the forking thread has, such as Python's.
class BriefMutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

/// Makes a fork wait, on the same terms, so that a child sees all of a change or none.
class NoForkScope {
 public:
  NoForkScope();
  ~NoForkScope();
  NoForkScope(const NoForkScope&) = delete;
  NoForkScope& operator=(const NoForkScope&) = delete;
};

/// For work of any kind and length. A child finds it free, and the work that it guarded unfinished.
class LongMutex {
 public:
  void lock();
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
  std::atomic<unsigned> generation_{0};
};

}  // namespace ranvier::detail
