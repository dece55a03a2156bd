#include "kubenet/base/names.hpp"

#include "kubenet/base/text.hpp"

#include <net/if.h>

#include <cctype>
#include <climits>

namespace kubenet {
namespace {

// The CNI specification's rule for network names and container ids.
Status check_identifier(std::string_view text, std::size_t longest) {
  const auto alphanumeric = [](char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; };
  const auto allowed = [&](char c) { return alphanumeric(c) || c == '_' || c == '.' || c == '-'; };
  if (!text.empty() && text.size() <= longest && alphanumeric(text[0]) &&
      std::ranges::all_of(text, allowed)) {
    return {};
  }
  return fail(Errc::config,
              "{} must be 1 to {} letters, digits, '_', '.' or '-', and start with a letter or digit",
              cite(text), longest);
}

}  // namespace

Status LinkKind::check(std::string_view text) {
  // The kernel expands '%' as a template, and refuses the names of its own sysctl folders.
  const bool reserved = text == "." || text == ".." || text == "all" || text == "default";
  const bool plain = printable(text) == text && text.find_first_of("/:% ") == std::string_view::npos;
  if (!text.empty() && text.size() < IFNAMSIZ && plain && !reserved) return {};
  return fail(Errc::config, "{} is not a link name: use 1 to 15 characters without '/', ':', '%' or spaces",
              cite(text));
}

Status NetworkKind::check(std::string_view text) {
  return check_identifier(text, NAME_MAX);  // it names the folder of the leases
}

Status ContainerKind::check(std::string_view text) {
  return check_identifier(text, 1024);
}

}  // namespace kubenet
