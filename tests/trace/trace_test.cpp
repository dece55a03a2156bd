// `kubenetctl trace` on one node, with real packets.

#include "tracing.hpp"

#include <netinet/in.h>

namespace kubenet::lab {
namespace {

class TraceLab : public LabTest {
 protected:
  explicit TraceLab(Backend backend = Backend::nft) : LabTest(backend) {
    filter_bridged_traffic();
    node.add(cart, dual_stack(), named("cart"));
    node.add(db, dual_stack(host_ports({mapping(8080)})), named("db"));
  }

  static CallOptions named(const std::string& name) {
    return {{{"CNI_ARGS", "K8S_POD_NAMESPACE=shop;K8S_POD_NAME=" + name}}};
  }

  [[nodiscard]] Outcome trace(const std::string& source, const std::string& address,
                              std::string_view port = "80") const {
    return node.ctl({"trace", source, at_port(address, port)});
  }

  // In place of the last such table.
  void their_chain(const std::string& family, const std::string& hook, const std::string& content) const {
    const std::string table = fmt::format(
        "table {0} theirs; delete table {0} theirs; table {0} theirs {{ chain guard {{ type filter hook {1} "
        "priority 10; {2}; }}; }}\n",
        family, hook, content);
    std::ignore = node.run({{"nft", "-f", "-"}, table}).output();
  }

  Pod cart;
  Pod db;
};

using Trace = TraceLab;

class TraceOnBackend : public testing::WithParamInterface<Backend>, public TraceLab {
 protected:
  TraceOnBackend() : TraceLab(GetParam()) {}

