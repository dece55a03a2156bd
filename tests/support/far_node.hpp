#pragma once

#include "support/node.hpp"

namespace kubenet::lab {

// The addresses of a node in the second subnet.
DualStack far_address(int number);

// Moves a node to a subnet of its own behind the outside, which then routes as a cloud does: it carries no
// packet from or to a pod's address, and no fragment.
void move_behind_router(const Outside& outside, const Node& node, int number);

}  // namespace kubenet::lab
