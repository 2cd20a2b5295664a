// The limits on files, which docs/limits.md states.
#include <ranvier/tensor_files.hpp>
#include <sstream>

#include "bench/batch.hpp"
#include "command.hpp"
#include "core/support.hpp"
#include "run/npz.hpp"
#include "tools/support.hpp"

namespace ranvier::tools {
namespace {

using test::rejects;
using test::throws;

std::string repeated(std::string_view text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

template <class Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

class FileLimits : public testing::Test {
 public:
  std::size_t words_in(std::string_view batch) const {
    return expand_batch_files(words("--batch=" + folder.write("main", batch))).size();
  }
  /// Most of it is a hole, which takes no room on the disk.
  std::string file_of_size(std::string_view start, std::uintmax_t size) const {
    const std::string path = folder.write("large", start);
    std::filesystem::resize_file(path, size);
    return path;
  }
  void load_safetensors(const std::string& header) const {
    safetensors::load(folder.write("file", bytes_of<std::uint64_t>(header.size()) + header));
  }
  void load_npy(const std::string& shape, std::uint32_t header_bytes = 128) const {
    std::string header = "{'descr': '|u1', 'fortran_order': False, 'shape': (" + shape + ")}";
    header.resize(header_bytes, ' ');
    npy::load(folder.write("file", std::string("\x93NUMPY\2\0", 8) + bytes_of(header_bytes) + header + "x"));
  }
  std::size_t arrays_in(const std::string& archive) const {
    detail::InputFile file(folder.write("file", archive));
    return read_npz(file).size();
  }

  TemporaryFolder folder;
};

TEST_F(FileLimits, BatchFilesNest32Deep) {
  for (int i = 1; i < 32; ++i) folder.write(std::to_string(i), "--batch=" + std::to_string(i + 1));
  folder.write("32", "word");
  EXPECT_EQ(words_in("--batch=2"), 1U);
  EXPECT_TRUE(rejects("nested more than 32 deep", [&] { words_in("--batch=1"); }));
}

TEST_F(FileLimits, ShortBatchFilesCannotNameEachOtherWithoutEnd) {
  for (int i = 1; i < 30; ++i) folder.write(std::to_string(i), repeated(" --batch=" + std::to_string(i + 1), 4));
  folder.write("30", "");
  EXPECT_TRUE(rejects("more than 10000 batch files", [&] { words_in("--batch=1"); }));
}

TEST_F(FileLimits, BatchFilesHave4MiBInAll) {
  folder.write("part", "word #" + std::string(1 << 20, 'x'));
  EXPECT_EQ(words_in(repeated(" --batch=part", 3)), 3U);
  EXPECT_TRUE(rejects("more than 4194304 bytes in all", [&] { words_in(repeated(" --batch=part", 4)); }));
  EXPECT_TRUE(rejects("more than 4194304 bytes", [&] { words_in("--batch=" + file_of_size("", (4 << 20) + 1)); }));
}

TEST_F(FileLimits, ABatchFileWhoseNameIsTooLongDoesNotExist) {
  EXPECT_TRUE(rejects("does not exist", [&] { words_in("--batch=" + std::string(5000, 'x')); }));
}

TEST_F(FileLimits, CommaListsCannotMultiplyWithoutEnd) {
  const auto lists = [](int length) {
    return "--eltwise --alpha=0" + repeated(",0", length - 1) + " --beta=0" + repeated(",0", length - 1) + " 2x3";
  };
  EXPECT_EQ(jobs_of(lists(30)).size(), 900U);
  EXPECT_TRUE(contains(refusal_of(lists(317)), "more than 100000 problems"));
  EXPECT_TRUE(contains(refusal_of(lists(100) + "n" + std::string(2000, 'x')), "more than 16777216 bytes"));
}

TEST_F(FileLimits, ARecurrentProblemHas256Layers) {
  EXPECT_EQ(jobs_of("--rnn --alg=vanilla_lstm l256sic8").size(), 1U);
  EXPECT_TRUE(contains(refusal_of("--rnn --alg=vanilla_lstm l257sic8"), "the most is 256"));
}

TEST_F(FileLimits, ALogHas1GiB) {
  std::ostringstream out;
  EXPECT_EQ(run_command(words("replay " + file_of_size("", (1 << 30) + 1)), out, out), bad_usage);
  EXPECT_TRUE(contains(out.str(), "more than 1073741824 bytes"));
}

TEST_F(FileLimits, ASafetensorsHeaderHas100MBAndNests32Deep) {
  const std::string large = file_of_size(bytes_of<std::uint64_t>(100'000'001), 100'000'009);
  EXPECT_TRUE(throws(ErrorCode::invalid_data, "not in the safetensors format", [&] { safetensors::load(large); }));
  const auto nested = [](int depth) {
    return R"({"\"[[": {"dtype": "U8", "shape": [0], "data_offsets": [0, 0], "more": )" + repeated("[", depth - 2) +
           repeated("]", depth - 2) + "}}";
  };
  EXPECT_NO_THROW(load_safetensors(nested(32)));
  EXPECT_TRUE(throws(ErrorCode::invalid_data, "more than 32 deep", [&] { load_safetensors(nested(33)); }));
}

TEST_F(FileLimits, AnArrayHas8AxesAndANpyHeader64KiB) {
  EXPECT_NO_THROW(load_npy(repeated("1,", 8), 1 << 16));
  EXPECT_TRUE(throws(ErrorCode::invalid_data, "65537 bytes", [&] { load_npy("1,", (1 << 16) + 1); }));
  EXPECT_TRUE(throws(ErrorCode::unsupported, "more than 8 axes", [&] { load_npy(repeated("1,", 9)); }));
  EXPECT_TRUE(throws(ErrorCode::unsupported, "more than 8 numbers", [&] {
    load_safetensors(R"({"w": {"dtype": "U8", "shape": [0,0,0,0,0,0,0,0,0], "data_offsets": [0, 0]}})");
  }));
}

TEST_F(FileLimits, AnArchiveCannotListOneMemberTwice) {
  std::string archive;
  write_npz([&](const void* from, std::uint64_t count) { archive.append(static_cast<const char*>(from), count); },
            {{"x", Tensor::zeros(1000)}});
  EXPECT_EQ(arrays_in(archive), 1U);
  const std::size_t end = archive.rfind("PK\5\6");
  const std::string entry = archive.substr(0, end).substr(archive.rfind("PK\1\2"));
  archive.replace(end + 12, 4, bytes_of<std::uint32_t>(2 * entry.size())).insert(end, entry);
  EXPECT_TRUE(throws(ErrorCode::invalid_data, "more bytes than it has", [&] { arrays_in(archive); }));
}

}  // namespace
}  // namespace ranvier::tools
