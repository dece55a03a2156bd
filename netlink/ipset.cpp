#include "kubenet/netlink/ipset.hpp"

#include "message.hpp"

#include <netinet/in.h>

#include <linux/netfilter/ipset/ip_set.h>
#include <linux/netfilter/nfnetlink.h>

namespace kubenet::netlink {
namespace {

Message ipset_request(int command) {
  Message message{NFNL_SUBSYS_IPSET << 8 | command, 0, nfgenmsg{.nfgen_family = AF_INET}};
  message.put(IPSET_ATTR_PROTOCOL, std::uint8_t{IPSET_PROTOCOL});
  return message;
}

}  // namespace

Result<bool> ipset_holds(Socket& socket, std::uint16_t index, const IpAddress& address) {
  Message lookup = ipset_request(IPSET_CMD_GET_BYINDEX);
  lookup.put(IPSET_ATTR_INDEX | NLA_F_NET_BYTEORDER, htons(index));
  std::string name;
  TRY(socket.request(lookup, [&](const nlmsghdr& reply) {
    name = Reply<nfgenmsg>{reply}.attributes.text(IPSET_ATTR_SETNAME);
  }));

  Message test = ipset_request(IPSET_CMD_TEST);
  test.put_text(IPSET_ATTR_SETNAME, name);
  const int type = address.family() == Family::ipv4 ? IPSET_ATTR_IPADDR_IPV4 : IPSET_ATTR_IPADDR_IPV6;
  test.nest(IPSET_ATTR_DATA, [&] {
    test.nest(IPSET_ATTR_IP, [&] { test.put_bytes(type | NLA_F_NET_BYTEORDER, address.bytes()); });
  });
  const Status tested = socket.request(test);
  if (failed_with(tested, int{IPSET_ERR_EXIST})) return false;
  TRY(tested);
  return true;
}

}  // namespace kubenet::netlink
