#include "kubenet/netlink/shaping.hpp"

#include "message.hpp"

#include <netinet/in.h>

#include <linux/if_ether.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <linux/tc_act/tc_mirred.h>

#include <limits>

namespace kubenet::netlink {
namespace {

constexpr std::uint32_t root_handle = 0x10000;
constexpr std::uint32_t ingress_handle = TC_H_MAJ(TC_H_INGRESS);
constexpr std::uint32_t first_priority = 1U << 16;

tcmsg traffic_header(const Link& link, std::uint32_t parent, std::uint32_t handle = 0,
                     std::uint32_t info = 0) {
  return {.tcm_ifindex = static_cast<int>(link.index),
          .tcm_handle = handle,
          .tcm_parent = parent,
          .tcm_info = info};
}

Status install(Socket& socket, const Message& message, const Link& link, std::string_view modules) {
  const Status installed = socket.request(message);
  if (failed_with(installed, ENOENT))
    return in_context(installed, "cannot limit the bandwidth of {}: load the kernel's {}", link.name,
                      modules);
  return in_context(installed, "cannot limit the bandwidth of {}", link.name);
}

void put_redirection(Message& message, const Link& to) {
  message.nest(TCA_U32_ACT, [&] {
    message.nest(1, [&] {
      message.put_text(TCA_ACT_KIND, "mirred");
      message.nest(TCA_ACT_OPTIONS, [&] {
        message.put(TCA_MIRRED_PARMS, tc_mirred{.action = TC_ACT_STOLEN,
                                                .eaction = TCA_EGRESS_REDIR,
                                                .ifindex = static_cast<std::uint32_t>(to.index)});
      });
    });
  });
}

std::optional<LinkIndex> read_redirection(const nlmsghdr& message) {
  const Attributes filter = Reply<tcmsg>{message}.attributes;
  const Attributes action = filter.nested(TCA_OPTIONS).nested(TCA_U32_ACT).nested(1);
  if (filter.text(TCA_KIND) != "u32" || action.text(TCA_ACT_KIND) != "mirred") return std::nullopt;
  const auto mirred = action.nested(TCA_ACT_OPTIONS).get<tc_mirred>(TCA_MIRRED_PARMS);
  return mirred ? std::optional{LinkIndex{static_cast<int>(mirred->ifindex)}} : std::nullopt;
}

}  // namespace

Status limit_rate(Socket& socket, const Link& link, const TokenBucket& bucket) {
  constexpr std::uint64_t narrow_rate_limit = std::numeric_limits<std::uint32_t>::max();
  tc_tbf_qopt options{};
  options.rate.linklayer = TC_LINKLAYER_ETHERNET;
  options.rate.rate = static_cast<std::uint32_t>(std::min(bucket.bytes_per_second, narrow_rate_limit));
  options.limit = bucket.queue_bytes;
  // The kernel splits what does not fit a second bucket, the peak rate's. That rate is set out of the way.
  const bool splits =
      bucket.largest_packet < bucket.burst_bytes && bucket.bytes_per_second < narrow_rate_limit;
  if (splits) options.peakrate = {.linklayer = TC_LINKLAYER_ETHERNET, .rate = narrow_rate_limit};

  Message message{RTM_NEWQDISC, NLM_F_CREATE | NLM_F_REPLACE, traffic_header(link, TC_H_ROOT, root_handle)};
  message.put_text(TCA_KIND, "tbf");
  message.nest(TCA_OPTIONS, [&] {
    message.put(TCA_TBF_PARMS, options);
    message.put(TCA_TBF_RATE64, bucket.bytes_per_second);
    message.put(TCA_TBF_BURST, bucket.burst_bytes);
    if (splits) message.put(TCA_TBF_PBURST, bucket.largest_packet);
  });
  return install(socket, message, link, "module sch_tbf");
}

Result<std::optional<std::uint64_t>> rate_limit(Socket& socket, const Link& link) {
  std::optional<std::uint64_t> rate;
  const Message message{RTM_GETQDISC, NLM_F_ECHO, traffic_header(link, TC_H_ROOT)};
  const Status found = socket.request(message, [&](const nlmsghdr& reply) {
    const Attributes qdisc = Reply<tcmsg>{reply}.attributes;
    const auto options = qdisc.nested(TCA_OPTIONS).get<tc_tbf_qopt>(TCA_TBF_PARMS);
    if (qdisc.text(TCA_KIND) != "tbf" || !options) return;
    rate = qdisc.nested(TCA_OPTIONS).get<std::uint64_t>(TCA_TBF_RATE64).value_or(options->rate.rate);
  });
  // Kernels differ in how they decline to describe a built-in queue.
  TRY(in_context(ignoring(found, ENOENT, EINVAL), "cannot read the queue of {}", link.name));
  return rate;
}

Status redirect_ingress(Socket& socket, const Link& from, const Link& to) {
  Message qdisc{RTM_NEWQDISC, NLM_F_CREATE | NLM_F_EXCL, traffic_header(from, TC_H_INGRESS, ingress_handle)};
  qdisc.put_text(TCA_KIND, "ingress");
  const Status created = install(socket, qdisc, from, "module sch_ingress");
  TRY(ignoring(created, EEXIST));

  const tcmsg header = traffic_header(from, ingress_handle, 0, first_priority | htons(ETH_P_ALL));
  if (!created) {  // an earlier filter may lead to a link that is gone
    TRY(in_context(ignoring(socket.request({RTM_DELTFILTER, 0, header}), ENOENT, EINVAL),
                   "cannot limit the bandwidth of {}", from.name));
  }
  Message filter{RTM_NEWTFILTER, NLM_F_CREATE | NLM_F_EXCL, header};
  filter.put_text(TCA_KIND, "u32");
  filter.nest(TCA_OPTIONS, [&] {
    std::array<std::uint8_t, sizeof(tc_u32_sel)> match_all{TC_U32_TERMINAL};  // `flags` comes first; no keys
    filter.put(TCA_U32_SEL, match_all);
    put_redirection(filter, to);
  });
  return install(socket, filter, from, "modules cls_u32 and act_mirred");
}

Result<std::optional<LinkIndex>> ingress_redirection(Socket& socket, const Link& from) {
  const Message message{RTM_GETTFILTER, NLM_F_DUMP, traffic_header(from, ingress_handle)};
  const auto targets = TRY(in_context(socket.dump<LinkIndex>(message, read_redirection),
                                      "cannot read the filters of {}", from.name));
  return targets.empty() ? std::nullopt : std::optional{targets.front()};
}

}  // namespace kubenet::netlink
