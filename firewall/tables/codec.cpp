#include "tables/codec.hpp"

#include "kubenet/firewall/ruleset.hpp"
#include "nft/expressions.hpp"
#include "tables/fields.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <libnftnl/udata.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tuple_common.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/rtnetlink.h>

namespace kubenet::firewall::tables {
namespace {

using nft::own;

constexpr std::array<int, 5> verdict_codes{NF_ACCEPT, NF_DROP, NFT_RETURN, NFT_JUMP, NFT_GOTO};

int code_of(const Verdict& verdict) {
  return verdict_codes.at(static_cast<std::size_t>(verdict.kind));
}

class StepWriter {
 public:
  explicit StepWriter(nftnl_rule& rule) : out_(rule) {}

  void operator()(const Is& step) { test(step.field, Sense::is, step.value); }
  void operator()(const IsNot& step) { test(step.field, Sense::is_not, step.value); }
  void operator()(const IsIn& step) { look_up(step.fields, step.set, 0); }
  void operator()(const IsNotIn& step) { look_up(step.fields, step.set, NFT_LOOKUP_F_INV); }
  void operator()(const Count& /*step*/) { out_.add("counter"); }
  void operator()(const Verdict& step) { out_.add_verdict(code_of(step), step.chain); }

  void operator()(const VerdictFrom& step) {
    nftnl_expr_set_u32(look_up({step.field}, step.map, 0), NFTNL_EXPR_LOOKUP_DREG, NFT_REG_VERDICT);
  }

  void operator()(const VerdictFromHiddenSource& step) {
    test_connection(NFT_CT_STATUS, IPS_SRC_NAT);
    const std::uint32_t key = step.family == Family::ipv4 ? NFT_CT_SRC_IP : NFT_CT_SRC_IP6;
    nftnl_expr_set_u8(add_with("ct", {{NFTNL_EXPR_CT_KEY, key}, {NFTNL_EXPR_CT_DREG, NFT_REG_1}}),
                      NFTNL_EXPR_CT_DIR, IP_CT_DIR_ORIGINAL);
    nftnl_expr_set_u32(look_up({}, step.map, 0), NFTNL_EXPR_LOOKUP_DREG, NFT_REG_VERDICT);
  }

  void operator()(const IsBetween& step) {
    load({step.field});
    out_.compare(NFT_CMP_GTE, step.first.bytes());
    out_.compare(NFT_CMP_LTE, step.last.bytes());
  }

  void operator()(const Carries& step) {
    out_.load_payload(NFT_PAYLOAD_TRANSPORT_HEADER, step.offset, step.value.bytes().size());
    out_.compare(Sense::is, step.value.bytes());
  }

  void operator()(const LogSome& step) {
    nftnl_expr* limit = add_with("limit", {{NFTNL_EXPR_LIMIT_BURST, step.burst}});
    nftnl_expr_set_u64(limit, NFTNL_EXPR_LIMIT_RATE, step.per_second);
    nftnl_expr_set_u64(limit, NFTNL_EXPR_LIMIT_UNIT, 1);
    nftnl_expr* log = out_.add("log");
    nftnl_expr_set_u16(log, NFTNL_EXPR_LOG_GROUP, step.group);
    nftnl_expr_set_str(log, NFTNL_EXPR_LOG_PREFIX, std::string{step.prefix}.c_str());
  }

  void operator()(const Trace& /*step*/) {
    nft::set_bytes(add_with("immediate", {{NFTNL_EXPR_IMM_DREG, NFT_REG_1}}), NFTNL_EXPR_IMM_DATA,
                   bytes_of(std::uint8_t{1}));
    add_with("meta", {{NFTNL_EXPR_META_KEY, NFT_META_NFTRACE}, {NFTNL_EXPR_META_SREG, NFT_REG_1}});
  }

  void operator()(const IsEstablished& /*step*/) {
    test_connection(NFT_CT_STATE, NF_CT_STATE_BIT(IP_CT_ESTABLISHED) | NF_CT_STATE_BIT(IP_CT_RELATED));
  }

  void operator()(const IsUntracked& /*step*/) { test_connection(NFT_CT_STATE, NF_CT_STATE_UNTRACKED_BIT); }
  void operator()(const Untrack& /*step*/) { out_.add("notrack"); }

  void operator()(const IsSyn& /*step*/) {
    constexpr std::uint32_t flags_offset = 13;
    out_.load_payload(NFT_PAYLOAD_TRANSPORT_HEADER, flags_offset, 1);
    out_.mask(bytes_of(std::uint8_t{TH_SYN}));
    out_.compare(Sense::is_not, bytes_of(std::uint8_t{0}));
  }

