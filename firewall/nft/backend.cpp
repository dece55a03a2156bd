#include "kubenet/base/collections.hpp"
#include "kubenet/base/hash.hpp"
#include "kubenet/netlink/socket.hpp"
#include "nft/batch.hpp"

#include <netinet/in.h>

#include <libnftnl/gen.h>
#include <linux/netfilter.h>

#include <set>
#include <thread>

namespace kubenet::firewall::nft {
namespace {

using netlink::Socket;

Batch query(const auto& fill) {
  Batch batch;
  fill(batch);
  return batch;
}

// How libnftnl reads one kind of reply.
template <typename Object>
struct ReplyKind {
  Object* (*allocate)();
  void (*release)(const Object*);
  int (*parse)(const nlmsghdr*, Object*);
};

constexpr ReplyKind<nftnl_gen> generation_reply{nftnl_gen_alloc, nftnl_gen_free, nftnl_gen_nlmsg_parse};
constexpr ReplyKind<nftnl_table> table_reply{nftnl_table_alloc, nftnl_table_free, nftnl_table_nlmsg_parse};
constexpr ReplyKind<nftnl_chain> chain_reply{nftnl_chain_alloc, nftnl_chain_free, nftnl_chain_nlmsg_parse};
constexpr ReplyKind<nftnl_rule> rule_reply{nftnl_rule_alloc, nftnl_rule_free, nftnl_rule_nlmsg_parse};

// Hands over each reply, and whether libnftnl understood all of it.
template <typename Object>
Status read_replies(Socket& socket, const Batch& request, const ReplyKind<Object>& kind, const auto& take) {
  return socket.exchange(request.bytes(), [&](const nlmsghdr& reply) {
    const auto object = own(kind.allocate(), kind.release);
    const bool is_whole = kind.parse(&reply, object.get()) == 0;
    take(*object, is_whole);
  });
}

std::optional<ChainId> id_of(const nftnl_chain& chain, Domain domain) {
  const std::string_view name = nftnl_chain_get_str(&chain, NFTNL_CHAIN_TABLE);
  for (const Table table : {Table::filter, Table::nat, Table::mangle, Table::raw}) {
    if (table_name(domain, table) == name)
      return ChainId{domain, table, nftnl_chain_get_str(&chain, NFTNL_CHAIN_NAME)};
  }
  return std::nullopt;
}

// A number that every commit in this namespace raises.
Result<std::uint32_t> read_generation(Socket& socket) {
  Result<std::uint32_t> number = fail(Errc::io, "the kernel's answer cannot be read");
  TRY(read_replies(socket, query([](Batch& batch) { batch.get_generation(); }), generation_reply,
                   [&](const nftnl_gen& reply, bool is_whole) {
                     if (is_whole) number = nftnl_gen_get_u32(&reply, NFTNL_GEN_ID);
                   }));
  return number;
}

// Closing the socket waits until deleted rules are freed, a grace period later, and holds up every other
// commit meanwhile. So it is closed only once the deletions of a whole drain have died down.
void linger(Socket& socket) {
  constexpr auto quiet_spell = std::chrono::milliseconds{50};
  constexpr int most_spells = 16;
  std::uint32_t seen = read_generation(socket).value_or(0);
  for (int spell = 0; spell < most_spells; ++spell) {
    std::this_thread::sleep_for(quiet_spell);
    const std::uint32_t now = read_generation(socket).value_or(0);
    if (std::exchange(seen, now) == now) return;
  }
}

// Chains before the rules that jump to them; removals after the rules that kept them in use.
void put_edits(Batch& batch, const Transaction& transaction) {
  std::set<ChainId> tables;
  for (const ChainEdit& edit : transaction) {
    if (!edit.create) continue;
    if (tables.insert(edit.chain.sibling("")).second) batch.add_table(edit.chain);
    batch.add_chain(edit.chain);
  }
  for (const ChainEdit& edit : transaction) {
    for (const Insertion& insertion : edit.insert) batch.insert_rule(edit.chain, insertion);
    for (const StoredRule& stored : edit.erase) batch.delete_rule(edit.chain, stored.handle);
  }
  for (const ChainEdit& edit : transaction) {
    if (edit.remove) batch.delete_chain(edit.chain);
  }
}

Status explained(const Status& outcome) {
  if (outcome) return {};
  Error error = outcome.error().during("write the nftables rules");
  if (failed_with(outcome, ENOENT, EEXIST, EBUSY, ENOTEMPTY)) error.code = Errc::try_again;
  if (failed_with(outcome, ENOENT, EOPNOTSUPP, EAFNOSUPPORT)) {
    error.message +=
        "; the kernel needs the modules nf_tables, nft_compat, nft_chain_nat and the xt_* extensions";
  }
  return Failure{std::move(error)};
}

class NftBackend final : public Backend {
 public:
  explicit NftBackend(Waits waits) : waits_(waits) {}
  NftBackend(const NftBackend&) = delete;
  NftBackend& operator=(const NftBackend&) = delete;
  ~NftBackend() override {
    if (has_deleted_ && waits_ == Waits::detached) (void)detach(socket_->fd(), [&] { linger(*socket_); });
  }

