#pragma once

#include "kubenet/firewall/backend.hpp"
#include "kubenet/firewall/tables/plan.hpp"
#include "kubenet/node/apply/difference.hpp"

namespace kubenet {

// Notes each rule and chain that the edits add or remove. `where` follows the name of the chain.
void report_edits(const firewall::Transaction& edits, Repairs& repairs, std::string_view where = "");

// The same for one of kubenet's own tables.
void report_edits(const firewall::tables::Edits& edits, const firewall::tables::Table& desired,
                  Repairs& repairs);

// The edits without those that only remove something.
firewall::Transaction additions_in(firewall::Transaction edits);

}  // namespace kubenet
