#include "e2e/stepper.hpp"

#include "e2e/common.hpp"
#include "kubenet/base/collections.hpp"

#include <fcntl.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/rtnetlink.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <bit>

namespace kubenet::lab {
namespace {

constexpr int system_call_stop = SIGTRAP | 0x80;

// clang-format off
constexpr std::array private_calls{
    SYS_bind, SYS_brk, SYS_clock_gettime, SYS_clock_nanosleep, SYS_close, SYS_fstatfs, SYS_futex, SYS_getdents64,
    SYS_getpid, SYS_getrandom, SYS_getsockname, SYS_getsockopt, SYS_gettid, SYS_lseek, SYS_madvise, SYS_mmap,
    SYS_mprotect, SYS_munmap, SYS_newfstatat, SYS_pipe2, SYS_pread64, SYS_prlimit64, SYS_read, SYS_readlinkat,
    SYS_recvfrom, SYS_recvmsg, SYS_rseq, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_set_robust_list,
    SYS_set_tid_address, SYS_setns, SYS_sigaltstack, SYS_socket, SYS_umask, SYS_ioctl, SYS_sysinfo};
// clang-format on

template <typename T>
T peek(pid_t process, std::uint64_t address) {
  T value{};
  const FileDescriptor memory = must(open_file(fmt::format("/proc/{}/mem", process), O_RDONLY));
  checked(pread(memory.get(), &value, sizeof value, static_cast<off_t>(address)),
          "read the program's memory");
  return value;
}

// Routing messages come in fours: new, delete, get, set. Changes to nftables come in batches, whose first
// message is of another subsystem.
bool is_netlink_query(pid_t process, std::uint64_t message) {
  const auto part =
      peek<iovec>(process, reinterpret_cast<std::uint64_t>(peek<msghdr>(process, message).msg_iov));
  const unsigned type = peek<nlmsghdr>(process, reinterpret_cast<std::uint64_t>(part.iov_base)).nlmsg_type;
  return type <= RTM_MAX ? type % 4 == RTM_GETLINK % 4 : NFNL_SUBSYS_ID(type) == NFNL_SUBSYS_NFTABLES;
}

// What the system call that is about to start hands to the kernel, if it may hold rules.
iovec payload_of_call(pid_t process) {
  __ptrace_syscall_info call{};
  checked(ptrace(PTRACE_GET_SYSCALL_INFO, process, sizeof call, &call), "ptrace");
  const auto& arguments = call.entry.args;
  if (call.entry.nr == SYS_setsockopt) return {std::bit_cast<void*>(arguments[3]), arguments[4]};
  if (call.entry.nr != SYS_sendmsg) return {};
  return peek<iovec>(process, reinterpret_cast<std::uint64_t>(peek<msghdr>(process, arguments[1]).msg_iov));
}

void garble(pid_t process, const iovec& payload, const Arguments& names) {
  const FileDescriptor memory = must(open_file(fmt::format("/proc/{}/mem", process), O_RDWR));
  const auto start = reinterpret_cast<off_t>(payload.iov_base);
  std::string bytes(payload.iov_len, '\0');
  checked(pread(memory.get(), bytes.data(), bytes.size(), start), "read the program's memory");
  for (const std::string& name : names) {
    for (auto at = bytes.find(name + '\0'); at != std::string::npos; at = bytes.find(name + '\0', at + 1)) {
      const bool is_whole_name = at > 0 && bytes[at - 1] == '\0';
      if (is_whole_name)
        checked(pwrite(memory.get(), "z", 1, start + static_cast<off_t>(at)), "change the program's memory");
    }
  }
}

Command traced(Command command) {
  command.environment.insert(while_traced.begin(), while_traced.end());
  command.prepare = [first = std::move(command.prepare)] {
    if (first) first();
    checked(ptrace(PTRACE_TRACEME, 0, nullptr, nullptr), "ptrace");
  };
  return command;
}

}  // namespace

Stepper::Stepper(Command command) : process_(traced(std::move(command))) {
  if (!await_stop()) throw std::runtime_error{process_.wait().err};
  checked(ptrace(PTRACE_SETOPTIONS, process_.pid(), nullptr, PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL),
          "ptrace");
}

bool Stepper::run_to(int step) {
  long pending_signal = 0;
  while (steps_ < step) {
    checked(ptrace(PTRACE_SYSCALL, process_.pid(), nullptr, pending_signal), "ptrace");
    const auto stop = await_stop();
    if (!stop) return false;
    pending_signal = *stop == system_call_stop ? 0 : *stop;
    if (pending_signal == 0 && entering_step()) ++steps_;
  }
  return true;
}

Outcome Stepper::finish() {
  if (process_.running()) checked(ptrace(PTRACE_DETACH, process_.pid(), nullptr, nullptr), "ptrace");
  return process_.wait();
}

Outcome Stepper::finish_without(const Arguments& extensions) {
  while (run_to(steps_ + 1)) garble(process_.pid(), payload_of_call(process_.pid()), extensions);
  return process_.wait();
}

std::optional<int> Stepper::await_stop() const {
  siginfo_t event{};
  // An ended process is left for Process to reap.
  checked(waitid(P_PID, process_.pid(), &event, WEXITED | WSTOPPED | WNOWAIT), "waitid");
  return event.si_code == CLD_TRAPPED ? std::optional{event.si_status} : std::nullopt;
}

bool Stepper::entering_step() const {
  __ptrace_syscall_info call{};
  checked(ptrace(PTRACE_GET_SYSCALL_INFO, process_.pid(), sizeof call, &call), "ptrace");
  if (call.op != PTRACE_SYSCALL_INFO_ENTRY) return false;
  const auto number = static_cast<int>(call.entry.nr);
  if (number == SYS_openat) return (call.entry.args[2] & (O_CREAT | O_TRUNC)) != 0;
  if (number == SYS_setsockopt) return call.entry.args[1] != SOL_SOCKET && call.entry.args[1] != SOL_NETLINK;
  if (number == SYS_sendmsg) return !is_netlink_query(process_.pid(), call.entry.args[1]);
  return !contains(private_calls, number);
}

bool kill_at(int step, Command command) {
  Stepper stepper{std::move(command)};
  if (!stepper.run_to(step)) return false;
  stepper.kill();
  return true;
}

}  // namespace kubenet::lab
