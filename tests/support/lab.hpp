#pragma once

// The fixtures of tests that send real packets:
//
//   outside (router, customer, stranger) --- eth0  node  cbr0 --- pods
//
// The test process lives on the node, so it may also call the libraries directly. Nothing here has a route
// to a real network.

#include "support/node.hpp"
#include "support/packets.hpp"

#include <gmock/gmock.h>

namespace kubenet::lab {

inline const DualStack pod_range{"10.244.0.0/24", "fd00:244::/64"};
inline const DualStack pod_gateway{"10.244.0.1", "fd00:244::1"};

// An address that no host has, and that the outside routes to the node.
inline const DualStack balancer{"198.18.0.80", "2001:db8:b::80"};

class LabTest : public testing::Test {
 protected:
  explicit LabTest(Backend backend = Backend::nft);

  // A request for the network "lab": bridge cbr0, default gateway, masquerade, hairpin, the node's back end,
  // and the IPv4 pod range or both. `changes` is a JSON merge patch, in which null removes a key.
  [[nodiscard]] Json network(const Json& changes = Json::object()) const;
  [[nodiscard]] Json dual_stack(const Json& changes = Json::object()) const;

  // Turns on bridge-nf-call-iptables and -ip6tables, as a Kubernetes node has them.
  void filter_bridged_traffic() const;

  Sandbox sandbox;
  Outside outside;
  Node node;
};

// Runs each TEST_P once for each iptables back end:
//
//   using Masquerade = BackendTest;
//   ON_BOTH_BACKENDS(Masquerade);
class BackendTest : public testing::WithParamInterface<Backend>, public LabTest {
 protected:
  BackendTest() : LabTest(GetParam()) {}
};

std::string backend_name(const testing::TestParamInfo<Backend>& info);

#define ON_BOTH_BACKENDS(Suite)                                                                            \
  INSTANTIATE_TEST_SUITE_P(, Suite,                                                                        \
                           testing::Values(::kubenet::lab::Backend::nft, ::kubenet::lab::Backend::legacy), \
                           ::kubenet::lab::backend_name)

Json patched(Json document, const Json& merge_patch);

// The `ipam` of host-local with a range set for each subnet.
Json host_local(const std::vector<std::string>& subnets);

// An entry of `portMappings` that leads to the pod's port 80.
Json mapping(int host_port, std::string_view protocol = "tcp", std::string_view host_ip = "");

// A change for network() that maps these ports.
Json host_ports(const std::vector<Json>& mappings);

}  // namespace kubenet::lab
