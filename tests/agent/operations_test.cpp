// The tasks of docs/operations.md. What runs on a node is read from that page; a change of the chart's values
// is a restart of the agents with those flags.

#include "tunnel_lab.hpp"

#include <regex>

namespace kubenet::lab {
namespace {

using testing::HasSubstr;

// The shell blocks of one section.
Texts commands_to(const std::string& task) {
  const std::string page = file_text(source_folder() / "docs/operations.md");
  const std::size_t start = page.find("\n## " + task + "\n");
  const std::string section = page.substr(start, page.find("\n## ", start + 1) - start);
  const std::regex block{"```sh\n([^`]*)```"};
  return {std::sregex_token_iterator{section.begin(), section.end(), block, 1}, std::sregex_token_iterator{}};
}

std::string type_on(const Node& node, const std::string& commands) {
  return node.sh(fmt::format("PATH={}:$PATH\n{}", bin_folder().native(), commands));
}

class OperationsWithoutAgent : public LabTest {
 protected:
  OperationsWithoutAgent() { type_on(node, "kubenetctl install --pod-cidr 10.244.1.0/24"); }

  [[nodiscard]] Pod add_pod() const {
    const Json list = Json::parse(file_text(agent_conflist));
    return node.add(
        patched(list["plugins"][0], {{"name", list["name"]}, {"cniVersion", list["cniVersion"]}}));
  }
};

TEST_F(OperationsWithoutAgent, ChangeTheMtu) {
  const Pod old = add_pod();
  type_on(node, commands_to("Change the MTU").at(0));
  const Pod fresh = add_pod();
  EXPECT_EQ(old.link("eth0").at("mtu"), 1500);
  EXPECT_EQ(fresh.link("eth0").at("mtu"), 1400);
  EXPECT_TRUE(arrives({old, fresh.address(), fresh}));
  EXPECT_TRUE(node.check(old).accepted());
}

TEST_F(OperationsWithoutAgent, ChangeThePodRange) {
  node.del(add_pod());
  type_on(node, commands_to("Change the pod range").at(1));
  const Pod pod = add_pod();
  EXPECT_EQ(pod.address(), "10.245.1.2");
  EXPECT_EQ(source_seen({pod, Outside::customer.v4, outside}), node.address());
}

class Operations : public TunnelLab {
 protected:
  // A pod of the reference plugins, and flannel's link with its entries for the other nodes.
  void run_flannel_on(TunnelMember& member) const {
    const auto number = [&](const TunnelMember* of) {
      return std::ranges::find(members, of) - members.begin() + 1;
    };
    const Json ranges{{{{"subnet", member.range.v4}}}, {{{"subnet", member.range.v6}}}};
    member.pod = member.node.add({{"cniVersion", "1.0.0"},
                                  {"name", "cbr0"},
                                  {"type", "bridge"},
                                  {"isDefaultGateway", true},
                                  {"mtu", 1450},
                                  {"ipam", {{"type", "host-local"}, {"ranges", ranges}}}},
                                 {.plugin = reference_folder() / "bridge"});
    put_file(member.node.file("/etc/cni/net.d/10-flannel.conflist"),
             file_text(source_folder() / "tests/ctl/fixtures/flannel.conflist"));
    member.node.ip(
        fmt::format("link add flannel.1 address 02:0f:00:00:00:0{0} up type vxlan id 1 local {1} dstport "
                    "8472 nolearning\n"
                    "address add 10.244.{0}.0/32 dev flannel.1",
                    number(&member), member.address.v4));
    for (const TunnelMember* peer : members) {
      if (peer == &member) continue;
      member.node.sh(fmt::format(R"(bridge fdb add 02:0f:00:00:00:0{0} dev flannel.1 dst {1}
          ip neighbour add 10.244.{0}.0 lladdr 02:0f:00:00:00:0{0} dev flannel.1
          ip route add 10.244.{0}.0/24 via 10.244.{0}.0 dev flannel.1 onlink)",
                                 number(peer), peer->address.v4));
    }
  }
};

TEST_F(Operations, AddASubnet) {
  for (TunnelMember* member : {&near, &neighbour}) {
    member->start({});
    member->serve({near.object(), neighbour.object()});
    member->pod = member->add_pod();
  }
  bring_up({"--tunnel=auto"});
  expect_pods_to_talk();
  EXPECT_THAT(type_on(near.node, commands_to("Add a subnet").at(0)),
              testing::ContainsRegex("node3 +10.244.3.0/24 +tunnel"));
  EXPECT_EQ(near.link_to(*neighbour.pod, Family::ipv4), "eth0");
  EXPECT_THAT(near.node.ctl({"doctor"}).out, HasSubstr("tunnel-mtu"));
}

TEST_F(Operations, LeaveFlannel) {
  const Texts steps = commands_to("Leave flannel");
  for (TunnelMember* member : members) run_flannel_on(*member);
  bring_up({"--tunnel=always"});
  expect_pods_to_talk();
  EXPECT_EQ(near.link_to(*far.pod, Family::ipv4), "flannel.1");

  for (const TunnelMember* member : members) {
    type_on(member->node, steps.at(1));
    ASSERT_TRUE(member->is_settled());
    expect_pods_to_talk();
  }
  for (const TunnelMember* member : members) type_on(member->node, steps.at(2));
  expect_pods_to_talk();

  const Pod fresh = near.add_pod();
  EXPECT_EQ(fresh.address(), "10.244.1.3");
  EXPECT_EQ(source_seen({fresh, far.pod->address(), *far.pod}), fresh.address());
  EXPECT_EQ(source_seen({*near.pod, Outside::customer.v4, outside}), near.node.address());
}

}  // namespace
}  // namespace kubenet::lab
