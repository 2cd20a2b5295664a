// Options of the form `--name value` or `--name=value`, and the arguments beside them.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

class CommandLine {
 public:
  /// `defaults` has every option. With `--help` it prints the usage and ends the program.
  CommandLine(int argc, char** argv, const std::string& usage, std::size_t argument_count,
              std::map<std::string, std::string> defaults)
      : options_(std::move(defaults)) {
    for (int i = 1; i < argc; ++i) {
      const std::string word = argv[i];
      const std::string name = word.substr(0, word.find('='));
      if (word == "--help" || word == "-h") {
        std::puts(usage.c_str());
        std::exit(0);
      } else if (!word.starts_with("--")) {
        arguments_.push_back(word);
      } else if (!options_.contains(name)) {
        throw std::runtime_error("unknown option '" + word + "'\n" + usage);
      } else if (name != word) {
        options_[name] = word.substr(name.size() + 1);
      } else if (++i < argc) {
        options_[name] = argv[i];
      } else {
        throw std::runtime_error(name + " needs a value\n" + usage);
      }
    }
    if (arguments_.size() != argument_count) {
      throw std::runtime_error(std::string(arguments_.size() < argument_count ? "too few" : "too many") +
                               " arguments\n" + usage);
    }
  }

  const std::string& argument(std::size_t index) const { return arguments_.at(index); }
  const std::string& text(const std::string& name) const { return options_.at(name); }
  std::int64_t count(const std::string& name) const { return parse<std::int64_t>(name, "a count"); }
  double number(const std::string& name) const { return parse<double>(name, "a number from 0 up"); }

 private:
  template <class Number>
  Number parse(const std::string& name, const std::string& kind) const {
    const std::string& given = text(name);
    Number value = 0;
    std::istringstream in(given);
    if (!(in >> std::noskipws >> value) || !in.eof() || value < 0) {
      throw std::runtime_error(name + " takes " + kind + ", not '" + given + "'");
    }
    return value;
  }

  std::map<std::string, std::string> options_;
  std::vector<std::string> arguments_;
};
