// Packets that conntrack calls invalid, and that no nat rule therefore sees.

#include "e2e/common.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

namespace kubenet::lab {
namespace {

Socket raw_socket(const Host& host, Family family) {
  const Visit inside = host.visit();
  const int domain = family == Family::ipv4 ? AF_INET : AF_INET6;
  return Socket{FileDescriptor{
      checked(socket(domain, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_TCP), "socket")}};
}

// A TCP segment that belongs to no connection.
struct Stray {
  const Host& sender;
  std::string address;
  const Host& receiver;
  int flags = TH_FIN | TH_ACK;

  // The source address that it arrives with; empty if it does not.
  [[nodiscard]] std::string source_seen() const {
    // This also teaches each hop its neighbour, so that the segment waits for nothing.
    if (!arrives({sender, address, receiver, 80, "", Protocol::udp}))
      throw std::runtime_error{"no way to " + address};
    const Socket watch = raw_socket(receiver, family_of(address));
    std::string segment(sizeof(tcphdr), '\0');
    segment[1] = segment[3] = 9;  // the ports
    segment[12] = 5 << 4;         // the header's length
    segment[13] = static_cast<char>(flags);
    raw_socket(sender, family_of(address)).send_to(address, 0, segment);
    const auto packet = watch.receive(silence);
    return packet ? packet->source : "";
  }
};

class InvalidPackets : public BackendTest {
 protected:
  // So a segment is invalid for its flags, and needs no checksum.
  InvalidPackets() { node.set_sysctl("netfilter/nf_conntrack_checksum", "0"); }

  [[nodiscard]] std::string seen_outside(const Pod& pod, const std::string& address) const {
    return Stray{pod, address, outside}.source_seen();
  }
};
ON_BOTH_BACKENDS(InvalidPackets);

TEST_P(InvalidPackets, NeverShowAPodWhereItIsMasqueraded) {
  for (const bool forward_accept : {false, true}) {
    const Pod pod = node.add(dual_stack({{"forwardAccept", forward_accept}}));
    for (const Family family : both_families) {
      for (const int flags : {TH_FIN | TH_ACK, TH_RST, TH_SYN | TH_ACK, TH_SYN | TH_FIN})
        EXPECT_EQ((Stray{pod, Outside::stranger[family], outside, flags}.source_seen()), "") << flags;
    }
  }
}

TEST_P(InvalidPackets, AreDroppedThoughAnotherProgramAcceptsAllFromPods) {
  const Pod pod = node.add(dual_stack());
  for (const Family family : both_families) {
    node.sh(iptables(family) + " -I FORWARD -j ACCEPT -s " + pod_range[family]);
    EXPECT_EQ(seen_outside(pod, Outside::stranger[family]), "");
  }
}

TEST_P(InvalidPackets, PassWhereNothingIsMasqueraded) {
  filter_bridged_traffic();
  const Pod other = node.add(dual_stack());
  const Arguments exempt{Outside::customer_range.v4, Outside::customer_range.v6};
  const Pod pod = node.add(dual_stack({{"nonMasqueradeCIDRs", exempt}}));
  for (const Family family : both_families) {
    EXPECT_EQ(seen_outside(pod, Outside::customer[family]), pod.address(family));
    EXPECT_EQ((Stray{pod, other.address(family), other}.source_seen()), pod.address(family));
    EXPECT_EQ((Stray{pod, node.address(family), node}.source_seen()), pod.address(family));
    EXPECT_NE((Stray{outside, pod.address(family), pod}.source_seen()), "");
  }
  node.add(dual_stack({{"ipMasq", false}}));
  EXPECT_EQ(seen_outside(pod, Outside::stranger.v4), pod.address());
  EXPECT_THAT(node.rules(), Each(Not(HasSubstr("INVALID"))));
}

TEST_P(InvalidPackets, OfAPodWithAnAddressOfAnotherPlugin) {
  reference("static");
  Json config = network({{"cniVersion", "1.0.0"}});
  config["ipam"] =
      R"({"type": "static", "addresses": [{"address": "10.244.0.9/24"}, {"address": "fd00:244::9/64"}]})"_json;
  const Pod pod = node.add(config);
  for (const Family family : both_families) EXPECT_EQ(seen_outside(pod, Outside::stranger[family]), "");
}

TEST_P(InvalidPackets, OfAPodThatAChangeHasLeftOutsideTheRange) {
  const Pod old = node.add(network(runtime("ips", {"10.244.0.99"})));
  node.add(network(pool_of(5)));
  EXPECT_EQ(seen_outside(old, Outside::stranger.v4), "");
  EXPECT_TRUE(node.check(old).accepted());
  node.del(old);
  EXPECT_THAT(node.rules(), Each(Not(HasSubstr("10.244.0.99"))));
}

// A node that has just been upgraded is in this state.
TEST_P(InvalidPackets, LostRulesFailNoCheckAndReturnWithTheNextPod) {
  const Pod pod = node.add(network());
  node.sh("iptables -t mangle -F FORWARD; iptables -t mangle -F KUBENET-INVALID");
  EXPECT_EQ(seen_outside(pod, Outside::stranger.v4), pod.address());
  EXPECT_TRUE(node.check(pod).accepted());
  node.add(network());
  EXPECT_EQ(seen_outside(pod, Outside::stranger.v4), "");
}

}  // namespace
}  // namespace kubenet::lab
