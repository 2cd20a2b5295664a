#include "replay/log.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "bench/text.hpp"

namespace ranvier::tools {
namespace {

using detail::require;
using Fields = std::vector<std::string_view>;

/// The end of both `onednn_verbose,` and `dnnl_verbose,`.
constexpr std::string_view prefix_end = "_verbose,";

/// Where the text after the next prefix begins, or npos.
std::size_t after_prefix(std::string_view line) {
  for (std::size_t at = 0; (at = line.find(prefix_end, at)) != line.npos; at += prefix_end.size()) {
    const std::string_view before = line.substr(0, at);
    if (before.ends_with("dnn") || before.ends_with("dnnl")) return at + prefix_end.size();
  }
  return line.npos;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

bool is_digits(std::string_view text) { return !text.empty() && text.find_first_not_of("0123456789") == text.npos; }

class Reader {
 public:
  void read(std::string_view record, std::size_t line) {
    // oneDNN prints none of these. A collector that wraps lines in JSON, quotes them or colours them does.
    record = trimmed(record.substr(0, record.find_first_of("\"\\\x1b")));
    Fields fields = split(record, ',');
    for (std::string_view& field : fields) field = trimmed(field);
    while (fields.size() > 1 && fields.back().empty()) fields.pop_back();

    // The format's version, a timestamp and the component may each precede the kind of line.
    const auto kind = std::ranges::find_if(fields, [](std::string_view field) {
      return field != "v1" && field != "primitive" && field != "graph" && field != "ukernel" &&
             field.find_first_not_of("0123456789.") != field.npos;
    });
    if (kind == fields.end()) return;
    const bool is_graph = std::find(fields.begin(), kind, "graph") != kind;
    const bool is_primitive = !is_graph && std::find(fields.begin(), kind, "ukernel") == kind;
    const Fields rest(kind + 1, fields.end());
    if (*kind == "info" && is_primitive) read_info(rest);
    if (*kind != "exec") return;
    try {
      log_.calls.push_back(is_graph ? read_partition(rest) : read_call(rest));
    } catch (const Error& error) {
      log_.calls.push_back({.problem = std::string(record), .fault = error.what()});
    }
    log_.calls.back().line = line;
  }

  Log take() { return std::move(log_); }

 private:
  void read_info(const Fields& fields) {
    for (const std::string_view field : fields) {
      if (field.starts_with("oneDNN v") || field.starts_with("DNNL v"))
        log_.version = field.substr(0, field.find(" ("));
      if (field.starts_with("isa:")) log_.isa = field.substr(4);
      if (field.starts_with("nthr:")) log_.threads = field.substr(5);
    }
    if (fields.empty() || fields[0].find("template:") == std::string_view::npos) return;
    const auto operation =
        std::ranges::find_if(fields, [](std::string_view name) { return name.ends_with("operation"); });
    if (operation != fields.end()) columns_.assign(operation + 1, fields.end());
  }

  static double seconds_of(std::string_view milliseconds) {
    const double value = parse_real(milliseconds);
    require(value >= 0, "a time cannot be {}", milliseconds);
    return value / 1000;
  }

  /// Its other columns hold commas of their own, so only the first few and the last can be told apart.
  static LoggedCall read_partition(const Fields& fields) {
    require(fields.size() > 4, "the line is cut short");
    return {.is_partition = true,
            .engine = std::string(fields[0]),
            .primitive = "graph",
            .problem = std::string(fields[2]),
            .seconds = seconds_of(fields.back())};
  }

  LoggedCall read_call(Fields fields) const {
    // A program that sets its locale may have its times printed with a decimal comma.
    std::string mended_time;
    if (fields.size() == columns_.size() + 1 && fields.size() > 1 && is_digits(fields[fields.size() - 2]) &&
        is_digits(fields.back().substr(0, 1))) {
      mended_time = detail::formatted("{}.{}", fields[fields.size() - 2], fields.back());
      fields.pop_back();
      fields.back() = mended_time;
    }
    require(fields.size() == columns_.size(), "the line has {} columns after exec, where {} are expected",
            fields.size(), columns_.size());
    const auto column = [&](std::string_view name) {
      const auto found = std::ranges::find(columns_, name);
      return std::string(found == columns_.end() ? "" : fields[static_cast<std::size_t>(found - columns_.begin())]);
    };
    return {.engine = column("engine"),
            .primitive = column("primitive"),
            .implementation = column("implementation"),
            .direction = column("prop_kind"),
            .tensors = column("memory_descriptors"),
            .attributes = column("attributes"),
            .auxiliary = column("auxiliary"),
            .problem = column("problem_desc"),
            .seconds = seconds_of(column("exec_time"))};
  }

  Log log_;
  /// Those after the operation, until a template line names others.
  Fields columns_ = split(
      "engine,primitive,implementation,prop_kind,memory_descriptors,attributes,auxiliary,problem_desc,exec_time", ',');
};

}  // namespace

Log parse_log(std::span<const std::string> lines) {
  Reader reader;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    // Processes that share a terminal can leave several records on one line.
    std::string_view rest = lines[i];
    for (std::size_t start = after_prefix(rest); start != rest.npos;) {
      rest.remove_prefix(start);
      start = after_prefix(rest);
      std::string_view record = rest.substr(0, start);
      for (const std::string_view prefix : {"onednn_verbose,", "dnnl_verbose,"}) {
        if (record.ends_with(prefix)) record.remove_suffix(prefix.size());
      }
      reader.read(record, i + 1);
    }
  }
  return reader.take();
}

}  // namespace ranvier::tools
