#include "nft/codec.hpp"
#include "xtables.hpp"

#include <netinet/in.h>

#include <libnftnl/udata.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>

#include <cstdlib>
#include <stdexcept>

namespace kubenet::firewall::nft {
namespace {

class Encoder {
 public:
  Encoder(nftnl_rule& rule, Domain domain) : rule_(&rule), domain_(domain) {}

  void add_protocol(const IpProtocol& protocol) {
    load_meta(NFT_META_L4PROTO);
    compare(protocol.sense, bytes_of(protocol.value));
    if (protocol.sense == Sense::is_not) return;
    // The kernel checks an extension such as "tcp" against this.
    nftnl_rule_set_u32(rule_, NFTNL_RULE_COMPAT_PROTO, static_cast<std::uint32_t>(protocol.value));
    nftnl_rule_set_u32(rule_, NFTNL_RULE_COMPAT_FLAGS, 0);
  }

  void add_match(const Match& match) {
    if (const auto extension = encode_match(match)) return add_extension("match", *extension);
    std::visit(
        Overloaded{
            [&](const Source& m) { match_address(m.value, m.sense, &AddressOffsets::source); },
            [&](const Destination& m) { match_address(m.value, m.sense, &AddressOffsets::destination); },
            [&](const InLink& m) { match_link(NFT_META_IIFNAME, m.value, m.sense); },
            [&](const OutLink& m) { match_link(NFT_META_OIFNAME, m.value, m.sense); },
            [&](const SourceMac& m) { match_mac(mac_offsets.source, m.value, m.sense); },
            [&](const DestinationMac& m) { match_mac(mac_offsets.destination, m.value, m.sense); },
            [&](const SentToHost& m) {
              load_meta(NFT_META_PKTTYPE);
              compare(m.sense, bytes_of(std::uint8_t{PACKET_HOST}));
            },
            [](const IpProtocol&) {},
            [](const auto&) { throw std::invalid_argument("an opaque match cannot be written"); }},
        match);
  }

  void add_target(const Target& target) {
    add("counter");
    if (const auto extension = encode_target(target, family_of(domain_)))
      return add_extension("target", *extension);
    std::visit(
        Overloaded{[&](const Accept&) { add_verdict(NF_ACCEPT); }, [&](const Drop&) { add_verdict(NF_DROP); },
                   [&](const Return&) { add_verdict(NFT_RETURN); },
                   [&](const Jump& t) {
                     nftnl_expr_set_str(add_verdict(NFT_JUMP), NFTNL_EXPR_IMM_CHAIN, t.chain.c_str());
                   },
                   [](const auto&) { throw std::invalid_argument("an opaque target cannot be written"); }},
        target);
  }

  // As user data: iptables shows it as a comment match, yet packets never meet it.
  void add_comment(const std::string& comment) {
    const auto data = own(nftnl_udata_buf_alloc(NFT_USERDATA_MAXLEN), nftnl_udata_buf_free);
    if (!nftnl_udata_put_strz(data.get(), NFTNL_UDATA_RULE_COMMENT, comment.c_str())) {
      throw std::length_error("a rule's comment is too long");
    }
    nftnl_rule_set_data(rule_, NFTNL_RULE_USERDATA, nftnl_udata_buf_data(data.get()),
                        nftnl_udata_buf_len(data.get()));
  }

 private:
  nftnl_expr* add(const char* kind) {
    nftnl_expr* expression = nftnl_expr_alloc(kind);
    if (expression == nullptr) throw std::bad_alloc();
    nftnl_rule_add_expr(rule_, expression);
    return expression;
  }

  static void set_bytes(nftnl_expr* expression, std::uint16_t attribute, Bytes bytes) {
    nftnl_expr_set(expression, attribute, bytes.data(), static_cast<std::uint32_t>(bytes.size()));
  }

  void load_meta(std::uint32_t key) {
    nftnl_expr* meta = add("meta");
    nftnl_expr_set_u32(meta, NFTNL_EXPR_META_KEY, key);
    nftnl_expr_set_u32(meta, NFTNL_EXPR_META_DREG, NFT_REG_1);
  }

