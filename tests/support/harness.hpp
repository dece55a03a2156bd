#pragma once

// What every test may use, with or without privileges. The helpers under tests/support throw when the lab
// itself fails, which GoogleTest reports as a failure of the running test.

#include "kubenet/base/file.hpp"

#include <chrono>
#include <functional>
#include <stdexcept>

namespace kubenet::lab {

using namespace std::chrono_literals;
using Duration = std::chrono::milliseconds;

// For whatever must happen. Only a failing test waits this long, so it allows for a very crowded machine.
inline constexpr Duration long_patience = 90s;

#ifdef KUBENET_SANITIZED
inline constexpr bool sanitized = true;
#else
inline constexpr bool sanitized = false;
#endif

template <typename T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error{result.error().message};
  return detail::take(result);
}

// The value that a system call returned, unless it failed.
int checked(long returned, std::string_view what);

// Ends the test as skipped, for what no package or privilege can supply, such as a kernel feature.
[[noreturn]] void skip(std::string_view reason);

// Unless `met`, ends the test: as skipped, or as failed when CI=true.
void require(bool met, std::string_view what);

// The program's path; a bare name is looked up in PATH and the sbin folders.
Path require_program(std::string_view name);

// Whether the condition came true in time.
bool eventually(const std::function<bool()>& condition, Duration patience = long_patience);

// Runs work(0) to work(count - 1) in a thread each, and rethrows the first exception.
void in_parallel(int count, const std::function<void(int)>& work);

std::string environment(const char* variable, std::string_view otherwise = "");

// Unlike write_in_place(), creates the file and its folders.
void put_file(const Path& path, std::string_view content, mode_t mode = 0644);
std::string file_text(const Path& path);

// The lines that are not empty.
std::vector<std::string> lines_of(std::string_view text);

Path source_folder();

// Where the programs under test are: $KUBENET_BIN_DIR, else this build's.
Path bin_folder();

// Where the reference plugins are: $REFERENCE_PLUGINS, else Debian's.
Path reference_folder();

}  // namespace kubenet::lab
