#include "kubenet/base/collections.hpp"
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

Owned<nftnl_chain> parse_chain(const nlmsghdr& message) {
  auto chain = own(nftnl_chain_alloc(), nftnl_chain_free);
  nftnl_chain_nlmsg_parse(&message, chain.get());
  return chain;
}

Owned<nftnl_rule> parse_rule(const nlmsghdr& message) {
  auto rule = own(nftnl_rule_alloc(), nftnl_rule_free);
  nftnl_rule_nlmsg_parse(&message, rule.get());
  return rule;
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
Result<std::uint32_t> generation(Socket& socket) {
  const auto object = own(nftnl_gen_alloc(), nftnl_gen_free);
  TRY(socket.exchange(query([](Batch& batch) { batch.get_generation(); }).bytes(),
                      [&](const nlmsghdr& reply) { nftnl_gen_nlmsg_parse(&reply, object.get()); }));
  return nftnl_gen_get_u32(object.get(), NFTNL_GEN_ID);
}

// Closing the socket waits until deleted rules are freed, a grace period later, and holds up every other
// commit meanwhile. So it is closed only once the deletions of a whole drain have died down.
void linger(Socket& socket) {
  constexpr auto quiet_spell = std::chrono::milliseconds{50};
  constexpr int most_spells = 16;
  std::uint32_t seen = generation(socket).value_or(0);
  for (int spell = 0; spell < most_spells; ++spell) {
    std::this_thread::sleep_for(quiet_spell);
    const std::uint32_t now = generation(socket).value_or(0);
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
    const auto answer = opened ? generation(*opened) : Failure{opened.error()};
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
      listed = ask(request, [&](const nlmsghdr& reply) {
        if (auto id = id_of(*parse_chain(reply), domain)) found.push_back(std::move(*id));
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
    const auto object = TRY(find_chain(chain));
    if (!object) return std::nullopt;
    return nftnl_chain_get_u32(object->get(), NFTNL_CHAIN_USE);
  }

  Result<bool> drops_by_default(const ChainId& chain) override {
    const auto object = TRY(find_chain(chain));
    return object && nftnl_chain_is_set(object->get(), NFTNL_CHAIN_POLICY) &&
           nftnl_chain_get_u32(object->get(), NFTNL_CHAIN_POLICY) == NF_DROP;
  }

  Status for_each_rule(const Visitor& visit) override {
    for (const Family family : both_families) {
      for (const auto& entry : table_names.entries) {
        const ChainId table{domain_of(family), entry.first, ""};
        const Status listed =
            ask(query([&](Batch& batch) { batch.list_rules(table); }), [&](const nlmsghdr& reply) {
              const auto rule = parse_rule(reply);
              visit(table.sibling(nftnl_rule_get_str(rule.get(), NFTNL_RULE_CHAIN)),
                    decode_rule(*rule, table.domain).rule);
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
  Status ask(const Batch& request, const Socket::Handler& handler) {
    if (!TRY(is_available())) return {};
    return ignoring(socket_->exchange(request.bytes(), handler), ENOENT, EAFNOSUPPORT);
  }

  Result<std::optional<Owned<nftnl_chain>>> find_chain(const ChainId& chain) {
    std::optional<Owned<nftnl_chain>> object;
    const Status found = ask(query([&](Batch& batch) { batch.get_chain(chain); }),
                             [&](const nlmsghdr& reply) { object = parse_chain(reply); });
    TRY(in_context(found, "look up {}", chain));
    return object;
  }

  Result<Listing> list_rules(const ChainId& chain) {
    Listing listing;
    const Status listed =
        ask(query([&](Batch& batch) { batch.list_rules(chain); }), [&](const nlmsghdr& reply) {
          listing.rules.push_back(decode_rule(*parse_rule(reply), chain.domain));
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
