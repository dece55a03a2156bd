#include "message.hpp"

#include <libmnl/libmnl.h>

namespace kubenet::netlink {

Message::Message(int type, int flags, std::size_t capacity) {
  // A dump ends with NLMSG_DONE; everything else is made to end with an acknowledgement.
  const int ending = (flags & NLM_F_DUMP) == NLM_F_DUMP ? 0 : NLM_F_ACK;
  bytes_.reserve(capacity);
  append(bytes_of(nlmsghdr{.nlmsg_type = static_cast<std::uint16_t>(type),
                           .nlmsg_flags = static_cast<std::uint16_t>(NLM_F_REQUEST | flags | ending)}));
}

nlmsghdr* Message::grow(std::size_t size) {
  bytes_.resize(bytes_.size() + NLMSG_ALIGN(size));
  return reinterpret_cast<nlmsghdr*>(bytes_.data());
}

void Message::append(Bytes data) {
  const std::size_t start = bytes_.size();
  nlmsghdr* header = grow(data.size());
  std::ranges::copy(data, bytes_.data() + start);
  header->nlmsg_len = static_cast<std::uint32_t>(bytes_.size());
}

void Message::put_bytes(int type, Bytes data) {
  mnl_attr_put(grow(NLA_HDRLEN + data.size()), static_cast<std::uint16_t>(type), data.size(), data.data());
}

void Message::put_text(int type, std::string_view text) {
  put_bytes(type, bytes_at(std::string{text}.c_str(), text.size() + 1));
}

void Message::nest(int type, const std::function<void()>& fill) {
  const std::size_t start = bytes_.size();
  mnl_attr_nest_start(grow(NLA_HDRLEN), static_cast<std::uint16_t>(type));
  fill();
  mnl_attr_nest_end(grow(0), reinterpret_cast<nlattr*>(&bytes_[start]));
}

void Attributes::for_each(const std::function<void(int, Bytes)>& visit) const {
  const std::uint8_t* end = run_.data() + run_.size();
  for (const auto* at = reinterpret_cast<const nlattr*>(run_.data());
       mnl_attr_ok(at, static_cast<int>(end - reinterpret_cast<const std::uint8_t*>(at)));
       at = mnl_attr_next(at)) {
    visit(mnl_attr_get_type(at), bytes_at(mnl_attr_get_payload(at), mnl_attr_get_payload_len(at)));
  }
}

Bytes Attributes::bytes(int type) const {
  Bytes found;
  for_each([&found, type](int its_type, Bytes payload) {
    if (its_type == type && found.empty()) found = payload;
  });
  return found;
}

Bytes payload_of(const nlmsghdr& message) {
  return bytes_at(&message, message.nlmsg_len).subspan(NLMSG_HDRLEN);
}

}  // namespace kubenet::netlink
