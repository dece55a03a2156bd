#include "kubenet/kube/yaml.hpp"

#include "helpers.hpp"

#include <sys/resource.h>

namespace kubenet::lab {
namespace {

using kube::parse_yaml;

TEST(Yaml, TypesOnlyWhatIsPlainlyANumberOrABoolean) {
  EXPECT_EQ(must(parse_yaml("{a: 1, b: '1', c: True, d: no, e: 1.0.0, f: 010, g: ~, 7: -2.5, h: !!str 3}")),
            Json::parse(R"({"a": 1, "b": "1", "c": true, "d": "no", "e": "1.0.0", "f": "010", "g": null,
                            "7": -2.5, "h": "3"})"));
}

TEST(Yaml, ReadsWhatWindowsSaves) {
  const Json expected{{"mtu", 1400}};
  EXPECT_EQ(must(parse_yaml("\xef\xbb\xbfmtu: 1400\r\n")), expected);
  EXPECT_EQ(must(parse_yaml("\xef\xbb\xbf{\r\n\t\"mtu\": 1400}\r\n")), expected);
  EXPECT_EQ(must(parse_yaml("# lines that end in CR\rmtu: 1400\r")), expected);
  std::string utf16 = "\xff\xfe";
  for (const char c : std::string{"mtu: 1400\r\n"}) utf16 += {c, '\0'};
  EXPECT_EQ(must(parse_yaml(utf16)), expected);
}

TEST(Yaml, FollowsAliasesAndMergeKeys) {
  EXPECT_EQ(must(parse_yaml("base: &b {x: 1, y: 2}\nmore: {<<: *b, y: 3}\nsame: *b")),
            Json::parse(R"({"base": {"x": 1, "y": 2}, "more": {"x": 1, "y": 3}, "same": {"x": 1, "y": 2}})"));
}

TEST(Yaml, CountsDocuments) {
  const std::string two = "---\na: 1\n---\n# nothing\n---\nb: 2\n";
  EXPECT_EQ(must(kube::parse_yaml_documents(two)).size(), 2U);
  EXPECT_THAT(error_of(parse_yaml(two)), HasSubstr("2 documents"));
  EXPECT_THAT(error_of(parse_yaml("# nothing\n")), HasSubstr("empty"));
}

TEST(Yaml, RefusesWhatWouldNeverEnd) {
  std::string bomb = "a0: &a0 [x, x]\n";
  for (int i = 1; i < 40; ++i) bomb += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
  EXPECT_THAT(error_of(parse_yaml(bomb)), HasSubstr("aliases expand too far"));
  EXPECT_THAT(error_of(parse_yaml("a: &a [*a]")), HasSubstr("contains it"));
  EXPECT_THAT(error_of(parse_yaml("a: " + std::string(5000, '[') + std::string(5000, ']'))),
              HasSubstr("deeper"));
  EXPECT_THAT(error_of(parse_yaml(",")), HasSubstr("invalid YAML"));
}

std::string repeated(std::string_view text, std::size_t bytes) {
  std::string all;
  while (all.size() < bytes) all += text;
  return all;
}

long peak_kibibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

TEST(Yaml, RefusesDeepNestingBeforeItCostsMemory) {
  const long before = peak_kibibytes();
  for (const std::string start : {"", "kind: List\nitems: ", "a: 1\n---\n- "}) {
    for (const char* level : {"[", "{", "[\n", "{a: ", "[a, ", "[{a: ", "[\"]\", ", "[']]]]]]]]', ",
                              "[ # ]\n", "&a [", "!t [", "!<t> [", "[\"\\u00e9\", ", "{? "}) {
      EXPECT_THAT(error_of(parse_yaml(start + repeated(level, 4 * mebibyte))), HasSubstr("deeper"))
          << start << level;
    }
  }
  for (const char* level : {"- ", "? ", "- ? "}) {
    EXPECT_THAT(error_of(parse_yaml(repeated(level, 4 * mebibyte))), HasSubstr("deeper")) << level;
  }
  EXPECT_THAT(error_of(parse_yaml("['a' 'b' " + repeated("[", 4 * mebibyte))), HasSubstr("invalid YAML"));
  if (!sanitized) {  // AddressSanitizer holds freed memory back
    EXPECT_LT(peak_kibibytes() - before, 100'000);
  }
}

TEST(Yaml, ReadsLongTextThatOnlyLooksDeep) {
  const std::string brackets(100'000, '[');
  for (const char* form : {"a: '{}'", "{{a: \"{}\"}}", "a: |-\n  {}", "# {0}\na: >-\n  {0}"}) {
    EXPECT_EQ(must(parse_yaml(fmt::format(fmt::runtime(form), brackets))), (Json{{"a", brackets}})) << form;
  }
  const std::string item = R"({b: ["c", '::/0']}, )";
  EXPECT_EQ(must(parse_yaml("{a: [" + repeated(item, 5000 * item.size()) + "]}")).at("a").size(), 5000U);
}

TEST(Yaml, NamesSlipsThatAreHardToSee) {
  EXPECT_THAT(error_of(parse_yaml("// note\n{\n  \"a\": 1\n}")), HasSubstr("JSON has no comments"));
  EXPECT_THAT(error_of(parse_yaml("```yaml\na: 1\n```")), HasSubstr("remove the lines"));
  EXPECT_THAT(error_of(parse_yaml("a:\n- b: 1\n\tc: 2")), HasSubstr("not tabs"));
  EXPECT_THAT(error_of(parse_yaml("a:\u00a01\nb: 2")), HasSubstr("no-break space"));
}

TEST(Yaml, NamesTheLineOfAFault) {
  EXPECT_THAT(error_of(parse_yaml("a: 1\nb: 2\na: 3\n")),
              AllOf(HasSubstr("line 3"), HasSubstr("second key")));
  EXPECT_THAT(error_of(parse_yaml("{\"a\": 1,\n \"b\"")), AllOf(HasSubstr("JSON"), HasSubstr("line 2")));
}

}  // namespace
}  // namespace kubenet::lab
