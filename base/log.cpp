#include "kubenet/base/log.hpp"

#include <fcntl.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <unistd.h>

#include <mutex>

namespace kubenet::log {
namespace {

// One write per line, so that the lines of parallel calls never mix; a full disk costs only the line.
class LineSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  explicit LineSink(Path file) : file_(std::move(file)) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t buffer;
    formatter_->format(message, buffer);
    const std::string_view line{buffer.data(), buffer.size()};
    (void)write_all(STDERR_FILENO, line);
    if (file_.empty()) return;
    if (const Status written = write_in_place(file_, line, O_CREAT | O_APPEND | O_NONBLOCK); !written) {
      (void)write_all(STDERR_FILENO, fmt::format("logFile: {}\n", written.error().message));
      file_.clear();
    }
  }
  void flush_() override {}

  Path file_;
};

struct Destination {
  Level threshold = Level::warn;
  Path file;
  std::mutex mutex;
  std::unique_ptr<spdlog::logger> logger;  // made at the first line, which most calls never write
};

Destination& destination() {
  static Destination instance;
  return instance;
}

}  // namespace

void configure(Level threshold, const Path& file) {
  destination().threshold = threshold;
  destination().file = file;
  destination().logger.reset();
}

bool enabled(Level level) {
  return level >= destination().threshold;
}

void write(Level level, std::string_view message) {
  Destination& to = destination();
  const std::scoped_lock guard{to.mutex};
  if (!to.logger) {
    to.logger = std::make_unique<spdlog::logger>("kubenet", std::make_shared<LineSink>(to.file));
    to.logger->set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %n[%P] %l: %v", spdlog::pattern_time_type::utc);
    to.logger->set_level(spdlog::level::debug);
  }
  constexpr std::array levels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                              spdlog::level::err, spdlog::level::off};
  const std::string line = printable(message);
  to.logger->log(levels.at(static_cast<std::size_t>(level)), spdlog::string_view_t{line});
}

}  // namespace kubenet::log
