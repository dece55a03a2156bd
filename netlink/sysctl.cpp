#include "kubenet/netlink/sysctl.hpp"

#include "kubenet/base/file.hpp"
#include "kubenet/base/text.hpp"

#include <netinet/in.h>

#include <linux/ip.h>

namespace kubenet::netlink {
namespace {

Path sysctl_path(std::string_view key) {
  return fmt::format("/proc/sys/{}", key);
}

}  // namespace

Result<std::optional<std::string>> read_sysctl(std::string_view key) {
  const auto content = TRY(read_file_if_exists(sysctl_path(key)));
  return content ? std::optional{std::string{trim(*content)}} : std::nullopt;
}

Status write_sysctl(std::string_view key, std::string_view value) {
  // The newline lets an empty value clear a list.
  return write_in_place(sysctl_path(key), fmt::format("{}\n", value), 0);
}

bool sysctl_exists(std::string_view key) {
  return file_exists(sysctl_path(key));
}

std::optional<int> ipv4_setting_id(std::string_view name) {
  // Without "forwarding": netlink would store the number, but skip what the kernel does when it changes.
  static constexpr auto settings = spellings<int>({
      {IPV4_DEVCONF_ACCEPT_LOCAL, "accept_local"},
      {IPV4_DEVCONF_ACCEPT_REDIRECTS, "accept_redirects"},
      {IPV4_DEVCONF_ACCEPT_SOURCE_ROUTE, "accept_source_route"},
      {IPV4_DEVCONF_ARP_ACCEPT, "arp_accept"},
      {IPV4_DEVCONF_ARP_ANNOUNCE, "arp_announce"},
      {IPV4_DEVCONF_ARPFILTER, "arp_filter"},
      {IPV4_DEVCONF_ARP_IGNORE, "arp_ignore"},
      {IPV4_DEVCONF_ARP_NOTIFY, "arp_notify"},
      {IPV4_DEVCONF_BOOTP_RELAY, "bootp_relay"},
      {IPV4_DEVCONF_NOPOLICY, "disable_policy"},
      {IPV4_DEVCONF_NOXFRM, "disable_xfrm"},
      {IPV4_DEVCONF_DROP_GRATUITOUS_ARP, "drop_gratuitous_arp"},
      {IPV4_DEVCONF_DROP_UNICAST_IN_L2_MULTICAST, "drop_unicast_in_l2_multicast"},
      {IPV4_DEVCONF_FORCE_IGMP_VERSION, "force_igmp_version"},
      {IPV4_DEVCONF_IGMPV2_UNSOLICITED_REPORT_INTERVAL, "igmpv2_unsolicited_report_interval"},
      {IPV4_DEVCONF_IGMPV3_UNSOLICITED_REPORT_INTERVAL, "igmpv3_unsolicited_report_interval"},
      {IPV4_DEVCONF_IGNORE_ROUTES_WITH_LINKDOWN, "ignore_routes_with_linkdown"},
      {IPV4_DEVCONF_LOG_MARTIANS, "log_martians"},
      {IPV4_DEVCONF_MEDIUM_ID, "medium_id"},
      {IPV4_DEVCONF_PROMOTE_SECONDARIES, "promote_secondaries"},
      {IPV4_DEVCONF_PROXY_ARP, "proxy_arp"},
      {IPV4_DEVCONF_PROXY_ARP_PVLAN, "proxy_arp_pvlan"},
      {IPV4_DEVCONF_ROUTE_LOCALNET, "route_localnet"},
      {IPV4_DEVCONF_RP_FILTER, "rp_filter"},
      {IPV4_DEVCONF_SECURE_REDIRECTS, "secure_redirects"},
      {IPV4_DEVCONF_SEND_REDIRECTS, "send_redirects"},
      {IPV4_DEVCONF_SHARED_MEDIA, "shared_media"},
      {IPV4_DEVCONF_SRC_VMARK, "src_valid_mark"},
      {IPV4_DEVCONF_TAG, "tag"},
  });
  const auto id = settings.parse(name);
  return id && settings.name(*id) == name ? id : std::nullopt;
}

}  // namespace kubenet::netlink
