#include "runtimes/machine.hpp"

#include <iostream>

namespace kubenet::lab {
namespace {

const Node& fit_for_runtimes(const Node& node) {
  require(words(file_text("/proc/self/uid_map")).back() == "4294967295", "root outside any user namespace");
  for (const char* program : {"runc", "busybox", "jq", "curl"}) require_program(program);
  return node;
}

void print_log_tails() {
  std::cerr << run(shell("tail --lines 25 *.log $(find /proc/$(pgrep --parent $(cat "
                         "supervisor.pid))/root/var/log -name '*.log')"))
                   .out;
}

}  // namespace

Machine::Machine(const Node& node) : node_(fit_for_runtimes(node)), boot_(script({"boot"})) {
  eventually([&] { return file_exists(scratch_folder / "booted") || !boot_.running(); }, 120s);
  if (!file_exists(scratch_folder / "booted"))
    throw std::runtime_error{"the machine did not boot: " + boot_.err()};
}

Machine::~Machine() {
  try {
    if (testing::Test::HasFailure()) print_log_tails();
    const Outcome ended = boot_.stop(SIGTERM, 150s);
    EXPECT_TRUE(ended.ok()) << ended;
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
}

Command Machine::script(Arguments arguments, const std::string& input) const {
  // If the test dies, SIGTERM lets the script remove its cgroups, which the lab's SIGKILL would not.
  arguments.insert(arguments.begin(),
                   {"setpriv", "--pdeathsig", "TERM", source_folder() / "tests/runtimes/machine"});
  return node_.here(
      {std::move(arguments), input, {{"PATH", bin_folder().string() + ":" + environment("PATH")}}});
}

void Machine::start(const Arguments& component) const {
  const std::string& name = component.front();
  const bool of_kubernetes = name != "containerd" && name != "podman";
  require_program(of_kubernetes ? environment("KUBERNETES", "$KUBERNETES") + "/bin/kubelet" : name);
  Arguments arguments = component;
  arguments.insert(arguments.begin(), "start");
  std::ignore = Process{script(arguments)}.wait(300s).output();
}

void Machine::start_cluster(const std::string& proxy_mode, const Arguments& images) const {
  Arguments containerd = images;
  containerd.insert(containerd.begin(), "containerd");
  for (const Arguments& component :
       {containerd, {"control-plane"}, {"kubelet"}, {"kube-proxy", proxy_mode}}) {
    start(component);
  }
}

Path Machine::only_pods_network() const {
  return trim(node_.sh("ls /proc/$(pgrep --parent $(cat supervisor.pid))/root/run/netns/cni-*"));
}

std::string Machine::sh(const std::string& commands, const std::string& input) const {
  return spawn(commands, input).wait(200s).output();
}

Process Machine::spawn(const std::string& commands, const std::string& input) const {
  return Process{script({"enter", "sh", "-ec", commands}, input)};
}

std::string agent_image() {
  const Path archive = scratch_folder / "agent.tar";
  std::ignore = run({{source_folder() / "scripts/image", "--bin", bin_folder(), archive}}).output();
  return archive;
}

bool fetches(const Host& client, const std::string& address, int port, const std::string& source,
             Duration patience) {
  const std::string host = family_of(address) == Family::ipv4 ? address : "[" + address + "]";
  Arguments curl{"curl",
                 "--silent",
                 "--connect-timeout",
                 std::to_string(std::chrono::duration<double>{patience}.count()),
                 "--max-time",
                 "60",
                 fmt::format("http://{}:{}/", host, port)};
  if (!source.empty()) curl.insert(curl.end(), {"--interface", source});
  return client.run({curl}).out == "hello\n";
}

std::vector<std::string> traces_of_pods(const Node& node) {
  std::vector<std::string> traces;
  for (const std::string& line : node.footprint()) {
    for (const char* sign : {"veth", "kifb", "lease:", "record:", "port 8080"}) {
      if (line.find(sign) != std::string::npos) traces.push_back(line);
    }
  }
  return traces;
}

}  // namespace kubenet::lab
