#include "kubenet/kube/yaml.hpp"

#include "helpers.hpp"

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

TEST(Yaml, NamesTheLineOfAFault) {
  EXPECT_THAT(error_of(parse_yaml("a: 1\nb: 2\na: 3\n")),
              AllOf(HasSubstr("line 3"), HasSubstr("second key")));
  EXPECT_THAT(error_of(parse_yaml("{\"a\": 1,\n \"b\"")), AllOf(HasSubstr("JSON"), HasSubstr("line 2")));
}

}  // namespace
}  // namespace kubenet::lab
