// The portMappings capability.

#include "e2e/common.hpp"

namespace kubenet::lab {
namespace {

class HostPorts : public BackendTest {
 protected:
  Pod add(const std::vector<Json>& mappings, const Json& changes = Json::object()) {
    return node.add(dual_stack(patched(host_ports(mappings), changes)));
  }
  [[nodiscard]] Reply claim(const Json& port) const {
    return node.call("ADD", Pod{}, dual_stack(host_ports({port})));
  }

  void expect_reachable_from_everywhere() {
    const Pod other = node.add(dual_stack());
    const Pod pod = add({mapping(8080), mapping(8080, "udp"), mapping(8080, "SCTP")});
    for (const auto& [protocol, name] : port_protocols.entries) {
      for (const Family family : both_families) {
        const std::string& address = node.address(family);
        SCOPED_TRACE(fmt::format("{} {}", name, address));
        EXPECT_EQ(source_seen({outside, address, pod, 8080, Outside::stranger[family], protocol}),
                  Outside::stranger[family]);
        for (const Host* client : std::vector<const Host*>{&node, &other, &pod}) {
          EXPECT_TRUE(arrives({*client, address, pod, 8080, "", protocol})) << client->name();
        }
      }
      EXPECT_TRUE(arrives({node, "127.0.0.1", pod, 8080, "", protocol})) << name;
    }
  }
};
ON_BOTH_BACKENDS(HostPorts);

TEST_P(HostPorts, AreReachableFromEverywhere) {
  expect_reachable_from_everywhere();
}

TEST_P(HostPorts, AreReachableFromEverywhereUnderBridgeNetfilter) {
  filter_bridged_traffic();
  expect_reachable_from_everywhere();
}

TEST_P(HostPorts, CaptureNoOtherTraffic) {
  const Pod pod = add({mapping(8080)});
  EXPECT_TRUE(arrives({outside, node.address(), node, 8080, "", Protocol::udp, 8080}));
  EXPECT_TRUE(arrives({node, "::1", node, 8080, "", Protocol::tcp, 8080})) << "IPv6 cannot route from ::1";
  for (const Family family : both_families) {
    EXPECT_TRUE(arrives({pod, Outside::stranger[family], outside, 8080, "", Protocol::tcp, 8080}));
    EXPECT_TRUE(arrives({node, Outside::stranger[family], outside, 8080, "", Protocol::tcp, 8080}));
  }
}

TEST_P(HostPorts, ListenWhereHostIpSays) {
  node.ip("address add 192.0.2.9/24 dev eth0");
  const Arguments addresses{node.address(), "192.0.2.9", "127.0.0.1", node.address(Family::ipv6)};
  const std::vector<std::pair<std::string, std::string>> forms{
      {"0.0.0.0", "yyy-"},   {"::", "---y"},
      {"192.0.2.9", "-y--"}, {" ::ffff:192.0.2.1 ", "y---"},
      {"127.0.0.1", "--y-"}, {"2001:DB8:1:0::1", "---y"}};
  for (const auto& [host_ip, expected] : forms) {
    const Pod pod = add({mapping(8080, "tcp", host_ip)});
    for (std::size_t n = 0; n < addresses.size(); ++n) {
      const Flow flow{node, addresses[n], pod, 8080};
      EXPECT_TRUE(expected[n] == 'y' ? arrives(flow) : blocked(flow)) << host_ip << " at " << flow.address;
    }
    node.del(pod);
  }
}

TEST_P(HostPorts, TakeEachRuntimesSpelling) {
  const Pod pod = add({R"({"HostPort": 8080, "ContainerPort": 80, "Protocol": "tcp", "HostIP": ""})"_json,
                       R"({"hostPort": "8081", "containerPort": 80})"_json, mapping(8080)});
  EXPECT_TRUE(arrives({outside, node.address(), pod, 8080}));
  EXPECT_TRUE(arrives({outside, node.address(), pod, 8081}));
}

TEST_P(HostPorts, LeaveAFamilyThatThePodLacksToTheNode) {
  node.add(network(host_ports({mapping(8080)})));
  EXPECT_TRUE(arrives({outside, node.address(Family::ipv6), node, 8080, "", Protocol::tcp, 8080}));
}

TEST_P(HostPorts, KeepTheNodesLoopbackFromPods) {
  const Pod owner = add({mapping(8080, "tcp", "127.0.0.1")});
  const Pod pod = node.add(dual_stack());
  pod.set_sysctl("ipv4/conf/eth0/route_localnet", "1");
  pod.ip("address flush dev lo\nroute add 127.0.0.0/8 via 10.244.0.1");
  const Flow to_loopback{pod, "127.0.0.1", node, 80, "", Protocol::udp};
  EXPECT_TRUE(blocked(to_loopback));
  EXPECT_TRUE(blocked({pod, "127.0.0.1", owner, 8080})) << "a port on 127.0.0.1 is for the node alone";
  node.del(owner);
  EXPECT_TRUE(blocked(to_loopback));
  flush_firewall(node);
  node.set_sysctl("ipv4/conf/cbr0/route_localnet", "1");
  EXPECT_TRUE(arrives(to_loopback)) << "nothing but the rules stood in the way";
}

TEST_P(HostPorts, HaveOneOwnerWhoIsNamed) {
  const Pod owner = node.add(dual_stack(host_ports({mapping(8080)})),
                             {{{"CNI_ARGS", "IgnoreUnknown=1;K8S_POD_NAMESPACE=shop;K8S_POD_NAME=cart"}}});
  const Footprint before = node.footprint();
  const Pod rival;
  for (const Json& config : {dual_stack(host_ports({mapping(8081), mapping(8080)})),
                             network(patched(second_network(), host_ports({mapping(8080)})))}) {
    EXPECT_TRUE(node.call("ADD", rival, config).refused(code::try_again, {"8080", "shop/cart"}));
    EXPECT_TRUE(node.call("DEL", rival, config).accepted());
  }
  EXPECT_TRUE(node.has_footprint(before));
  EXPECT_TRUE(arrives({outside, node.address(), owner, 8080}));
}

TEST_P(HostPorts, AWildcardConflictsWithEveryAddressOfItsFamily) {
  const Pod specific = add({mapping(8080, "tcp", node.address())});
  for (const char* host_ip : {"", "0.0.0.0", "192.0.2.1"}) {
    EXPECT_TRUE(claim(mapping(8080, "tcp", host_ip)).refused(code::try_again, {specific.id})) << host_ip;
  }
  EXPECT_TRUE(claim(mapping(8080, "tcp", "127.0.0.1")).accepted());
  EXPECT_TRUE(claim(mapping(8080, "udp")).accepted());
  EXPECT_TRUE(claim(mapping(8080, "tcp", "::")).accepted());
  EXPECT_TRUE(claim(mapping(8080, "tcp", "2001:db8:1::1")).refused(code::try_again));
}

TEST_P(HostPorts, PassFromADeadPodToTheNext) {
  node.lose(add({mapping(8080), mapping(8081)}));
  const Pod heir = add({mapping(8080)});
  EXPECT_TRUE(arrives({outside, node.address(), heir, 8080}));
  EXPECT_THAT(node.rules(), Each(Not(HasSubstr("port 8081"))));
}

TEST_P(HostPorts, BelongToAContainerOnHoweverManyNetworks) {
  const Json ports = host_ports({mapping(8080)});
  const Pod first = node.add(network(ports));
  Pod second = first;
  second.ifname = "eth1";
  node.add(second, network(patched(second_network(),
                                   patched(ports, {{"isDefaultGateway", false}, {"isGateway", true}}))));
  EXPECT_TRUE(arrives({node, "127.0.0.1", first, 8080}));
  node.del(first);
  EXPECT_TRUE(arrives({node, "127.0.0.1", second, 8080}));
  EXPECT_TRUE(claim(mapping(8080)).refused(code::try_again, {first.id}));
  node.del(second);
  EXPECT_TRUE(claim(mapping(8080)).accepted());
}

TEST_P(HostPorts, TakeRunningUdpFlowsAlongAtAddAndDel) {
  node.add(dual_stack());
  for (const Family family : both_families) {
    const Socket sender{outside, Protocol::udp, any_address(family)};
    const auto lands_on = [&](const Host& host, std::uint16_t port) {
      const Socket sink{host, Protocol::udp, any_address(family), port};
      sender.send_to(node.address(family), 5353);
      return sink.receive().has_value();
    };
    for (int owner = 0; owner < 2; ++owner) {
      EXPECT_TRUE(lands_on(node, 5353));
      const Pod pod = add({mapping(5353, "udp")});
      EXPECT_TRUE(lands_on(pod, 80));
      node.del(pod);
    }
  }
}

TEST_P(HostPorts, TakeAlongUdpFlowsThatWereBegunFromThePort) {
  const Pod neighbour = node.add(dual_stack());
  for (const Family family : both_families) {
    const Socket peer{outside, Protocol::udp, Outside::stranger[family], 7000};
    const auto greets_peer = [&](const Host& host) {
      Socket{host, Protocol::udp, any_address(family), 80}.send_to(Outside::stranger[family], 7000);
      return peer.receive().has_value();
    };
    const auto hears_peer = [&](const Host& host) {
      const Socket sink{host, Protocol::udp, any_address(family), 80};
      peer.send_to(node.address(family), 80);
      return sink.receive().has_value();
    };
    for (const Host* earlier : std::array<const Host*, 2>{&node, &neighbour}) {
      ASSERT_TRUE(greets_peer(*earlier));
      const Pod heir = add({mapping(80, "udp")});
      EXPECT_TRUE(hears_peer(heir)) << "the flow stayed with " << earlier->name();
      node.del(heir);
    }
    const Pod owner = add({mapping(80, "udp", node.address(family))});
    ASSERT_TRUE(greets_peer(owner));
    node.del(owner);
    EXPECT_TRUE(hears_peer(node)) << "the flow stayed with the deleted pod";
  }
}

TEST_P(HostPorts, LeaveANeighboursUdpFlowFromThatPortAloneAtDel) {
  const Pod neighbour = node.add(dual_stack());
  const Pod owner = add({mapping(5353, "udp")});
  const Socket server{outside, Protocol::udp, Outside::stranger.v4, 7000};
  const Socket asking{neighbour, Protocol::udp, "0.0.0.0", 5353};
  asking.send_to(Outside::stranger.v4, 7000);
  ASSERT_TRUE(server.receive());
  node.del(owner);
  server.send_to(node.address(), 5353);
  EXPECT_TRUE(asking.receive());
}

TEST_P(HostPorts, LeaveOtherUdpFlowsToThatPortAlone) {
  const Pod client = node.add(dual_stack());
  const Socket server{outside, Protocol::udp, Outside::stranger.v4, 5353};
  const Socket asking{client, Protocol::udp, "0.0.0.0", 4000};
  asking.send_to(Outside::stranger.v4, 5353);
  ASSERT_TRUE(server.receive());
  node.del(add({mapping(5353, "udp")}));
  server.send_to(node.address(), 4000);
  EXPECT_TRUE(asking.receive()) << "the masqueraded flow was forgotten";
}

TEST_P(HostPorts, MasqAllHidesEveryClient) {
  const Pod pod = add({mapping(8080)}, {{"masqAll", true}});
  for (const Family family : both_families) {
    EXPECT_EQ(source_seen({outside, node.address(family), pod, 8080}), pod_gateway[family]);
    EXPECT_EQ(source_seen({outside, pod.address(family), pod}), Outside::router[family]);
  }
}

TEST_P(HostPorts, WithoutSnatServeTheOutsideAlone) {
  const Pod pod = add({mapping(8080)}, {{"snat", false}});
  EXPECT_EQ(source_seen({outside, node.address(), pod, 8080}), Outside::router.v4);
  EXPECT_TRUE(blocked({pod, node.address(), pod, 8080}));
  EXPECT_EQ(node.sysctl("ipv4/conf/cbr0/route_localnet"), "0");
}

std::vector<Json> many_mappings(int count) {
  std::vector<Json> mappings;
  mappings.reserve(count);
  for (int port = 10000; port < 10000 + count; ++port)
    mappings.push_back(mapping(port, port % 2 == 0 ? "tcp" : "udp"));
  return mappings;
}

TEST_P(HostPorts, GoInAsOneBatch) {
  add({mapping(9090)});
  const CallOptions traced{
      while_traced,
      {require_program("strace"), "-o", scratch_folder / "trace", "--trace=sendmsg,setsockopt"}};
  node.add(dual_stack(host_ports(many_mappings(1000))), traced);
  // A batch's first message, decoded or not; and the legacy back end's replacement of one family's table.
  const std::string commits =
      node.sh(R"(grep -cF -e BATCH_BEGIN -e '="\24\0\0\0\20\0\1\0' -e SO_SET_REPLACE trace)");
  EXPECT_EQ(commits, GetParam() == Backend::nft ? "1\n" : "2\n");
}

TEST_P(HostPorts, ComeAndGoByTheThousand) {
  add({mapping(9090)});
  const Footprint before = node.footprint();
  const Pod pod = add(many_mappings(1000));
  EXPECT_TRUE(arrives({outside, node.address(), pod, 10000}));
  EXPECT_TRUE(arrives({outside, node.address(Family::ipv6), pod, 10999, "", Protocol::udp}));
  EXPECT_TRUE(node.check(pod).accepted());
  node.del(pod);
  EXPECT_TRUE(node.has_footprint(before));
}

}  // namespace
}  // namespace kubenet::lab
