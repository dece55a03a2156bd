// The one codec of netlink attributes, behind libmnl's interface because libnftnl calls that. Debian has
// libmnl only as a shared library, which a node need not have and each call would pay to load.

#include <libmnl/libmnl.h>

#include <cerrno>
#include <cstdint>
#include <cstring>

namespace {

char* end_of(const nlmsghdr* message) {
  return const_cast<char*>(reinterpret_cast<const char*>(message)) + MNL_ALIGN(message->nlmsg_len);
}

void* grow(nlmsghdr* message, std::size_t size) {
  void* room = std::memset(end_of(message), 0, MNL_ALIGN(size));
  message->nlmsg_len += static_cast<std::uint32_t>(MNL_ALIGN(size));
  return room;
}

template <typename T>
T number_in(const nlattr* attribute) {
  T value;
  std::memcpy(&value, mnl_attr_get_payload(attribute), sizeof value);
  return value;
}

int parse_run(const char* start, const char* end, mnl_attr_cb_t callback, void* data) {
  int verdict = MNL_CB_OK;
  for (const auto* at = reinterpret_cast<const nlattr*>(start);
       verdict > MNL_CB_STOP && mnl_attr_ok(at, static_cast<int>(end - reinterpret_cast<const char*>(at)));
       at = mnl_attr_next(at)) {
    verdict = callback(at, data);
  }
  return verdict;
}

int refusal(int number) {
  errno = number;
  return -1;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

void* mnl_nlmsg_get_payload(const nlmsghdr* message) {
  return const_cast<nlmsghdr*>(message + 1);
}

void mnl_attr_put(nlmsghdr* message, std::uint16_t type, std::size_t size, const void* data) {
  auto* attribute = static_cast<nlattr*>(grow(message, MNL_ATTR_HDRLEN + size));
  *attribute = {static_cast<std::uint16_t>(MNL_ATTR_HDRLEN + size), type};
  if (size > 0) std::memcpy(mnl_attr_get_payload(attribute), data, size);
}

void mnl_attr_put_u8(nlmsghdr* message, std::uint16_t type, std::uint8_t value) {
  mnl_attr_put(message, type, sizeof value, &value);
}

void mnl_attr_put_u16(nlmsghdr* message, std::uint16_t type, std::uint16_t value) {
  mnl_attr_put(message, type, sizeof value, &value);
}

void mnl_attr_put_u32(nlmsghdr* message, std::uint16_t type, std::uint32_t value) {
  mnl_attr_put(message, type, sizeof value, &value);
}

void mnl_attr_put_u64(nlmsghdr* message, std::uint16_t type, std::uint64_t value) {
  mnl_attr_put(message, type, sizeof value, &value);
}

void mnl_attr_put_str(nlmsghdr* message, std::uint16_t type, const char* text) {
  mnl_attr_put(message, type, std::strlen(text), text);
}

void mnl_attr_put_strz(nlmsghdr* message, std::uint16_t type, const char* text) {
  mnl_attr_put(message, type, std::strlen(text) + 1, text);
}

nlattr* mnl_attr_nest_start(nlmsghdr* message, std::uint16_t type) {
  auto* nest = static_cast<nlattr*>(grow(message, MNL_ATTR_HDRLEN));
  nest->nla_type = type | NLA_F_NESTED;
  return nest;
}

void mnl_attr_nest_end(nlmsghdr* message, nlattr* nest) {
  nest->nla_len = static_cast<std::uint16_t>(end_of(message) - reinterpret_cast<char*>(nest));
}

std::uint16_t mnl_attr_get_type(const nlattr* attribute) {
  return static_cast<std::uint16_t>(attribute->nla_type & NLA_TYPE_MASK);
}

void* mnl_attr_get_payload(const nlattr* attribute) {
  return const_cast<nlattr*>(attribute + 1);
}

std::uint16_t mnl_attr_get_payload_len(const nlattr* attribute) {
  return static_cast<std::uint16_t>(attribute->nla_len - MNL_ATTR_HDRLEN);
}

const char* mnl_attr_get_str(const nlattr* attribute) {
  return static_cast<const char*>(mnl_attr_get_payload(attribute));
}

std::uint8_t mnl_attr_get_u8(const nlattr* attribute) {
  return number_in<std::uint8_t>(attribute);
}

std::uint16_t mnl_attr_get_u16(const nlattr* attribute) {
  return number_in<std::uint16_t>(attribute);
}

std::uint32_t mnl_attr_get_u32(const nlattr* attribute) {
  return number_in<std::uint32_t>(attribute);
}

std::uint64_t mnl_attr_get_u64(const nlattr* attribute) {
  return number_in<std::uint64_t>(attribute);
}

bool mnl_attr_ok(const nlattr* attribute, int left) {
  constexpr int header = sizeof(nlattr);
  return left >= header && attribute->nla_len >= header && attribute->nla_len <= left;
}

nlattr* mnl_attr_next(const nlattr* attribute) {
  return const_cast<nlattr*>(attribute + MNL_ALIGN(attribute->nla_len) / sizeof(nlattr));
}

int mnl_attr_type_valid(const nlattr* attribute, std::uint16_t greatest) {
  return mnl_attr_get_type(attribute) <= greatest ? 1 : refusal(EOPNOTSUPP);
}

// Only the kernel's messages are parsed, so it is enough that a number is as wide as its reader expects.
int mnl_attr_validate(const nlattr* attribute, mnl_attr_data_type type) {
  const bool is_number = type >= MNL_TYPE_U8 && type <= MNL_TYPE_U64;
  return !is_number || mnl_attr_get_payload_len(attribute) == 1U << (type - MNL_TYPE_U8) ? 0
                                                                                         : refusal(ERANGE);
}

int mnl_attr_parse(const nlmsghdr* message, unsigned offset, mnl_attr_cb_t callback, void* data) {
  const char* payload = static_cast<const char*>(mnl_nlmsg_get_payload(message));
  return parse_run(payload + MNL_ALIGN(offset), end_of(message), callback, data);
}

int mnl_attr_parse_nested(const nlattr* nest, mnl_attr_cb_t callback, void* data) {
  const char* payload = mnl_attr_get_str(nest);
  return parse_run(payload, payload + mnl_attr_get_payload_len(nest), callback, data);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