  // The kernel never raises the option's value.
  void operator()(const ClampMss& /*step*/) {
    constexpr std::uint32_t size = sizeof(std::uint16_t);
    add_with("rt", {{NFTNL_EXPR_RT_KEY, NFT_RT_TCPMSS}, {NFTNL_EXPR_RT_DREG, NFT_REG_1}});
    add_with("byteorder", {{NFTNL_EXPR_BYTEORDER_SREG, NFT_REG_1},
                           {NFTNL_EXPR_BYTEORDER_DREG, NFT_REG_1},
                           {NFTNL_EXPR_BYTEORDER_OP, NFT_BYTEORDER_HTON},
                           {NFTNL_EXPR_BYTEORDER_LEN, size},
                           {NFTNL_EXPR_BYTEORDER_SIZE, size}});
    nftnl_expr* option = add_with("exthdr", {{NFTNL_EXPR_EXTHDR_OP, NFT_EXTHDR_OP_TCPOPT},
                                             {NFTNL_EXPR_EXTHDR_SREG, NFT_REG_1},
                                             {NFTNL_EXPR_EXTHDR_OFFSET, TCPOLEN_MAXSEG - size},
                                             {NFTNL_EXPR_EXTHDR_LEN, size}});
    nftnl_expr_set_u8(option, NFTNL_EXPR_EXTHDR_TYPE, TCPOPT_MAXSEG);
  }

  void operator()(const IsFromNode& /*step*/) {
    nftnl_expr* route = out_.add("fib");
    nftnl_expr_set_u32(route, NFTNL_EXPR_FIB_FLAGS, NFTA_FIB_F_SADDR);
    nftnl_expr_set_u32(route, NFTNL_EXPR_FIB_RESULT, NFT_FIB_RESULT_ADDRTYPE);
    nftnl_expr_set_u32(route, NFTNL_EXPR_FIB_DREG, NFT_REG_1);
    out_.compare(Sense::is, bytes_of(std::uint32_t{RTN_LOCAL}));
  }

 private:
  nftnl_expr* add_with(const char* kind,
                       std::initializer_list<std::pair<std::uint16_t, std::uint32_t>> numbers) {
    nftnl_expr* expression = out_.add(kind);
    for (const auto& [attribute, number] : numbers) nftnl_expr_set_u32(expression, attribute, number);
    return expression;
  }

  void test_connection(nft_ct_keys key, std::uint32_t any_of) {
    add_with("ct", {{NFTNL_EXPR_CT_KEY, key}, {NFTNL_EXPR_CT_DREG, NFT_REG_1}});
    out_.mask(bytes_of(any_of));
    out_.compare(Sense::is_not, bytes_of(std::uint32_t{0}));
  }

  // Registers are numbered as the kernel reports them: by sixteen bytes where it can, else by four.
  void load(const std::vector<Field>& fields) {
    std::uint32_t at = 0;
    for (const Field field : fields) {
      const Place place = place_of(field);
      const std::uint32_t into =
          at % NFT_REG_SIZE == 0 ? NFT_REG_1 + at / NFT_REG_SIZE : NFT_REG32_00 + at / NFT_REG32_SIZE;
      if (place.header) out_.load_payload(*place.header, place.offset, place.size, into);
      if (!place.header) out_.load_meta(place.offset, into);
      at += static_cast<std::uint32_t>(padded(place.size));
    }
  }

  void test(Field field, Sense sense, const Value& value) {
    load({field});
    out_.compare(sense, value.bytes());
  }

  nftnl_expr* look_up(const std::vector<Field>& fields, const std::string& set, std::uint32_t flags) {
    load(fields);
    nftnl_expr* lookup = out_.add("lookup");
    nftnl_expr_set_u32(lookup, NFTNL_EXPR_LOOKUP_SREG, NFT_REG_1);
    nftnl_expr_set_str(lookup, NFTNL_EXPR_LOOKUP_SET, set.c_str());
    nftnl_expr_set_u32(lookup, NFTNL_EXPR_LOOKUP_FLAGS, flags);
    return lookup;
  }

