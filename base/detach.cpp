#include "kubenet/base/detach.hpp"

#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

namespace kubenet {
namespace {

void close_from_to(int first, int last) {
  if (first > last || syscall(SYS_close_range, first, last, 0) == 0) return;
  constexpr int more_than_a_call_opens = 1024;  // kernels before 5.9 have no close_range
  for (int fd = first; fd <= std::min(last, more_than_a_call_opens); ++fd) close(fd);
}

}  // namespace

Result<FileDescriptor> detach(int kept, const std::function<void()>& work) {
  Pipe lifeline = TRY(Pipe::open());
  const pid_t child = fork();
  if (child < 0) return fail_errno("fork");
  if (child > 0) return std::move(lifeline.reader);

  const auto [low, high] = std::minmax({kept, lifeline.writer.get()});
  close_from_to(0, low - 1);
  close_from_to(low + 1, high - 1);
  close_from_to(high + 1, INT_MAX);
  work();
  _exit(0);
}

}  // namespace kubenet
