#include "support/harness.hpp"

#include "kubenet/base/text.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <future>
#include <system_error>
#include <thread>

namespace kubenet::lab {

int checked(long returned, std::string_view what) {
  if (returned < 0) throw std::system_error{errno, std::generic_category(), std::string{what}};
  return static_cast<int>(returned);
}

void skip(std::string_view reason) {
  [&] { GTEST_SKIP() << reason; }();
  // GoogleTest takes this exception for an outcome that is reported already.
  throw testing::AssertionException{{testing::TestPartResult::kSkip, __FILE__, __LINE__, ""}};
}

void require(bool met, std::string_view what) {
  if (met) return;
  const std::string reason = fmt::format("this test needs {}", what);
  if (environment("CI") == "true") throw std::runtime_error{reason};
  skip(reason);
}

Path require_program(std::string_view name) {
  const std::string folders = environment("PATH") + ":/usr/sbin:/sbin";
  Path found;
  for (const std::string_view folder : split(folders, ':')) {
    const Path candidate = Path{folder} / name;
    if (found.empty() && access(candidate.c_str(), X_OK) == 0) found = candidate;
  }
  require(!found.empty(), fmt::format("the program {}", name));
  return found;
}

bool eventually(const std::function<bool()>& condition, Duration patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (Duration pause = 1ms;; pause = std::min(2 * pause, Duration{100})) {
    // The last look starts after the deadline, however long this process was kept from running.
    const bool is_last = std::chrono::steady_clock::now() > deadline;
    if (condition()) return true;
    if (is_last) return false;
    std::this_thread::sleep_for(pause);
  }
}

void in_parallel(int count, const std::function<void(int)>& work) {
  std::vector<std::future<void>> workers;
  workers.reserve(count);
  for (int index = 0; index < count; ++index) workers.push_back(std::async(std::launch::async, work, index));
  for (auto& worker : workers) worker.get();
}

std::string environment(const char* variable, std::string_view otherwise) {
  const char* value = std::getenv(variable);
  return std::string{value != nullptr ? value : otherwise};
}

void put_file(const Path& path, std::string_view content, mode_t mode) {
  must(write_all(must(open_file(path, O_WRONLY | O_CREAT | O_TRUNC, mode)).get(), content));
}

std::string file_text(const Path& path) {
  return must(read_file(path));
}

std::vector<std::string> lines_of(std::string_view text) {
  std::vector<std::string> lines;
  for (const std::string_view line : split(text, '\n')) {
    if (!line.empty()) lines.emplace_back(line);
  }
  return lines;
}

Path source_folder() {
  return KUBENET_SOURCE_DIR;
}

Path bin_folder() {
  return environment("KUBENET_BIN_DIR", KUBENET_BIN_DIR);
}

Path reference_folder() {
  return environment("REFERENCE_PLUGINS", "/usr/lib/cni");
}

}  // namespace kubenet::lab
