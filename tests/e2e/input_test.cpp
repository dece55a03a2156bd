// Requests as people and programs write them, too large ones, and names that try to be more than text.

#include "e2e/common.hpp"

namespace kubenet::lab {
namespace {

using Input = LabTest;

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  std::size_t at = text.find(from);
  if (at == std::string::npos) throw std::invalid_argument{fmt::format("no {} in {}", from, text)};
  for (; at != std::string::npos; at = text.find(from, at + to.size())) text.replace(at, from.size(), to);
  return text;
}

Json with_keys_in_capitals(const Json& value) {
  if (!value.is_structured()) return value;
  Json changed;
  for (const auto& member : value.items()) {
    std::string key = member.key();
    for (char& letter : key) letter = static_cast<char>(std::toupper(letter));
    (value.is_array() ? changed.emplace_back() : changed[key]) = with_keys_in_capitals(member.value());
  }
  return changed;
}

TEST_F(Input, EveryOrdinaryFormGivesTheCleanResult) {
  const Json config = patched(dual_stack(patched(every_feature(8080), customers_only())), R"({"mtu": 1400,
      "runtimeConfig": {"ips": ["10.244.0.9", "fd00:244::9"], "mac": "02:00:00:00:00:09"}})"_json);
  const Pod pod;
  const auto effect_of = [&](const std::string& request) {
    const Reply reply{run(node.plugin("ADD", &pod, request))};
    EXPECT_EQ(reply.err, "");
    Footprint effect = node.footprint();
    effect.insert({reply.json["ips"].dump(), reply.json["routes"].dump(), pod.link("eth0")["mtu"].dump()});
    EXPECT_TRUE(run(node.plugin("DEL", &pod, request)).ok());
    return effect;
  };
  const std::string clean = config.dump(1);
  const Footprint expected = effect_of(clean);
  const std::map<std::string, std::string> forms{
      {"byte order mark", "\xef\xbb\xbf" + clean},
      {"CRLF", replaced(clean, "\n", "\r\n") + "\r\n"},
      {"capitals", with_keys_in_capitals(config).dump()},
      {"quoted numbers",
       replaced(replaced(replaced(clean, "1400", "\"1400\""), "443", "\"443\""), "8080", "\"8080\"")},
      {"spaces",
       replaced(replaced(replaced(clean, "\"10.", "\" 10."), "/24\"", "/24 \""), "\"198.", "\"\\t198.")},
      {"host bits", replaced(replaced(clean, "100.0/24", "100.77/24"), "c::/48", "c::77/48")},
      {"nulls",
       replaced(clean, "{", R"({"dns": null, "routes": null,  "vlan": null, "args": null, "sysctl": null,)")},
      {"unknown keys",
       replaced(replaced(clean, "\"bridge\":", R"("org.example/comment": {"any": ["thing"]}, "bridge":)"),
                "\"ranges\":", R"("note": 1, "ranges":)")}};
  for (const auto& [name, request] : forms) EXPECT_EQ(effect_of(request), expected) << name;
}

TEST_F(Input, AMisspeltKeyGetsAWarningWithTheLikelyOne) {
  const Reply reply =
      node.call("ADD", Pod{}, network({{"hairpinMod", true}, {"ipam", {{"rotues", Json::array()}}}}));
  EXPECT_TRUE(reply.accepted());
  EXPECT_THAT(lines_of(reply.err),
              UnorderedElementsAre(AllOf(HasSubstr("hairpinMod"), HasSubstr("hairpinMode")),
                                   AllOf(HasSubstr("rotues"), HasSubstr("routes"))));
}

TEST_F(Input, WhatIsNoJsonObjectCannotBeDecoded) {
  const Pod pod;
  const std::string whole = network().dump();
  for (const std::string& request : Arguments{"", " ", "null", "[]", "7", "name: lab", whole.substr(0, 40),
                                              whole + whole, "{\"name\": \"\xff\"}"}) {
    EXPECT_TRUE(Reply{run(node.plugin("ADD", &pod, request))}.refused(code::decoding)) << printable(request);
  }
}

TEST_F(Input, LimitsAreExactAndHoldUnderAMemoryCap) {
  const auto add_with = [&](const std::string& padding, std::size_t size = 0) {
    std::string request = "{\"padding\": " + padding + "," + network().dump().substr(1);
    request.resize(std::max(size, request.size()), ' ');
    const Pod pod;
    // The sanitizers reserve terabytes of address space.
    const Arguments capped{"prlimit", sanitized ? "--cpu=30" : "--cpu=3",
                           sanitized ? "--as=unlimited" : "--as=200000000"};
    return Reply{run(node.plugin("ADD", &pod, request, {.wrapper = capped}))};
  };
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(add_with(nested(63)).accepted());
  EXPECT_TRUE(add_with(nested(64)).refused(code::decoding, {"64"}));
  EXPECT_TRUE(add_with(nested(4'000'000)).refused(code::decoding, {"64"}));
  EXPECT_TRUE(add_with('"' + nested(100) + '"').accepted());
  EXPECT_TRUE(add_with("0", 16 * mebibyte).accepted());
  EXPECT_TRUE(add_with("0", 16 * mebibyte + 1).refused(code::decoding, {"16 MiB"}));
}

TEST_F(Input, AnEndlessRequestIsCutOff) {
  const Pod pod;
  const Reply reply{run(node.plugin("ADD", &pod, "", {.wrapper = {"sh", "-c", "yes ' ' | \"$0\""}}))};
  EXPECT_TRUE(reply.refused(code::decoding, {"16 MiB"}));
}

