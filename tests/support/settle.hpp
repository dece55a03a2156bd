#pragma once

namespace kubenet::lab {

// Returns once the kernel has delivered or dropped every packet that is under way between namespaces, and
// the answers that it gives to them, however crowded the machine is. It does not wait for timers, such as a
// retransmission's.
void settle_packets();

}  // namespace kubenet::lab
