#pragma once

#include "kubenet/node/model/attachment.hpp"
#include "kubenet/node/model/gate.hpp"
#include "kubenet/node/model/network.hpp"

namespace kubenet {

struct StatePaths {
  Path durable = "/var/lib/cni/kubenet";
  Path runtime = "/run/kubenet";
};

// The records of what should exist. A torn record reads as absent, with a warning; one that a later
// release wrote is an error. Writers hold the node lock.
class Store {
 public:
  explicit Store(Path folder) : folder_(std::move(folder)) {}

  [[nodiscard]] Result<std::optional<Attachment>> attachment(const AttachmentId& id) const;
  [[nodiscard]] Result<std::vector<Attachment>> attachments() const;

  // Includes attachments whose record is torn or half written.
  [[nodiscard]] Result<std::vector<AttachmentId>> attachment_ids() const;
  [[nodiscard]] bool has(const AttachmentId& id) const;

  [[nodiscard]] Status save(const Attachment& attachment) const;
  [[nodiscard]] Status remove(const AttachmentId& id) const;

  [[nodiscard]] Result<std::optional<Network>> network(const NetworkName& name) const;
  [[nodiscard]] Result<std::vector<Network>> networks() const;
  [[nodiscard]] Status save(const Network& network) const;

  // With its gates.
  [[nodiscard]] Status remove(const NetworkName& name) const;

  [[nodiscard]] Result<std::optional<std::vector<Gate>>> gates(const NetworkName& name) const;
  [[nodiscard]] Status save(const NetworkName& name, std::span<const Gate> gates) const;

  [[nodiscard]] Result<std::optional<ServiceGates>> service_gates() const;
  [[nodiscard]] Status save(const ServiceGates& services) const;

  [[nodiscard]] Result<std::optional<std::vector<Peer>>> peers() const;
  [[nodiscard]] Status save(std::span<const Peer> peers) const;

 private:
  Path folder_;
};

}  // namespace kubenet
