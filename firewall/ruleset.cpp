#include "kubenet/firewall/ruleset.hpp"

#include "kubenet/base/collections.hpp"

#include <cctype>

namespace kubenet::firewall {

Owner::Owner(std::string_view name) {
  word_.reserve(prefix.size() + name.size());
  word_.append(prefix).append(name);
}

std::optional<Owner> Owner::of(const Rule& rule) {
  const std::string_view comment = rule.comment();
  if (!comment.starts_with(prefix)) return std::nullopt;
  return Owner{comment.substr(0, comment.find(' ')).substr(prefix.size())};
}

std::string_view Owner::note_of(const Rule& rule) {
  const std::size_t space = rule.comment().find(' ');
  return space == std::string::npos ? "" : std::string_view{rule.comment()}.substr(space + 1);
}

std::string Owner::comment(std::string_view note) const {
  constexpr std::size_t longest = 127;  // what the nft command can restore
  constexpr std::string_view punctuation = " ./:_-@,=+";
  if (note.empty()) return word_;
  std::string text = word_ + ' ';
  for (const char c : note.substr(0, longest - std::min(longest, text.size()))) {
    const bool plain =
        std::isalnum(static_cast<unsigned char>(c)) != 0 || punctuation.find(c) != std::string_view::npos;
    text += plain ? c : '_';
  }
  return text;
}

void Chain::add(std::vector<Match> matches, Target target, std::string_view note) {
  rules_.emplace_back(std::move(matches), std::move(target), owner_.comment(note));
}

void Chain::add_marking(std::uint32_t bits) {
  rules_.emplace_back(std::vector<Match>{}, MarkPacket::set(bits));
  add({}, MarkConnection::set(bits));
}

void Ruleset::add(Chain chain) {
  if (!chain.rules_.empty()) append(chains[std::move(chain.id_)], std::move(chain.rules_));
}

}  // namespace kubenet::firewall
