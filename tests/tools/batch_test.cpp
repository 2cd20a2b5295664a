#include "bench/batch.hpp"

#include "drivers/driver.hpp"
#include "tools/support.hpp"

namespace ranvier::tools {
namespace {

using Words = std::vector<std::string>;

class BatchFile : public testing::Test {
 public:
  Words read(std::string_view bytes) const {
    Words texts;
    for (const Argument& argument : expand_batch_files(Words{"--batch=" + folder.write("main", bytes)})) {
      texts.push_back(argument.text);
    }
    return texts;
  }
  std::string refusal(std::string_view bytes) const { return refusal_of("--batch=" + folder.write("main", bytes)); }

  TemporaryFolder folder;
};

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

TEST_F(BatchFile, CommentsEndWithTheLineAndABackslashJoinsLines) {
  EXPECT_EQ(read("# heading \\\na\tb # c\n--mb=1,\\\n2 \\\n d"), (Words{"a", "b", "--mb=1,2", "d"}));
}

TEST_F(BatchFile, QuotesKeepSpacesAndHashesInAName) {
  EXPECT_EQ(read("2x2_n\"a #1\" b"), (Words{"2x2_n\"a #1\"", "b"}));
}

TEST_F(BatchFile, ReadsTheSameHoweverItWasSaved) {
  const Words expected{"ab", "né€😀"};
  EXPECT_EQ(read("a\\\r\nb\r\n# c\r\nné€😀\r\n"), expected);
  EXPECT_EQ(read("# c\rab\rné€😀"), expected);
  EXPECT_EQ(read("\ufeffab\u00a0né€😀"), expected);
  for (const bool big_endian : {false, true}) {
    EXPECT_EQ(read(utf16(u"\ufeffab\r\nné€😀", big_endian)), expected);
    EXPECT_EQ(read(utf16(u"ab\r\nné€😀", big_endian)), expected);
  }
}

TEST_F(BatchFile, NestedFilesAreSoughtBesideTheOneThatNamesThemAndMayRepeat) {
  folder.write("sets/outer", "--batch=inner b --batch=inner");
  folder.write("sets/inner", "a");
  EXPECT_EQ(read("--batch=sets/outer c"), (Words{"a", "b", "a", "c"}));
}

TEST_F(BatchFile, ACycleIsRefused) {
  folder.write("other", "\n--batch=./main");
  EXPECT_TRUE(contains(refusal("--batch=other"), "other:2: batch file"));
  EXPECT_TRUE(contains(refusal("--batch=other"), "includes itself"));
}

TEST_F(BatchFile, AnErrorNamesTheFileAndTheLine) {
  EXPECT_TRUE(contains(refusal("--matmul\r\n2x2:2x2\r\n\r\n2x3:2x3\r\n"), "main:4: 2x3:2x3: the left side"));
  EXPECT_TRUE(contains(refusal("--conv\n--dt=f33\nic1oc1iw1kw1"), "main:2: --dt=f33"));
  EXPECT_TRUE(contains(refusal("\n--batch=absent"), "main:2: batch file absent does not exist"));
  EXPECT_TRUE(contains(refusal("2x2_n\"open\n"), "main:1: a quotation mark"));
  EXPECT_TRUE(contains(refusal(std::string_view("\x7f"
                                                "ELF\0\0",
                                                6)),
                       "is not text"));
  EXPECT_TRUE(contains(refusal("\xff\xfex"), "middle of a character"));
  EXPECT_TRUE(contains(refusal("--batch=."), "is a folder"));
}

TEST(Shapes, TheProjectsOwnListsAreRead) {
  EXPECT_EQ(jobs_of("--matmul --batch=benchmarks/shapes/matmul").front().geometry.name, "bert:projection");
  for (const std::string list : {"cliffs", "mobilenet_v2", "resnet18", "resnet50", "ssdlite"}) {
    EXPECT_EQ(refusal_of("--conv --batch=benchmarks/shapes/conv_" + list), "accepted");
  }
}

TEST(Shapes, EveryProblemOfTheOtherOpsListsMakesValidCalls) {
  for (const std::string list :
       {"primitives_resnet50", "primitives_mobilenet_v3", "primitives_bert_base", "primitives_lstm", "streaming"}) {
    for (const Job& job : jobs_of("--batch=benchmarks/shapes/" + list)) {
      EXPECT_NO_THROW(workload_of(job)) << job.options << ' ' << job.text;
    }
  }
}

}  // namespace
}  // namespace ranvier::tools