  void load_payload(std::uint32_t base, std::uint32_t offset, std::size_t length) {
    nftnl_expr* payload = add("payload");
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_BASE, base);
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_OFFSET, offset);
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_LEN, static_cast<std::uint32_t>(length));
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_DREG, NFT_REG_1);
  }

  void apply_mask(const IpAddress& mask) {
    nftnl_expr* bitwise = add("bitwise");
    nftnl_expr_set_u32(bitwise, NFTNL_EXPR_BITWISE_SREG, NFT_REG_1);
    nftnl_expr_set_u32(bitwise, NFTNL_EXPR_BITWISE_DREG, NFT_REG_1);
    nftnl_expr_set_u32(bitwise, NFTNL_EXPR_BITWISE_LEN, mask.bits() / 8);
    set_bytes(bitwise, NFTNL_EXPR_BITWISE_MASK, mask.bytes());
    set_bytes(bitwise, NFTNL_EXPR_BITWISE_XOR, IpAddress{mask.family()}.bytes());
  }

  void compare(Sense sense, Bytes value) {
    nftnl_expr* comparison = add("cmp");
    nftnl_expr_set_u32(comparison, NFTNL_EXPR_CMP_SREG, NFT_REG_1);
    nftnl_expr_set_u32(comparison, NFTNL_EXPR_CMP_OP, sense == Sense::is ? NFT_CMP_EQ : NFT_CMP_NEQ);
    set_bytes(comparison, NFTNL_EXPR_CMP_DATA, value);
  }

  void match_address(const Cidr& cidr, Sense sense, std::uint32_t AddressOffsets::*field) {
    if (domain_ == Domain::bridge) {
      load_meta(NFT_META_PROTOCOL);
      compare(Sense::is, bytes_of(htons(cidr.family() == Family::ipv4 ? ETH_P_IP : ETH_P_IPV6)));
    }
    load_payload(NFT_PAYLOAD_NETWORK_HEADER, address_offsets(cidr.family()).*field,
                 cidr.address().bytes().size());
    if (cidr.length() < cidr.address().bits()) apply_mask(cidr.mask());
    compare(sense, cidr.address().bytes());
  }

  void match_link(std::uint32_t key, const LinkName& name, Sense sense) {
    load_meta(key);
    compare(sense, bytes_at(name.str().c_str(), name.str().size() + 1));  // without the NUL it is a prefix
  }

  void match_mac(std::uint32_t offset, const MacAddress& mac, Sense sense) {
    load_payload(NFT_PAYLOAD_LL_HEADER, offset, mac.bytes().size());
    compare(sense, mac.bytes());
  }

  // Matches and targets number their attributes alike.
  void add_extension(const char* kind, const Extension& extension) {
    nftnl_expr* expression = add(kind);
    nftnl_expr_set_str(expression, NFTNL_EXPR_MT_NAME, extension.name.c_str());
    nftnl_expr_set_u32(expression, NFTNL_EXPR_MT_REV, extension.revision);
    // NOLINTNEXTLINE(cppcoreguidelines-no-malloc): libnftnl takes it over, and calls free()
    void* info = std::malloc(extension.data.size());
    if (info == nullptr) throw std::bad_alloc();
    std::memcpy(info, extension.data.data(), extension.data.size());
    set_bytes(expression, NFTNL_EXPR_MT_INFO, bytes_at(info, extension.data.size()));
  }

  nftnl_expr* add_verdict(int code) {
    nftnl_expr* immediate = add("immediate");
    nftnl_expr_set_u32(immediate, NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT);
    nftnl_expr_set_u32(immediate, NFTNL_EXPR_IMM_VERDICT, code);
    return immediate;
  }

  nftnl_rule* rule_;
  Domain domain_;
};

}  // namespace

void encode_rule(const Rule& rule, Domain domain, nftnl_rule& into) {
  Encoder encoder{into, domain};
  if (const auto protocol = protocol_of(rule)) encoder.add_protocol(*protocol);
  for (const Match& match : rule.matches()) encoder.add_match(match);
  encoder.add_target(rule.target());
  if (!rule.comment().empty()) encoder.add_comment(rule.comment());
}

}  // namespace kubenet::firewall::nft