  // Rules are named by handles, and a commit fails as a whole where one has gone.
  Status lock() override { return {}; }

  Result<bool> is_available() override {
    if (connected_) return socket_.has_value();
    auto opened = Socket::open(netlink::Bus::netfilter);
    const auto answer = opened ? read_generation(*opened) : Failure{opened.error()};
    if (!failed_with(answer, EPROTONOSUPPORT, EINVAL, EOPNOTSUPP)) {
      TRY(in_context(answer, "reach nftables"));
      socket_ = std::move(*opened);
    }
    connected_ = true;
    return socket_.has_value();
  }

  Result<std::vector<ChainId>> chains(Domain domain) override {
    std::vector<ChainId> found;
    const Batch request = query([&](Batch& batch) { batch.list_chains(domain); });
    // A listing that another program's commit cuts across may skip chains, so a few are added up.
    Status listed = system_failure(EINTR, "");
    for (int attempt = 0; attempt < 3 && failed_with(listed, EINTR); ++attempt) {
      listed = ask(request, chain_reply, [&](const nftnl_chain& reply) {
        if (auto id = id_of(reply, domain)) found.push_back(std::move(*id));
      });
    }
    TRY(in_context(ignoring(listed, EINTR), "list the nftables chains"));
    sort_unique(found);
    return found;
  }

  Result<std::optional<std::vector<StoredRule>>> rules(const ChainId& chain) override {
    auto found = TRY(list_rules(chain));
    // Other programs' commits spoil a long listing only if they touch this chain. Two equal ones show that
    // none did.
    for (int attempts_left = 20; found.interrupted; --attempts_left) {
      if (attempts_left == 0) return fail(Errc::try_again, "another program keeps changing {}", chain);
      auto again = TRY(list_rules(chain));
      if (std::ranges::equal(found.rules, again.rules, {}, &StoredRule::handle, &StoredRule::handle)) break;
      found = std::move(again);
    }
    if (found.rules.empty() && !TRY(weight(chain))) return std::nullopt;
    return std::move(found.rules);
  }

  Result<std::optional<std::size_t>> weight(const ChainId& chain) override {
    return chain_attribute(chain, NFTNL_CHAIN_USE);
  }

  // A restore makes the table anew, and a flush its rules, so either gets other handles.
  Result<std::uint64_t> digest(const ChainId& landmark, const ChainFilter& /*covers*/) override {
    std::uint64_t hash = 0;
    const Status found =
        ask(query([&](Batch& batch) { batch.get_table(landmark); }), table_reply,
            [&](const nftnl_table& table) { hash = nftnl_table_get_u64(&table, NFTNL_TABLE_HANDLE); });
    TRY(in_context(found, "look up the table of {}", landmark));
    const Listing listing = TRY(list_rules(landmark));
    for (const StoredRule& stored : listing.rules) hash = fold_hash(hash, bytes_of(stored.handle));
    return hash;
  }

  Result<std::uint64_t> generation() override { return TRY(is_available()) ? read_generation(*socket_) : 0; }

  Result<bool> drops_by_default(const ChainId& chain) override {
    return TRY(chain_attribute(chain, NFTNL_CHAIN_POLICY)) == NF_DROP;
  }

