#pragma once

#include "kubenet/base/result.hpp"

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <vector>

namespace kubenet {

using Path = std::filesystem::path;

class FileDescriptor {
 public:
  FileDescriptor() = default;
  explicit FileDescriptor(int fd) : fd_(fd) {}
  FileDescriptor(FileDescriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;
  ~FileDescriptor() { reset(); }

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  void reset();
  [[nodiscard]] int release() { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

struct Pipe {
  static Result<Pipe> open();

  FileDescriptor reader;
  FileDescriptor writer;
};

inline constexpr std::size_t mebibyte = 1 << 20;
inline constexpr std::size_t default_read_limit = 256 * mebibyte;

// Adds O_CLOEXEC. With O_CREAT it also creates missing folders.
Result<FileDescriptor> open_file(const Path& path, int flags, mode_t mode = 0600);

// Both fail with EFBIG as soon as more than `limit` bytes have come.
Result<std::string> read_all(int fd, std::size_t limit);
Result<std::string> read_file(const Path& path, std::size_t limit = default_read_limit);
Result<std::optional<std::string>> read_file_if_exists(const Path& path);

Status write_all(int fd, std::string_view content);

// Writes through the file itself, for /proc and for content that may tear. Opens O_WRONLY with `flags`.
Status write_in_place(const Path& path, std::string_view content, int flags);

enum class Durability {
  cached,  // survives a killed process
  synced,  // survives a power cut too
};

// Readers see the old content or the new, never a part. Writers of one path must take turns.
Status replace_file(const Path& path, std::string_view content, Durability durability, mode_t mode = 0600);

// The two halves of replace_file(), for several files that must all be written before any is seen.
Status stage_file(const Path& path, std::string_view content, Durability durability, mode_t mode);
Status commit_file(const Path& staged, const Path& path, Durability durability);

// Where replace_file() stages its content, and what it leaves if it is killed.
Path staging_path(const Path& path);

// An absent file counts as removed.
Status remove_file(const Path& path);
Status make_folders(const Path& path);

// True in doubt, as when its folder cannot be read.
bool file_exists(const Path& path);

// Changes whenever the file is written, replaced or given another mode. All zero while it is absent.
struct FileStamp {
  static FileStamp of(const Path& path);

  ino_t inode = 0;
  off_t size = 0;
  std::int64_t changed_ns = 0;

  bool operator==(const FileStamp&) const = default;
};

// The sorted names in a folder; none if it is absent.
Result<std::vector<std::string>> list_folder(const Path& path);

}  // namespace kubenet
