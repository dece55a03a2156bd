#pragma once

#include "kubenet/base/file.hpp"
#include "kubenet/base/text.hpp"

namespace kubenet::log {

enum class Level { debug, info, warn, error, off };
inline constexpr auto level_names = spellings<Level>({{Level::debug, "debug"},
                                                      {Level::info, "info"},
                                                      {Level::warn, "warn"},
                                                      {Level::warn, "warning"},
                                                      {Level::error, "error"},
                                                      {Level::off, "off"}});

// Lines go to standard error, and to `file` unless it is empty. Call it before starting threads.
void configure(Level threshold, const Path& file = {});

bool enabled(Level level);
void write(Level level, std::string_view message);

template <typename... Args>
void at(Level level, fmt::format_string<Args...> format, Args&&... args) {
  if (enabled(level)) write(level, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
  at(Level::debug, format, std::forward<Args>(args)...);
}

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  at(Level::info, format, std::forward<Args>(args)...);
}

template <typename... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  at(Level::warn, format, std::forward<Args>(args)...);
}

template <typename... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
  at(Level::error, format, std::forward<Args>(args)...);
}

}  // namespace kubenet::log