  Status for_each_rule(const Visitor& visit) override {
    for (const Family family : both_families) {
      for (const auto& entry : table_names.entries) {
        const ChainId table{domain_of(family), entry.first, ""};
        const Status listed = ask_for_rules(table, [&](const nftnl_rule& raw, const StoredRule& stored) {
          visit(table.sibling(nftnl_rule_get_str(&raw, NFTNL_RULE_CHAIN)), stored.rule);
        });
        TRY(in_context(ignoring(listed, EINTR), "list the nftables rules"));
      }
    }
    return {};
  }

  Status commit(const Transaction& transaction) override {
    if (transaction.empty()) return {};
    if (!TRY(is_available())) return fail(Errc::io, "this kernel has no nftables; load the module nf_tables");
    Batch batch;
    batch.reserve_for(transaction);
    batch.begin();
    put_edits(batch, transaction);
    if (TRY(empties_bridge_table(transaction))) batch.delete_table({Domain::bridge, Table::filter, ""});
    batch.end();
    has_deleted_ |= std::ranges::any_of(
        transaction, [](const ChainEdit& edit) { return edit.remove || !edit.erase.empty(); });
    return explained(socket_->exchange(batch.bytes()));
  }

 private:
  struct Listing {
    std::vector<StoredRule> rules;
    bool interrupted = false;
  };

  // What does not exist, nftables itself included, gives no replies.
  template <typename Object>
  Status ask(const Batch& request, const ReplyKind<Object>& kind, const auto& take) {
    if (!TRY(is_available())) return {};
    bool all_whole = true;
    const Status asked = read_replies(*socket_, request, kind, [&](const Object& reply, bool is_whole) {
      if (is_whole) take(reply);
      all_whole &= is_whole;
    });
    if (!all_whole) return fail(Errc::io, "the kernel's answer cannot be read");
    return ignoring(asked, ENOENT, EAFNOSUPPORT);
  }

  // libnftnl gives up at an expression that is newer than itself. Such a rule is another program's, and must
  // neither pass for the part that was understood nor stop kubenet.
  Status ask_for_rules(const ChainId& chain, const auto& take) {
    if (!TRY(is_available())) return {};
    const auto decode = [&](const nftnl_rule& raw, bool is_whole) {
      StoredRule stored = decode_rule(raw, chain.domain);
      if (!is_whole) stored.rule = {{Opaque{"unreadable"}}, Opaque{"unreadable"}};
      take(raw, std::move(stored));
    };
    const Batch request = query([&](Batch& batch) { batch.list_rules(chain); });
    return ignoring(read_replies(*socket_, request, rule_reply, decode), ENOENT, EAFNOSUPPORT);
  }

  Result<std::optional<std::size_t>> chain_attribute(const ChainId& chain, std::uint16_t attribute) {
    std::optional<std::size_t> value;
    const Status found =
        ask(query([&](Batch& batch) { batch.get_chain(chain); }), chain_reply, [&](const nftnl_chain& reply) {
          if (nftnl_chain_is_set(&reply, attribute)) value = nftnl_chain_get_u32(&reply, attribute);
        });
    TRY(in_context(found, "look up {}", chain));
    return value;
  }

  Result<Listing> list_rules(const ChainId& chain) {
    Listing listing;
    const Status listed = ask_for_rules(chain, [&](const nftnl_rule& /*raw*/, StoredRule stored) {
      listing.rules.push_back(std::move(stored));
    });
    TRY(in_context(ignoring(listed, EINTR), "read {}", chain));
    listing.interrupted = !listed;
    return listing;
  }

  Result<bool> empties_bridge_table(const Transaction& transaction) {
    const auto is_in_it = [](const ChainId& chain) {
      return chain.domain == Domain::bridge && chain.table == Table::filter;
    };
    std::ptrdiff_t removed = 0;
    for (const ChainEdit& edit : transaction) {
      if (!is_in_it(edit.chain)) continue;
      if (edit.create) return false;
      removed += edit.remove ? 1 : 0;
    }
    return removed > 0 && removed == std::ranges::count_if(TRY(chains(Domain::bridge)), is_in_it);
  }

  Waits waits_;
  bool connected_ = false;
  bool has_deleted_ = false;
  std::optional<Socket> socket_;
};

}  // namespace
}  // namespace kubenet::firewall::nft

std::unique_ptr<kubenet::firewall::Backend> kubenet::firewall::nft_backend(Waits waits) {
  return std::make_unique<nft::NftBackend>(waits);
}