  // What it must say of its own limits.
  [[nodiscard]] static testing::Matcher<const Outcome&> tells_its_limits() {
    const auto note = testing::Field(&Outcome::out, HasSubstr("cannot see single rules of legacy iptables"));
    return GetParam() == Backend::legacy ? testing::Matcher<const Outcome&>{note} : Not(note);
  }
};
ON_BOTH_BACKENDS(TraceOnBackend);

TEST_P(TraceOnBackend, TellsAnOpenPortFromAClosedOne) {
  for (const Family family : both_families) {
    const Socket server = listening(db, family);
    EXPECT_THAT(trace("shop/cart", db.address(family)),
                AllOf(exits(0, {"delivered: shop/cart", "enters cbr0 at port " + node.port_of(cart),
                                "delivered to shop/db through " + node.port_of(db), "80/tcp is open"}),
                      tells_its_limits()));
    EXPECT_FALSE(server.accept(silence)) << "the probe must not become a connection";
    for (const std::string port : {"81/tcp", "81/udp"})
      EXPECT_THAT(trace("shop/cart", db.address(family), port),
                  exits(1, {"nothing listens on port " + port}));
    EXPECT_THAT(trace("node", db.address(family)),
                exits(0, {"the node sends it", "routed to cbr0", "is open"}));
    EXPECT_THAT(trace("shop/cart", node.address(family), "81"),
                exits(1, {"delivered to the node", "nothing listens"}));
  }
}

TEST_P(TraceOnBackend, NamesHostPortsAndMasquerade) {
  for (const Family family : both_families) {
    const Socket server = listening(db, family);
    EXPECT_THAT(trace("shop/cart", node.address(family), "8080"),
                exits(0, {"becomes shop/db (" + at_port(db.address(family), "80"), "host port 8080/tcp",
                          "answers come back through the node", "is open"}));
    EXPECT_THAT(
        trace("shop/cart", Outside::customer[family]),
        exits(0, {"left the node:", "default route via " + Outside::router[family], "kubenet masquerades",
                  "becomes " + at_port(node.address(family), ""), "leaves through eth0", "a reset"}));
  }
}

TEST_P(TraceOnBackend, NamesAnotherProgramsIptablesRuleOrPolicy) {
  for (const Family family : both_families) {
    const std::string tool = iptables(family);
    node.sh(
        fmt::format("{0} -N THEIRS; {0} -A INPUT -p tcp -j THEIRS; {0} -A THEIRS -p udp -j DROP;"
                    "{0} -A THEIRS -p tcp --dport 6443 -m comment --comment 'no api' -j REJECT",
                    tool));
    EXPECT_THAT(trace("shop/cart", node.address(family), "6443"),
                AllOf(exits(1, {"rejected:", "filter, chain THEIRS, rule 2", "INPUT > THEIRS",
                                R"(--dport 6443 -m comment --comment "no api" -j REJECT)"}),
                      tells_its_limits()));
    node.sh(tool + " -P FORWARD DROP");
    EXPECT_THAT(trace("shop/cart", Outside::customer[family]),
                exits(1, {"dropped by the policy of", "filter, chain FORWARD"}));
  }
}

TEST_P(TraceOnBackend, FollowsAnOutsideClientToItsGate) {
  std::ignore = node.ctl({"sync", "--services", "-"}, service_list({web_service()})).output();
  for (const Family family : both_families) {
    node.forward(balancer[family], {Protocol::tcp, 443}, db);
    Process refused = waiting_trace(node, Outside::stranger[family], at_port(balancer[family], "443"));
    Process admitted = waiting_trace(node, Outside::customer[family], at_port(balancer[family], "443"));
    EXPECT_TRUE(arrives({outside, balancer[family], db, 443, Outside::customer[family]}));
    EXPECT_TRUE(blocked({outside, balancer[family], db, 443, Outside::stranger[family]}));
    EXPECT_THAT(admitted.wait(),
                exits(0, {"arrives on eth0", "for Service default/web", "delivered to shop/db", "is open"}));
    EXPECT_THAT(refused.wait(), exits(1, {"mangle, chain KUBE-MARK-DROP",
                                          "outside the source ranges of the gate of Service default/web"}));
  }
}

TEST_F(Trace, SpellsANativeRuleAsNftDoes) {
  const std::string address = Outside::customer.v4;
  for (const std::string rule :
       {R"(tcp dport 80 drop comment "no web")", "ip saddr 10.244.0.0/16 ip daddr != 10.0.0.0/9 counter drop",
        R"(iifname "cbr*" oifname "eth0" tcp dport { 22, 80, 443 } drop)",
        "ct state new tcp dport 1-1024 drop", "tcp dport { 22, 70-90 } meta mark != 0x00000007 drop",
        "ip daddr . tcp dport { 198.51.100.20 . 80 } drop"}) {
    their_chain("inet", "forward", "udp dport 53 accept; " + rule);
    EXPECT_THAT(trace("shop/cart", address),
                exits(1, {"table inet theirs, chain guard, rule 2", "  " + rule + "\n"}));
  }
  their_chain("inet", "forward", "ip6 daddr 2001:db8:c::/48 sctp dport 9 reject");
  EXPECT_THAT(trace("shop/cart", Outside::customer.v6, "9/sctp"),
              exits(1, {"rejected:", "ip6 daddr 2001:db8:c::/48 sctp dport 9 reject"}));
}

TEST_F(Trace, KeepsForeignTextFromTheTerminal) {
  their_chain("inet", "forward", "drop comment \"\x1b[2J{} %s\"");
  const Outcome said = trace("shop/cart", Outside::customer.v4);
  EXPECT_THAT(said, exits(1, {R"(\x1b[2J{} %s)"}));
  EXPECT_THAT(said.out, Not(HasSubstr("\x1b")));
  const Json json =
      Json::parse(node.ctl({"trace", "shop/cart", Outside::customer.v4 + ":80", "-o", "json"}).out);
  EXPECT_EQ(json.at("outcome"), "dropped");
  EXPECT_EQ(json.at("droppedBy").at("table"), "inet theirs");
  EXPECT_EQ(json.at("droppedBy").at("rule"), "drop comment \"\x1b[2J{} %s\"");
}

TEST_F(Trace, SeesIntoTheBridge) {
  their_chain("bridge", "forward", "policy drop");
  for (const Family family : both_families) {
    cart.ip("neighbour flush all");
    EXPECT_THAT(trace("shop/cart", db.address(family)),
                exits(1, {"needs the MAC of shop/db", "the policy of table bridge theirs, chain guard"}));
  }
  their_chain("bridge", "forward", "tcp dport 80 drop");
  for (const Family family : both_families)
    EXPECT_THAT(trace("shop/cart", db.address(family)),
                exits(1, {"table bridge theirs", "tcp dport 80 drop"}));
}

TEST_F(Trace, SeesTheHooksOfALink) {
  for (const Family family : both_families) {
    for (const std::string& hook :
         {"ingress device " + node.port_of(cart), std::string{"egress device eth0"}}) {
      their_chain("netdev", hook, "tcp dport 80 drop");
      EXPECT_THAT(trace("shop/cart", Outside::customer[family]),
                  exits(1, {"table netdev theirs", "tcp dport 80 drop"}));
    }
  }
}

TEST_F(Trace, FollowsTheRightCopyOfAFloodedFrame) {
  const Pod bystander = node.add(dual_stack());
  const Pod other = node.add(dual_stack());
  const Socket server = listening(db, Family::ipv4);
  their_chain("bridge", "forward", fmt::format("tcp dport 80 oifname != {} drop", node.port_of(db)));
  node.sh(
      fmt::format("ip link set cbr0 promisc on; bridge link set dev {0} learning off; ip link set {0} type "
                  "bridge_slave fdb_flush",
                  node.port_of(db)));
  EXPECT_THAT(trace("shop/cart", db.address()), exits(0, {"delivered to shop/db", "is open"}));
}

TEST_F(Trace, TellsOfAnAnswerThatIsDropped) {
  const Socket server = listening(outside, Family::ipv4);
  their_chain("inet", "forward", "iifname eth0 drop");
  EXPECT_THAT(trace("shop/cart", Outside::customer.v4),
              exits(0, {"is open", "answer does not get back", R"(iifname "eth0" drop)"}));
}

TEST_F(Trace, TellsWhyAPacketIsNotRouted) {
  node.ip("route add blackhole 198.51.100.0/24");
  EXPECT_THAT(trace("shop/cart", Outside::customer.v4), exits(1, {"no route:", "blackhole"}));
  node.sh("ip route del default; ip -6 route del default");
  for (const Family family : both_families) {
    EXPECT_THAT(trace("shop/cart", Outside::stranger[family]),
                exits(1, {"the node has no route to " + Outside::stranger[family]}));
    EXPECT_THAT(trace("node", Outside::stranger[family]), exits(1, {"the node has no route to"}));
  }
  node.set_sysctl("ipv4/ip_forward", "0");
  EXPECT_THAT(trace("shop/cart", Outside::router.v4), exits(1, {"does not forward", "cbr0/forwarding"}));
  cart.ip("route del default");
  EXPECT_THAT(trace("shop/cart", Outside::router.v4), exits(1, {"shop/cart has no route"}));
}

TEST_F(Trace, TellsOfANextHopThatIsSilent) {
  node.ip("route add 10.9.0.0/16 via 192.0.2.77");
  EXPECT_THAT(trace("shop/cart", "10.9.0.1"), exits(1, {"no neighbour:", "192.0.2.77 does not answer"}));
}

TEST_F(Trace, TellsOfAPacketThatIsTooLarge) {
  node.ip("link set eth0 mtu 1300");
  for (const Family family : both_families) {
    const auto of_size = [&](const std::string& size) {
      return node.ctl({"trace", "shop/cart", at_port(Outside::customer[family], "53/udp"), "--size", size});
    };
    EXPECT_THAT(of_size("1300"), exits(0, {"packets above 1300 are too large"}));
    EXPECT_THAT(of_size("1301"), exits(1, {"1301 bytes are too large for eth0, whose MTU is 1300"}));
    EXPECT_THAT(of_size("9000"), exits(1, {"too large for shop/cart to send"}));
  }
}

TEST_F(Trace, SendsProbesThatTheReceiverTakes) {
  for (const Family family : both_families) {
    const Socket server = listening(db, family, Protocol::udp);
    EXPECT_THAT(trace("shop/cart", db.address(family), "80/udp"), exits(0, {"delivered to shop/db"}));
    EXPECT_EQ(server.drain(), 1);
  }
  // Conntrack calls an INIT with a wrong checksum invalid.
  their_chain("inet", "forward", "sctp dport 9 ct state new drop");
  for (const std::string size : {"0", "200"}) {
    EXPECT_THAT(node.ctl({"trace", "shop/cart", Outside::customer.v4 + ":9/sctp", "--size", size}),
                exits(1, {"ct state new drop"}));
  }
  EXPECT_THAT(trace("shop/cart", cart.address()), exits(1, {"delivered to shop/cart", "nothing listens"}));
}

TEST_F(Trace, TellsOfAHairpinThatIsOff) {
  node.forward("10.96.0.1", {Protocol::tcp, 80}, cart);
  node.sh("bridge link set hairpin off dev " + node.port_of(cart));
  EXPECT_THAT(trace("shop/cart", "10.96.0.1"),
              exits(1, {"by table ip nat, chain PREROUTING, rule 1", "hairpinMode is off"}));
}

TEST_F(Trace, LeavesNothingEvenWhenKilled) {
  const std::string before = node.sh("nft --stateless list ruleset");
  Process waiting = waiting_trace(node, Outside::customer.v4, balancer.v4 + ":80");
  EXPECT_THAT(node.sh("nft list tables"), HasSubstr("kubenet-trace"));
  waiting.stop(SIGKILL);
  EXPECT_EQ(node.sh("nft --stateless list ruleset"), before);
  EXPECT_THAT(node.ctl({"trace", Outside::customer.v4, balancer.v4 + ":80", "--timeout=1ms"}),
              exits(1, {"not seen:"}));
  EXPECT_EQ(node.sh("nft --stateless list ruleset"), before);
}

TEST_F(Trace, RefusesWhatItCannotFollow) {
  EXPECT_THAT(trace("shop/gone", db.address()), exits(1, {"no running pod is named \"shop/gone\""}));
  EXPECT_THAT(trace("nod", db.address()), exits(2, {"\"node\""}));
  EXPECT_THAT(trace(Outside::customer.v6, db.address()), exits(2, {"different families"}));
  EXPECT_THAT(trace("node", "224.0.0.1"), exits(2, {"does not name one host"}));
  EXPECT_THAT(node.ctl({"trace", "node", "shop/db:80", "--size", "70000"}), exits(2, {"70000"}));
}

}  // namespace
}  // namespace kubenet::lab
