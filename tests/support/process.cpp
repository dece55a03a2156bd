#include "support/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>

namespace kubenet::lab {
namespace {

// Files in memory stand in for pipes, so that no program waits for the test to read or write.
FileDescriptor memory_file(std::string_view content = "") {
  FileDescriptor file{checked(memfd_create("lab", MFD_CLOEXEC), "memfd_create")};
  must(write_all(file.get(), content));
  checked(lseek(file.get(), 0, SEEK_SET), "lseek");
  checked(fcntl(file.get(), F_SETFL, O_APPEND), "fcntl");
  return file;
}

std::string content_of(const FileDescriptor& file) {
  return file_text(fmt::format("/proc/self/fd/{}", file.get()));
}

// Built before the fork, since another thread may hold the allocator's lock at that moment.
class StringArray {
 public:
  explicit StringArray(Arguments strings) : strings_(std::move(strings)) {
    for (std::string& string : strings_) pointers_.push_back(string.data());
    pointers_.push_back(nullptr);
  }
  [[nodiscard]] char* const* get() const { return pointers_.data(); }

 private:
  Arguments strings_;
  std::vector<char*> pointers_;
};

Arguments variables_with(Environment variables) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  Arguments assignments;
  for (const auto& variable : variables) assignments.push_back(variable.first + "=" + variable.second);
  return assignments;
}

[[noreturn]] void become(const Command& command, const StringArray& arguments, const StringArray& variables) {
  setpgid(0, 0);
  try {
    if (command.prepare) command.prepare();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    checked(execvpe(*arguments.get(), arguments.get(), variables.get()), *arguments.get());
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
  _exit(127);
}

}  // namespace

Command shell(std::string script) {
  return {.arguments = {"sh", "-ec", std::move(script)}};
}

const std::string& Outcome::output() const {
  if (!ok()) throw std::runtime_error{fmt::format("a program ended with status {}\n{}{}", status, out, err)};
  return out;
}

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
  return stream << "status " << outcome.status << '\n' << outcome.out << outcome.err;
}

Process::Process(const Command& command)
    : name_(fmt::format("{}", fmt::join(command.arguments, " "))), out_(memory_file()), err_(memory_file()) {
  const FileDescriptor input = memory_file(command.input);
  const StringArray arguments{command.arguments};
  const StringArray variables{variables_with(command.environment)};
  pid_ = checked(fork(), "fork");
  if (pid_ == 0) {
    dup2(input.get(), STDIN_FILENO);
    dup2(out_.get(), STDOUT_FILENO);
    dup2(err_.get(), STDERR_FILENO);
    become(command, arguments, variables);
  }
  handle_ = FileDescriptor{checked(syscall(SYS_pidfd_open, pid_, 0), "pidfd_open")};
}

Process::Process(Process&& other) noexcept
    : name_(std::move(other.name_)),
      out_(std::move(other.out_)),
      err_(std::move(other.err_)),
      pid_(std::exchange(other.pid_, 0)),
      handle_(std::move(other.handle_)) {}

Process::~Process() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  killpg(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::string Process::out() const {
  return content_of(out_);
}

std::string Process::err() const {
  return content_of(err_);
}

void Process::signal(int number) const {
  if (pid_ != 0) kill(pid_, number);
}

Outcome Process::wait(Duration patience) {
  if (pid_ == 0) throw std::logic_error{name_ + " was waited for already"};
  if (!ends_within(patience)) throw std::runtime_error{fmt::format("{} hangs\n{}{}", name_, out(), err())};
  int status = 0;
  checked(waitpid(std::exchange(pid_, 0), &status, 0), "waitpid");
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), out(), err()};
}

Outcome Process::stop(int signal_number, Duration patience) {
  signal(signal_number);
  return wait(patience);
}

bool Process::ends_within(Duration patience) const {
  return ready(handle_.get(), POLLIN, patience);
}

Outcome run(const Command& command) {
  return Process{command}.wait();
}

bool ready(int fd, short events, Duration patience) {
  pollfd watched{.fd = fd, .events = events};
  return checked(TEMP_FAILURE_RETRY(poll(&watched, 1, static_cast<int>(patience.count()))), "poll") > 0;
}

}  // namespace kubenet::lab
