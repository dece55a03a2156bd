#include "unit/values.hpp"

namespace kubenet {
namespace {

TEST(Addresses, PrintInCanonicalForm) {
  EXPECT_EQ(ip(" 10.0.0.1\t").str(), "10.0.0.1");
  EXPECT_EQ(ip("FD00:0:0::01").str(), "fd00::1");
  EXPECT_EQ(ip("::ffff:10.0.0.1"), ip("10.0.0.1"));
  EXPECT_EQ(cidr("::ffff:10.0.0.0/104"), cidr("10.0.0.0/8"));
}

TEST(Addresses, RefuseWhatCouldBeReadTwoWays) {
  for (const std::string_view text :
       {"", "10.0.0", "010.0.0.1", "10.0.0.256", "fe80::1%eth0", "10.0.0.1/32"}) {
    EXPECT_FALSE(IpAddress::parse(text)) << text;
  }
  EXPECT_FALSE(IpAddress::parse(std::string_view{"10.0.0.1\0x", 10}));
  for (const std::string_view text :
       {"10.0.0.0", "10.0.0.0/33", "::/129", "10.0.0.0/-1", "10.0.0.0/8/8", "10.0.0.0/"}) {
    EXPECT_THAT(error_of(Cidr::parse(text)), HasSubstr(std::string{text}));
  }
}

TEST(Addresses, MayStandInBracketsBeforeAPort) {
  for (const std::string host : {"10.0.0.1", "[fd00::1]"}) {
    const auto [written, port] = must(HostAndPort::parse(host + ":65535"));
    EXPECT_EQ(must(IpAddress::parse_host(written)).as_host(), host);
    EXPECT_EQ(port, 65535);
    EXPECT_THAT(error_of(HostAndPort::parse(host)), HasSubstr("has no port"));
    for (const char* bad : {":", ":65536", ":-1", ":http"})
      EXPECT_FALSE(HostAndPort::parse(host + bad)) << bad;
  }
  for (const char* text : {"[", "[]", "[::1", "::1]", "[[::1]]"})
    EXPECT_FALSE(IpAddress::parse_host(text)) << text;
}

TEST(Addresses, CountAcrossBytes) {
  EXPECT_EQ(ip("10.0.255.255").next(), ip("10.1.0.0"));
  EXPECT_EQ(ip("fd00::1:0").previous(), ip("fd00::ffff"));
  EXPECT_EQ((IpSpan{ip("10.0.0.2"), ip("10.0.1.1")}.size()), 256U);
  EXPECT_EQ((IpSpan{ip("fd00::"), ip("fd01::")}.size()), UINT64_MAX);
}

TEST(Prefixes, KnowTheirBounds) {
  const Cidr prefix = cidr("10.1.130.7/18");
  EXPECT_EQ(prefix.network(), cidr("10.1.128.0/18"));
  EXPECT_EQ(prefix.last(), ip("10.1.191.255"));
  EXPECT_EQ(prefix.mask(), ip("255.255.192.0"));
  EXPECT_FALSE(prefix.contains(ip("10.1.192.0")));
  EXPECT_FALSE(cidr("::/0").contains(ip("10.0.0.1")));
  EXPECT_FALSE(Cidr::from_mask(ip("10.0.0.0"), ip("255.0.255.0").bytes()));
}

TEST(Prefixes, AggregateWithoutCoveringMore) {
  EXPECT_THAT(aggregate({cidr("10.0.3.0/24"), cidr("10.0.1.0/24"), cidr("10.0.2.9/24"), cidr("10.0.2.128/25"),
                         cidr("::/1")}),
              ElementsAre(cidr("10.0.1.0/24"), cidr("10.0.2.0/23"), cidr("::/1")));
  EXPECT_THAT(aggregate({cidr("0.0.0.0/1"), cidr("128.0.0.0/2"), cidr("192.0.0.0/2")}),
              ElementsAre(cidr("0.0.0.0/0")));
}

TEST(MacAddresses, ComeInThreeNotationsAndAreUnicast) {
  for (const std::string_view text : {"02:AB:00:00:00:01", "02-ab-00-00-00-01", " 02ab.0000.0001 "}) {
    EXPECT_EQ(must(MacAddress::parse(text)).str(), "02:ab:00:00:00:01");
  }
  for (const std::string_view text :
       {"02:ab:00:00:00", "03:00:00:00:00:01", "00:00:00:00:00:00", "02:ab:00:00:00:0g"}) {
    EXPECT_FALSE(MacAddress::parse(text)) << text;
  }
  for (int draw = 0; draw < 2000; ++draw) {
    const std::uint8_t first = must(MacAddress::random()).bytes()[0];
    ASSERT_EQ(first & 3, 2);
    ASSERT_NE(first, 0xfe) << "libvirt refuses it for a guest";
  }
}

}  // namespace
}  // namespace kubenet
