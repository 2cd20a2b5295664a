// One line of a log on its way to becoming arguments of `ranvier bench`.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ranvier::tools {

struct LoggedTensor {
  /// Such as src, wei, bia or dst, for a gradient too.
  std::string_view name;
  std::string_view type;
  /// Empty if the layout is private to oneDNN.
  std::string_view tag;
  /// What follows the last colon, such as `f0_mask2`.
  std::string_view flags;

  std::string_view tag_or(std::string_view other) const { return tag.empty() ? other : tag; }
};

class LogLine {
 public:
  /// The columns must outlive it.
  LogLine(std::string_view tensors, std::string_view auxiliary, std::string_view logged_problem);

  std::vector<LoggedTensor> tensors(std::string_view name) const;
  bool has_tensor(std::string_view name) const { return !tensors(name).empty(); }
  /// The first of this name. Throws if there is none.
  LoggedTensor tensor(std::string_view name) const;
  /// From a column such as `alg:eltwise_relu alpha:0 beta:0`.
  std::optional<std::string_view> setting(std::string_view key) const;

  void add(std::string_view option, std::string_view value);
  /// Adds each setting that the line has as the option of the same name, without `prefix`.
  void add_settings(std::initializer_list<std::string_view> keys, std::string_view prefix = {});
  /// Adds the types and layouts of the first sources and of the destination. Channels-last stands for a blocked one.
  void add_data(std::size_t sources = 1);
  /// The same with the weights and the bias, where `any` stands for a blocked layout.
  void add_weighted_data(bool with_weights_tag = true);

  std::vector<std::string> options;
  std::string problem;

 private:
  std::vector<LoggedTensor> tensors_;
  std::string_view auxiliary_;
};

}  // namespace ranvier::tools
