#pragma once

// Policies among the kubelet's pods, for a cluster that is up already: starting one costs more than the
// scene.

#include "runtimes/machine.hpp"

namespace kubenet::lab {

// The Pod and Service "web" must be running, with an agent that enforces policies.
struct PolicyScene {
  // Denies all in the namespace, but for the customer's and the clients' connections to web.
  void isolate() const;
  // Adds a client with an init container and a static one, tries each way to web, and removes them.
  void expect_only_clients_are_served() const;

  const Machine& machine;
  const Node& node;
  const Outside& outside;
};

}  // namespace kubenet::lab
