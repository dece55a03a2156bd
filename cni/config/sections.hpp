#pragma once

#include "kubenet/cni/config/config.hpp"

namespace kubenet {

// The parts of read_config(). Each takes the whole entry.
void read_ipam(const Field& root, Config& config);
PortSettings read_port_settings(const Field& root);
PodSettings read_pod_settings(const Field& root);
std::vector<Gate> read_gates(const Field& root);

void warn_of_unknown_keys(const Field& root);

inline Port read_port(const Field& number, const Field& protocol) {
  return {protocol.choice(port_protocols).value_or(Protocol::tcp),
          number.required().number<std::uint16_t>(1).value_or(1)};
}

}  // namespace kubenet
