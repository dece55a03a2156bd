#pragma once

#include "kubenet/firewall/backend.hpp"

namespace kubenet::firewall {

// For a namespace that no other program knows, where there is no need to wait for the xtables lock.
std::unique_ptr<Backend> unshared_legacy_backend();

}  // namespace kubenet::firewall
