#include "legacy/library.hpp"

#include "kubenet/base/file.hpp"

#include <dlfcn.h>
#include <sys/mman.h>

// Debian has libiptc only as shared libraries. Carried inside the plugin, they keep it one file that runs
// on any node, and cost nothing until the legacy back end is used.
#define KUBENET_EMBED(name, path)                                                            \
  asm(".pushsection .rodata." #name ",\"a\"\n" #name "_start:\n.incbin \"" path "\"\n" #name \
      "_end:\n"                                                                              \
      ".popsection");                                                                        \
  extern "C" __attribute__((visibility("hidden"))) const char name##_start[], name##_end[]

KUBENET_EMBED(kubenet_ip4tc, IP4TC_LIBRARY);  // NOLINT(*-c-arrays)
KUBENET_EMBED(kubenet_ip6tc, IP6TC_LIBRARY);  // NOLINT(*-c-arrays)

namespace kubenet::firewall::legacy {
namespace {

// Never closed: the loader knows the library by this descriptor's path, which another must not reuse.
Result<void*> open_carried(const char* name, std::string_view image) {
  const int fd = memfd_create(name, MFD_CLOEXEC);
  if (fd < 0) return fail_errno("unpack {}", name);
  TRY(in_context(write_all(fd, image), "cannot unpack {}", name));
  void* library = dlopen(fmt::format("/proc/self/fd/{}", fd).c_str(), RTLD_NOW);
  if (library == nullptr)
    return fail(Errc::io, "cannot load {}: {}; install iptables on the node", name, dlerror());
  return library;
}

Result<Library> open_library(const char* name, std::string_view prefix, std::string_view image) {
  void* handle = dlopen(name, RTLD_NOW);
  if (handle == nullptr) handle = TRY(open_carried(name, image));

  Library library{};
  bool complete = true;
  const auto bind = [&]<typename Function>(Function& function, std::string_view symbol) {
    function = reinterpret_cast<Function>(dlsym(handle, fmt::format("{}_{}", prefix, symbol).c_str()));
    complete &= function != nullptr;
  };
  bind(library.init, "init");
  bind(library.free, "free");
  bind(library.commit, "commit");
  bind(library.strerror, "strerror");
  bind(library.first_chain, "first_chain");
  bind(library.next_chain, "next_chain");
  bind(library.is_chain, "is_chain");
  bind(library.get_references, "get_references");
  bind(library.get_policy, "get_policy");
  bind(library.create_chain, "create_chain");
  bind(library.delete_chain, "delete_chain");
  bind(library.first_rule, "first_rule");
  bind(library.next_rule, "next_rule");
  bind(library.get_target, "get_target");
  bind(library.append_entry, "append_entry");
  bind(library.insert_entry, "insert_entry");
  bind(library.delete_num_entry, "delete_num_entry");
  if (!complete) return fail(Errc::io, "{} lacks functions that kubenet needs", name);
  return library;
}

Result<const Library*> borrowed(const Result<Library>& library) {
  if (!library) return Failure{library.error()};
  return &*library;
}

}  // namespace

Result<const Library*> Library::load(Family family) {
  if (family == Family::ipv4) {
    static const auto ipv4 = open_library("libip4tc.so.2", "iptc", {kubenet_ip4tc_start, kubenet_ip4tc_end});
    return borrowed(ipv4);
  }
  static const auto ipv6 = open_library("libip6tc.so.2", "ip6tc", {kubenet_ip6tc_start, kubenet_ip6tc_end});
  return borrowed(ipv6);
}

}  // namespace kubenet::firewall::legacy