  nft::Expressions out_;
};

// The nft command can print a field that it has no name for, and load it back, only if the set says in nft's
// own terms what its key is made of.
void describe_key(const Set& set, nftnl_udata_buf* notes) {
  enum : std::uint8_t { kind, detail };
  enum : std::uint32_t { payload = 7, meta = 9, concatenation = 13 };
  const auto nest = [&](std::uint8_t type, const auto& fill) {
    nftnl_udata* start = nftnl_udata_nest_start(notes, type);
    fill();
    nftnl_udata_nest_end(notes, start);
  };
  const auto expression = [&](std::uint8_t type, std::uint32_t what, const auto& fill) {
    nest(type, [&] {
      nftnl_udata_put_u32(notes, kind, what);
      nest(detail, fill);
    });
  };
  expression(NFTNL_UDATA_SET_KEY_TYPEOF, concatenation, [&] {
    for (std::uint8_t part = 0; const Field field : set.fields) {
      const Place place = place_of(field);
      const auto numbers = place.header
                               ? std::vector{0U, 0U, *place.header + 1, place.offset * 8, place.size * 8}
                               : std::vector{place.offset};
      expression(part++, place.header ? payload : meta, [&] {
        for (std::uint8_t type = 0; const std::uint32_t number : numbers)
          nftnl_udata_put_u32(notes, type++, number);
      });
    }
  });
}

std::optional<Verdict> verdict_of(nftnl_set_elem* element) {
  if (!nftnl_set_elem_is_set(element, NFTNL_SET_ELEM_VERDICT)) return std::nullopt;
  const auto code = static_cast<int>(nftnl_set_elem_get_u32(element, NFTNL_SET_ELEM_VERDICT));
  const bool has_chain = nftnl_set_elem_is_set(element, NFTNL_SET_ELEM_CHAIN);
  return Verdict{static_cast<Verdict::Kind>(std::ranges::find(verdict_codes, code) - verdict_codes.begin()),
                 has_chain ? nftnl_set_elem_get_str(element, NFTNL_SET_ELEM_CHAIN) : ""};
}

bool is_counter(const nftnl_expr* expression) {
  return std::string_view{nftnl_expr_get_str(expression, NFTNL_EXPR_NAME)} == "counter";
}

}  // namespace

std::uint16_t family_number(Layer layer) {
  return layer == Layer::bridge ? NFPROTO_BRIDGE : NFPROTO_INET;
}

Owned<nftnl_table> table_named(const TableId& table) {
  return nft::table_named(std::string{table.name});
}

Owned<nftnl_chain> chain_named(const TableId& table, const std::string& chain) {
  return nft::chain_named(std::string{table.name}, chain);
}

Owned<nftnl_rule> rules_of(const TableId& table, const std::string& chain) {
  return nft::rules_of(std::string{table.name}, chain);
}

Owned<nftnl_set> set_named(const TableId& table, const std::string& set) {
  auto object = own(nftnl_set_alloc(), nftnl_set_free);
  nftnl_set_set_str(object.get(), NFTNL_SET_TABLE, std::string{table.name}.c_str());
  if (!set.empty()) nftnl_set_set_str(object.get(), NFTNL_SET_NAME, set.c_str());
  return object;
}

void encode_rule(const Rule& rule, nftnl_rule& into) {
  StepWriter writer{into};
  for (const Step& step : rule.steps) std::visit(writer, step);
  if (!rule.comment.empty()) nft::Expressions{into}.add_comment(plain_comment(rule.comment));
}

void encode_shape(const Set& set, nftnl_set& into) {
  constexpr unsigned bits_per_type = 6;
  constexpr std::uint32_t host_order = 1;
  std::uint32_t type = 0;
  bool has_nameless_field = false;
  for (const Field field : set.fields) {
    type = type << bits_per_type | static_cast<std::uint32_t>(place_of(field).type);
    has_nameless_field |= place_of(field).type == DataType::integer;
  }
  nftnl_set_set_u32(&into, NFTNL_SET_ID, 1);  // required, but rules name their sets
  nftnl_set_set_u32(&into, NFTNL_SET_KEY_TYPE, type);
  nftnl_set_set_u32(&into, NFTNL_SET_KEY_LEN, static_cast<std::uint32_t>(key_size(set.fields)));
  if (set.kind == Set::Kind::spans) nftnl_set_set_u32(&into, NFTNL_SET_FLAGS, NFT_SET_INTERVAL);
  if (set.kind == Set::Kind::verdicts) {
    nftnl_set_set_u32(&into, NFTNL_SET_FLAGS, NFT_SET_MAP);
    nftnl_set_set_u32(&into, NFTNL_SET_DATA_TYPE, NFT_DATA_VERDICT);
  }
  const auto notes = own(nftnl_udata_buf_alloc(NFT_USERDATA_MAXLEN), nftnl_udata_buf_free);
  if (DataType{type} == DataType::link)
    nftnl_udata_put_u32(notes.get(), NFTNL_UDATA_SET_KEYBYTEORDER, host_order);
  if (has_nameless_field) describe_key(set, notes.get());
  if (const std::uint32_t size = nftnl_udata_buf_len(notes.get()); size > 0)
    nftnl_set_set_data(&into, NFTNL_SET_USERDATA, nftnl_udata_buf_data(notes.get()), size);
}

void encode_element(const Key& key, const Element& element, nftnl_set& into) {
  nftnl_set_elem* made = nftnl_set_elem_alloc();
  if (made == nullptr) throw std::bad_alloc();
  nftnl_set_elem_add(&into, made);
  nftnl_set_elem_set(made, NFTNL_SET_ELEM_KEY, key.bytes().data(),
                     static_cast<std::uint32_t>(key.bytes().size()));
  if (element.ends_span) nftnl_set_elem_set_u32(made, NFTNL_SET_ELEM_FLAGS, NFT_SET_ELEM_INTERVAL_END);
  if (const auto& verdict = element.verdict) {
    nftnl_set_elem_set_u32(made, NFTNL_SET_ELEM_VERDICT, code_of(*verdict));
    if (!verdict->chain.empty()) nftnl_set_elem_set_str(made, NFTNL_SET_ELEM_CHAIN, verdict->chain.c_str());
  }
  if (element.comment.empty()) return;
  const auto notes = nft::comment_data(plain_comment(element.comment));
  nftnl_set_elem_set(made, NFTNL_SET_ELEM_USERDATA, nftnl_udata_buf_data(notes.get()),
                     nftnl_udata_buf_len(notes.get()));
}

std::string fingerprint_of(const nftnl_rule& rule) {
  std::string all;
  nft::for_each_expression(rule, [&](const nftnl_expr* expression) {
    std::array<char, 512> text{};
    if (!is_counter(expression))
      nftnl_expr_snprintf(text.data(), text.size(), expression, NFTNL_OUTPUT_DEFAULT, 0);
    all += fmt::format("[{} {}]", nftnl_expr_get_str(expression, NFTNL_EXPR_NAME), text.data());
  });
  return all;
}

std::string fingerprint(const Rule& rule) {
  const auto object = own(nftnl_rule_alloc(), nftnl_rule_free);
  encode_rule({rule.steps}, *object);
  return fingerprint_of(*object);
}

std::uint64_t packets_of(const nftnl_rule& rule) {
  std::uint64_t packets = 0;
  nft::for_each_expression(rule, [&](const nftnl_expr* expression) {
    if (is_counter(expression)) packets += nftnl_expr_get_u64(expression, NFTNL_EXPR_CTR_PACKETS);
  });
  return packets;
}

Reading::OfChain decode_chain(const nftnl_chain& chain) {
  if (!nftnl_chain_is_set(&chain, NFTNL_CHAIN_HOOKNUM)) return {};
  return {Hook{static_cast<HookPoint>(nftnl_chain_get_u32(&chain, NFTNL_CHAIN_HOOKNUM)),
               nftnl_chain_get_s32(&chain, NFTNL_CHAIN_PRIO)},
          nftnl_chain_get_u32(&chain, NFTNL_CHAIN_POLICY) == NF_DROP};
}

Reading::OfSet decode_shape(const nftnl_set& set) {
  const std::uint32_t flags = nftnl_set_get_u32(&set, NFTNL_SET_FLAGS);
  Reading::OfSet shape{nftnl_set_get_u32(&set, NFTNL_SET_KEY_LEN)};
  if ((flags & NFT_SET_INTERVAL) != 0) shape.kind = Set::Kind::spans;
  if ((flags & NFT_SET_MAP) != 0) shape.kind = Set::Kind::verdicts;
  return shape;
}

void decode_elements(const nftnl_set& set, Elements& into) {
  const auto take = [](nftnl_set_elem* element, void* found) {
    std::uint32_t size = 0;
    const void* data = nftnl_set_elem_get(element, NFTNL_SET_ELEM_KEY, &size);
    const Bytes key = data != nullptr ? bytes_at(data, size) : Bytes{};
    const bool ends_span =
        nftnl_set_elem_is_set(element, NFTNL_SET_ELEM_FLAGS) &&
        (nftnl_set_elem_get_u32(element, NFTNL_SET_ELEM_FLAGS) & NFT_SET_ELEM_INTERVAL_END) != 0;
    // The nft command starts a set of spans with an end at the lowest key, which ends nothing.
    if (ends_span && std::ranges::all_of(key, std::logical_not{})) return 0;
    static_cast<Elements*>(found)->emplace(Key{key}, Element{verdict_of(element), ends_span});
    return 0;
  };
  nftnl_set_elem_foreach(const_cast<nftnl_set*>(&set), take, &into);
}

}  // namespace kubenet::firewall::tables
