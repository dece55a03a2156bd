#include "call.hpp"
#include "kubenet/netlink/address.hpp"

namespace kubenet {
namespace {

Result<CniResult> bring_up_loopback(netlink::Socket& pod, const Call& call) {
  const netlink::Link link = netlink::loopback_link();
  TRY(netlink::change_link(pod, link, {.up = true}));
  if (call.previous) return *call.previous;
  CniResult result{
      .interfaces = {{.name = link.name.str(), .mac = link.mac.str(), .sandbox = call.environment.netns}}};
  for (const netlink::Address& address : TRY(netlink::list_addresses(pod, link.index)))
    result.addresses.push_back({{address.cidr}, 0});
  return result;
}

}  // namespace

Result<CniResult> loopback(Command command, const Call& call) {
  if (command == Command::status || command == Command::gc) return CniResult{};
  TRY(call.key());
  auto opened = call.open_pod();
  if (!opened && command == Command::del) return CniResult{};
  netlink::Namespace pod = TRY(std::move(opened));
  if (command == Command::add) return bring_up_loopback(pod.socket(), call);
  if (command == Command::del)
    TRY(netlink::change_link(pod.socket(), netlink::loopback_link(), {.up = false}));
  if (command == Command::check && !TRY(netlink::get_link(pod.socket(), netlink::loopback_link().name)).up) {
    return fail(Errc::drift, "the link lo of the container is down");
  }
  return CniResult{};
}

}  // namespace kubenet
