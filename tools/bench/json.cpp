#include <nlohmann/json.hpp>

#include "bench/report.hpp"

namespace ranvier::tools {

std::string json_line(const Job& job, const Result& result) {
  nlohmann::ordered_json line;
  line["problem"] = job.text;
  if (!job.geometry.name.empty()) line["name"] = job.geometry.name;
  line["options"] = job.options;
  line["driver"] = job.driver;
  if (job.driver != "op") line["direction"] = name_of(job.direction);
  if (!result.kernel.empty()) line["kernel"] = result.kernel;
  if (result.timing) {
    line["seconds"] = result.timing->seconds;
    line["create_seconds"] = result.timing->create_seconds;
    line["flops"] = result.timing->flops;
    line["bytes"] = result.timing->bytes;
    line["scratch_bytes"] = result.timing->scratch_bytes;
    if (result.timing->ceiling_share > 0) line["ceiling_share"] = result.timing->ceiling_share;
    if (result.timing->read_share > 0) line["read_share"] = result.timing->read_share;
  }
  if (result.peer) {
    line["peer_kernel"] = result.peer->kernel;
    line["peer_seconds"] = result.peer->seconds;
    if (result.peer->create_seconds > 0) line["peer_create_seconds"] = result.peer->create_seconds;
    line["speedup"] = result.peer->speedup;
  }
  if (result.relative_error) line["relative_error"] = *result.relative_error;
  if (job.check && (result.relative_error || !result.failure.empty())) line["passed"] = result.failure.empty();
  if (!result.failure.empty()) line["error"] = result.failure;
  // A name may come from a file in a legacy encoding.
  return line.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace ranvier::tools
