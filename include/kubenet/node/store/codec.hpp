#pragma once

#include "kubenet/node/store/applied.hpp"
#include "kubenet/node/store/store.hpp"

namespace kubenet {

inline constexpr unsigned record_version = 1;

// Records as JSON objects that carry record_version. Defined for Attachment, Network, Tunnel,
// std::vector<Gate>, LocalPolicies, ServiceGates, std::vector<Peer>, std::vector<policy::Pod>, their
// JournalEntry and Applied.
template <typename Record>
std::string encode_record(const Record& record);

// Errc::version for a record of a later release; any other error means that it is torn.
template <typename Record>
Result<Record> decode_record(std::string_view text);

template <>
std::string encode_record(const std::vector<policy::Pod>& record);
template <>
Result<std::vector<policy::Pod>> decode_record(std::string_view text);

}  // namespace kubenet
