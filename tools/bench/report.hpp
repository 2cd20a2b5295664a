// Results, as a table for people or as JSON for scripts.
#pragma once

#include <iosfwd>
#include <span>
#include <string>
#include <vector>

#include "bench/job.hpp"
#include "bench/measure.hpp"

namespace ranvier::tools {

/// One object, on one line.
std::string json_line(const Job& job, const Result& result = {});

/// Prints each row as it comes, and at the end a summary for each set of options.
class Table {
 public:
  Table(std::ostream& out, std::span<const Job> jobs, bool has_peer);

  void add(const Job& job, const Result& result);
  void finish() const;

 private:
  struct Group {
    std::string options;
    std::vector<Result> timed{};
  };

  std::string own_options(const Job& job) const;
  std::string label(const Job& job) const;
  void print_heading(bool of_checks);
  void print_summary(const Group& group) const;

  std::ostream& out_;
  bool has_peer_;
  /// The options that all jobs have, which are printed once.
  std::vector<std::string> common_options_;
  std::size_t label_width_ = 0;
  std::optional<bool> heading_is_of_checks_;
  std::vector<Group> groups_;
  int checks_passed_ = 0;
  int failures_ = 0;
};

}  // namespace ranvier::tools
