#include "message.hpp"

#include <netlink/attr.h>
#include <netlink/msg.h>

#include <stdexcept>

namespace kubenet::netlink {
namespace {

// Every request has a size that its author knows, so this is a bug and not bad input.
void require_room(bool fitted) {
  if (!fitted) throw std::length_error("a netlink request outgrew its buffer");
}

}  // namespace

Message::Message(int type, int flags, std::size_t capacity)
    : handle_(nlmsg_alloc_size(capacity), nlmsg_free) {
  if (!handle_) throw std::bad_alloc();
  // A dump ends with NLMSG_DONE; everything else is made to end with an acknowledgement.
  const int ending = (flags & NLM_F_DUMP) == NLM_F_DUMP ? 0 : NLM_F_ACK;
  require_room(nlmsg_put(handle_.get(), 0, 0, type, 0, NLM_F_REQUEST | flags | ending) != nullptr);
}

void Message::append(Bytes data) {
  void* place = nlmsg_reserve(handle_.get(), data.size(), NLMSG_ALIGNTO);
  require_room(place != nullptr);
  std::ranges::copy(data, static_cast<std::uint8_t*>(place));
}

void Message::put_bytes(int type, Bytes data) {
  require_room(nla_put(handle_.get(), type, static_cast<int>(data.size()), data.data()) == 0);
}

void Message::put_text(int type, std::string_view text) {
  require_room(nla_put_string(handle_.get(), type, std::string{text}.c_str()) == 0);
}

void Message::nest(int type, const std::function<void()>& fill) {
  nlattr* start = nla_nest_start(handle_.get(), type);
  require_room(start != nullptr);
  fill();
  require_room(nla_nest_end(handle_.get(), start) == 0);
}

Bytes Message::bytes() const {
  const nlmsghdr* header = nlmsg_hdr(handle_.get());
  return bytes_at(header, header->nlmsg_len);
}

void Attributes::for_each(const std::function<void(int, Bytes)>& visit) const {
  int left = static_cast<int>(run_.size());
  for (const auto* at = reinterpret_cast<const nlattr*>(run_.data()); nla_ok(at, left) != 0;
       at = nla_next(at, &left)) {
    visit(nla_type(at), bytes_at(nla_data(at), nla_len(at)));
  }
}

Bytes Attributes::bytes(int type) const {
  const nlattr* found =
      nla_find(reinterpret_cast<const nlattr*>(run_.data()), static_cast<int>(run_.size()), type);
  return found == nullptr ? Bytes{} : bytes_at(nla_data(found), nla_len(found));
}

Bytes payload_of(const nlmsghdr& message) {
  return bytes_at(nlmsg_data(&message), nlmsg_datalen(&message));
}

}  // namespace kubenet::netlink
