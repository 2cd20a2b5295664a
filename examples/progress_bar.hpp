// One line of progress, redrawn in place. It is silent unless standard output is a terminal.
#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <string>
#include <utility>

class ProgressBar {
 public:
  ProgressBar(std::string title, std::size_t total, const char* unit = "images")
      : title_(std::move(title)), total_(total), unit_(unit) {}

  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  /// Whether `show` would draw now.
  bool is_due() const { return on_terminal_ && seconds() >= next_draw_; }

  void show(std::size_t done, double loss) {
    if (!is_due()) return;
    next_draw_ = seconds() + 0.1;
    std::string bar(width * done / total_, '#');
    bar.resize(width, '.');
    std::printf("\r%s  [%s] %3zu%%  loss %.4f  %.0f %s/s\x1b[K", title_.c_str(), bar.c_str(), 100 * done / total_, loss,
                static_cast<double>(done) / seconds(), unit_);
    std::fflush(stdout);
  }

  void erase() const {
    if (on_terminal_) std::printf("\r\x1b[K");
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::size_t width = 24;

  std::string title_;
  std::size_t total_;
  const char* unit_;
  bool on_terminal_ = isatty(STDOUT_FILENO) != 0;
  Clock::time_point start_ = Clock::now();
  double next_draw_ = 0;
};
