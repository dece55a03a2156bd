#include "bench.hpp"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

namespace kubenet::lab::bench {
namespace {

std::vector<char*> pointers_to(const Arguments& strings) {
  std::vector<char*> pointers;
  for (const std::string& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

Arguments reference_chain(const Json& request) {
  return request.contains("runtimeConfig") ? Arguments{"bridge", "portmap"} : Arguments{"bridge"};
}

}  // namespace

double median(Samples samples) {
  std::ranges::sort(samples);
  return samples.at(samples.size() / 2);
}

double milliseconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

double connection_cost(const Host& client, const Host& server, const std::string& address) {
  const Socket listener{server, Protocol::tcp, "0.0.0.0", 80};
  listener.listen();
  Samples each;
  for (int i = 0; i < 1000; ++i) {
    const Socket socket{client, Protocol::tcp, "0.0.0.0"};
    const linger reset{1, 0};
    checked(setsockopt(socket.fd(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset), "setsockopt");
    each.push_back(1000 * milliseconds_of([&] {
                     if (!socket.connect(address, 80) || !listener.accept())
                       throw std::runtime_error{"a connection to " + address + " was refused"};
                   }));
  }
  return median(each);
}

void print_comparisons(std::string_view title, const Comparisons& found) {
  fmt::print("\n| {} | few | many | ratio |\n|---|--:|--:|--:|\n", title);
  for (const auto& [label, both] : found) {
    fmt::print("| {} | {:.1f} | {:.1f} | {:.2f}x |\n", label, median(both.first), median(both.second),
               median(both.second) / median(both.first));
  }
}

Rig::Rig(Backend backend)
    : node(outside, backend),
      disk_(std::filesystem::temp_directory_path() / fmt::format("kubenet-bench-{}", getpid())) {
  node.move_in();
  node.sh(fmt::format("mkdir '{0}' && mount --bind '{0}' /var/lib/cni", disk_.native()));
  std::this_thread::sleep_for(1s);  // the kernel is still removing the last rig
}

Rig::~Rig() {
  std::error_code ignored;
  std::filesystem::remove_all(disk_, ignored);
}

Json Rig::config(std::optional<int> host_port) const {
  const Json plain{{"cniVersion", "1.0.0"},
                   {"name", "bench"},
                   {"type", "kubenet"},
                   {"bridge", "cbr0"},
                   {"isDefaultGateway", true},
                   {"ipMasq", true},
                   {"hairpinMode", true},
                   {"iptablesBackend", backends.name(node.backend())},
                   {"ipam", host_local({"10.244.0.0/21"})}};
  return host_port ? patched(plain, host_ports({mapping(*host_port)})) : plain;
}

std::string Rig::spawn(const Arguments& arguments, const std::string& input,
                       const Arguments& variables) const {
  Pipe in = must(Pipe::open());
  Pipe out = must(Pipe::open());
  Arguments all_variables = variables;
  all_variables.push_back("PATH=" + environment("PATH"));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, in.reader.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, out.writer.get(), STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawn(&child, arguments[0].c_str(), &actions, nullptr,
                                pointers_to(arguments).data(), pointers_to(all_variables).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::runtime_error{system_failure(error, arguments[0]).value().message};
  out.writer.reset();
  must(write_all(in.writer.get(), input));
  in.writer.reset();
  std::string output = must(read_all(out.reader.get(), default_read_limit));
  int status = 0;
  checked(waitpid(child, &status, 0), "waitpid");
  if (status != 0) throw std::runtime_error{fmt::format("{} failed: {}", arguments[0], output)};
  return output;
}

std::string Rig::cni(const Path& plugin, std::string_view verb, const Pod& pod,
                     const std::string& request) const {
  return spawn({plugin}, request,
               {fmt::format("CNI_COMMAND={}", verb), "CNI_CONTAINERID=" + pod.id, "CNI_IFNAME=eth0",
                "CNI_NETNS=" + pod.path().native(), "CNI_PATH=" + reference_folder().native()});
}

void Rig::add(Pod& pod, const Json& request) const {
  pod.result = Json::parse(cni(bin_folder() / "kubenet", "ADD", pod, request.dump()));
}

void Rig::add_with_reference(Pod& pod, const Json& request) const {
  for (const std::string& plugin : reference_chain(request)) {
    const Json step = patched(request, {{"type", plugin}, {"prevResult", pod.result}});
    pod.result = Json::parse(cni(reference_folder() / plugin, "ADD", pod, step.dump()));
  }
}

void Rig::del_with_reference(const Pod& pod, const Json& request) const {
  Arguments chain = reference_chain(request);
  std::ranges::reverse(chain);
  for (const std::string& plugin : chain) {
    cni(reference_folder() / plugin, "DEL", pod,
        patched(request, {{"type", plugin}, {"prevResult", pod.result}}).dump());
  }
}

}  // namespace kubenet::lab::bench