TEST_F(Input, NamesThatCouldLeaveTheirPlaceAreRefused) {
  const Pod pod;
  const Footprint before = node.footprint();
  for (const std::string& name : Arguments{"..", ".", "../../../../run/lab/out", "/run/lab/out", "a/b", "a b",
                                           "a\nb", "\x1b[2Ja", std::string(5000, 'a')}) {
    SCOPED_TRACE(cite(name));
    for (const char* key : {"name", "bridge"}) {
      const Reply reply = node.call("ADD", pod, network({{key, name}}));
      EXPECT_TRUE(reply.refused(code::config, {key}));
      EXPECT_THAT(reply.err + reply.json.value("msg", ""), Not(HasSubstr("\x1b")));
    }
    for (const char* variable : {"CNI_CONTAINERID", "CNI_IFNAME"}) {
      EXPECT_TRUE(
          node.call("ADD", pod, network(), {{{variable, name}}}).refused(code::environment, {variable}));
    }
  }
  // The kernel takes %d for a pattern, and iptables takes a final + for a wildcard.
  for (const char* name : {"br%d", "cbr+", "all", "default"}) {
    EXPECT_TRUE(node.call("ADD", pod, network({{"bridge", name}})).refused(code::config, {"bridge"})) << name;
  }
  for (const char* name :
       {"FORWARD", "ACCEPT", "KUBENET-GATES", "a b", "-j", "a-name-of-more-than-28-letters"}) {
    const Json changes{{"forwardAccept", true}, {"iptablesAdminChainName", name}};
    EXPECT_TRUE(node.call("ADD", pod, network(changes)).refused(code::config, {"iptablesAdminChainName"}))
        << name;
  }
  EXPECT_TRUE(node.has_footprint(before));
  EXPECT_EQ(node.sh("find /var/lib/cni /run/lab -type f"), "");
}

TEST_F(Input, SysctlKeysStayUnderNet) {
  // Each of these would name a file of the lab, or none, if it got through.
  const Path decoy = scratch_folder / "decoy";
  put_file(decoy, "0");
  for (const char* key : {"net/../../../run/lab/decoy", "../../run/lab/decoy", "/run/lab/decoy",
                          "net.//.//.//.run.lab.decoy", "net.ipv4/../../../../run/lab/decoy",
                          "kernel.no_such_key", "network.no_such_key", "net", "net.", ""}) {
    EXPECT_TRUE(
        node.call("ADD", Pod{}, network({{"sysctl", {{key, "1"}}}})).refused(code::config, {"sysctl"}))
        << key;
  }
  EXPECT_EQ(file_text(decoy), "0");
}

TEST_F(Input, AnIpamTypeIsANameWithinCniPath) {
  put_file(scratch_folder / "stray", "#!/bin/sh\ntouch /run/lab/ran\n", 0755);
  must(make_folders(scratch_folder / "bin"));
  for (const char* type : {"../stray", "/run/lab/stray"}) {
    const Reply reply = node.call("ADD", Pod{}, network({{"ipam", {{"type", type}}}}),
                                  {{{"CNI_PATH", scratch_folder / "bin"}}});
    EXPECT_TRUE(reply.refused(code::config, {"type"}));
  }
  EXPECT_FALSE(file_exists(scratch_folder / "ran"));
}

using FreeText = BackendTest;
ON_BOTH_BACKENDS(FreeText);

TEST_P(FreeText, StaysTextInRules) {
  const Json config = network(patched(host_ports({mapping(8080)}), customers_only()));
  node.del(node.add(config));
  const auto plain = node.rules();
  for (const std::string& text :
       Arguments{"a\" -j ACCEPT -m comment --comment \"b", "a\n-A INPUT -j DROP\nCOMMIT", "\x1b[2J\\",
                 "%s%n{}$(x)", "名前", std::string(2000, 'x')}) {
    SCOPED_TRACE(cite(text));
    const Json named = patched(
        config, gated({gate({Outside::customer_range.v4, Outside::customer_range.v6}, {{"name", text}})}));
    const Pod pod = node.add(
        named, {{{"CNI_ARGS", "IgnoreUnknown=1;K8S_POD_NAMESPACE=n;K8S_POD_NAME=" + text + "\xff"}}});
    const auto rules = node.rules();
    EXPECT_THAT(rules, AllOf(Each(Not(HasSubstr("\x1b"))), Each(Not(HasSubstr("filter -A INPUT -j DROP")))));
    node.sh("iptables-save | iptables-restore");
    EXPECT_EQ(node.rules(), rules);
    EXPECT_TRUE(node.check(pod).accepted());
    node.del(pod);
    EXPECT_THAT(node.rules(), SizeIs(plain.size()));
  }
}

TEST_P(FreeText, TheLongestNamesWorkAndStayApart) {
  const Json config = network({{"name", std::string(200, 'n')}, {"bridge", "fifteen-letters"}});
  std::vector<Pod> pods(2);
  for (int n = 0; n < 2; ++n) {
    pods[n].id = std::string(200, 'c') + std::to_string(n);
    pods[n].ifname = "fifteen.letters";
    node.add(pods[n], patched(config, every_feature(8080 + n)));
  }
  node.del(pods[0]);
  EXPECT_TRUE(arrives({outside, node.address(), pods[1], 8081}));
  EXPECT_TRUE(node.check(pods[1]).accepted());
}

}  // namespace
}  // namespace kubenet::lab
