#include "kubenet/base/lock.hpp"

#include "kubenet/base/text.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <csignal>
#include <ctime>

namespace kubenet {
namespace {

// Interrupts this thread's blocking calls a few times a second. Polling a lock instead would either
// burn processor time or leave the lock idle between two holders.
class Interrupter {
 public:
  Interrupter() {
    struct sigaction action {};
    action.sa_handler = [](int) {};
    sigaction(SIGRTMIN, &action, nullptr);
    sigset_t ours;
    sigemptyset(&ours);
    sigaddset(&ours, SIGRTMIN);
    pthread_sigmask(SIG_UNBLOCK, &ours, nullptr);

    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = SIGRTMIN;
    event._sigev_un._tid = gettid();
    constexpr timespec period{0, 250'000'000};
    const itimerspec schedule{period, period};
    created_ = timer_create(CLOCK_MONOTONIC, &event, &timer_) == 0;
    if (created_) timer_settime(timer_, 0, &schedule, nullptr);
  }
  Interrupter(const Interrupter&) = delete;
  Interrupter& operator=(const Interrupter&) = delete;
  ~Interrupter() {
    if (created_) timer_delete(timer_);
  }

  [[nodiscard]] bool armed() const { return created_; }

 private:
  timer_t timer_{};
  bool created_ = false;
};

// `attempt(block)` is a locking system call.
Status await_lock(const Path& path, const auto& attempt) {
  if (attempt(false) == 0) return {};
  const auto deadline = std::chrono::steady_clock::now() + lock_patience;
  const Interrupter interrupter;
  if (!interrupter.armed()) return fail_errno("start the timer for {}", printable(path.native()));
  while (attempt(true) != 0) {
    if (errno != EINTR) return fail_errno("lock {}", printable(path.native()));
    if (std::chrono::steady_clock::now() >= deadline) {
      return fail(Errc::try_again, "another process has held the lock {} for {} seconds; try again",
                  printable(path.native()), lock_patience.count());
    }
  }
  return {};
}

struct flock slot_request(off_t slot) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
}

int lock_slot(const FileDescriptor& file, off_t slot, bool block) {
  struct flock request = slot_request(slot);
  return fcntl(file.get(), block ? F_OFD_SETLKW : F_OFD_SETLK, &request);
}

}  // namespace

Result<Lock> Lock::on_file(const Path& path) {
  return on_whole(path, O_RDONLY | O_CREAT);
}

Result<Lock> Lock::on_folder(const Path& path) {
  return on_whole(path, O_RDONLY | O_DIRECTORY);
}

Result<Lock> Lock::on_whole(const Path& path, int open_flags) {
  FileDescriptor file = TRY(open_file(path, open_flags));
  TRY(await_lock(path, [&](bool block) { return flock(file.get(), LOCK_EX | (block ? 0 : LOCK_NB)); }));
  return Lock{std::move(file)};
}

Result<Lock> Lock::on_slot(const Path& path, off_t slot) {
  FileDescriptor file = TRY(open_file(path, O_RDWR | O_CREAT));
  TRY(await_lock(path, [&](bool block) { return lock_slot(file, slot, block); }));
  return Lock{std::move(file)};
}

Result<std::optional<Lock>> Lock::try_slot(const Path& path, off_t slot) {
  FileDescriptor file = TRY(open_file(path, O_RDWR | O_CREAT));
  if (lock_slot(file, slot, false) == 0) return Lock{std::move(file)};
  if (errno == EAGAIN || errno == EACCES) return std::nullopt;
  return fail_errno("lock {}", printable(path.native()));
}

Result<bool> Lock::slot_is_held(const Path& path, off_t slot) {
  auto opened = open_file(path, O_RDONLY);
  if (failed_with(opened, ENOENT)) return false;
  const FileDescriptor file = TRY(std::move(opened));
  struct flock request = slot_request(slot);
  if (fcntl(file.get(), F_OFD_GETLK, &request) != 0) return fail_errno("test {}", printable(path.native()));
  return request.l_type != F_UNLCK;
}

}  // namespace kubenet
