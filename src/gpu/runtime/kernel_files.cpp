#include "gpu/runtime/kernel_files.hpp"

#include <algorithm>
#include <vector>

#include "base/format.hpp"

namespace ranvier::detail::gpu {
namespace {

/// `#line` keeps the compiler's messages pointing at the files.
void expand(std::string_view name, std::string_view text, std::vector<std::string_view>& seen, std::string& whole) {
  constexpr std::string_view directive = "#include \"";
  whole += formatted("#line 1 \"{}\"\n", name);
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (!line.starts_with(directive)) {
      whole.append(line) += '\n';
      continue;
    }
    const std::string_view wanted = line.substr(directive.size(), line.rfind('"') - directive.size());
    const auto file = std::ranges::find(kernel_files(), wanted, &KernelFile::name);
    if (file == kernel_files().end()) fail(ErrorCode::internal, "there is no kernel file {}", wanted);
    if (std::ranges::count(seen, file->name) == 0) {
      seen.push_back(file->name);
      expand(file->name, file->text, seen, whole);
    }
    whole += formatted("#line {} \"{}\"\n", number + 1, name);
  }
}

}  // namespace

std::string with_includes(std::string_view text) {
  std::vector<std::string_view> seen;
  std::string whole;
  expand("entry", text, seen, whole);
  return whole;
}

}  // namespace ranvier::detail::gpu
