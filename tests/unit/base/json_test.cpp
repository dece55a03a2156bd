#include "unit/values.hpp"

namespace kubenet {
namespace {

TEST(JsonText, MayBeNestedOnlySoDeep) {
  const auto nested = [](std::size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(parse_json(nested(64)));
  EXPECT_THAT(error_of(parse_json(nested(65))), HasSubstr("deeper than 64"));
  EXPECT_TRUE(parse_json(R"(["\")" + std::string(100, '[') + R"("])"));
}

TEST(JsonText, NamesWhatIsWrongWithIt) {
  EXPECT_EQ(must(parse_json("\xef\xbb\xbf{\r\n}")), Json::object());
  EXPECT_THAT(error_of(parse_json("{\n\"a\": ,}")), HasSubstr("line 2"));
  EXPECT_THAT(error_of(parse_json("\xff\xfe{")), HasSubstr("UTF-16"));
  EXPECT_THAT(error_of(parse_json(std::string_view{"{}\0{", 4})), HasSubstr("NUL"));
}

TEST(Fields, ReadValuesAsPeopleWriteThem) {
  const Json json =
      Json::parse(R"({"MTU": " 1400", "rate": 1e10, "on": "True", "gone": null, "key": 1, "KEY": 2})");
  Diagnostics diagnostics;
  const Field root{json, diagnostics};
  EXPECT_EQ(root["mtu"].number<std::uint32_t>(), 1400U);
  EXPECT_EQ(root["rate"].number<std::uint64_t>(), 10'000'000'000U);
  EXPECT_EQ(root["on"].flag(), true);
  EXPECT_FALSE(root["gone"]["deeper"]);
  EXPECT_EQ(root["key"].number<unsigned>(), 1U);
  EXPECT_EQ(error_of(diagnostics.status), "no error");
}

TEST(Fields, KeepTheFirstErrorWithItsKeyAndValue) {
  const Json json = Json::parse(R"({"list": [{"n": 1}, {"n": 1.5}, {"n": -1}]})");
  Diagnostics diagnostics;
  const Field root{json, diagnostics};
  EXPECT_THAT(root["list"].each([](const Field& item) { return item["n"].number<std::uint8_t>(); }),
              ElementsAre(1, std::nullopt, std::nullopt));
  EXPECT_EQ(error_of(diagnostics.status), "list[1].n: 1.5 must be a whole number from 0 to 255");
}

}  // namespace
}  // namespace kubenet
