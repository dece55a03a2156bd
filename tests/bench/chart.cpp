#include "bench.hpp"

namespace kubenet::lab::bench {

// Each row has its own scale, on which the reference plugins fill the width.
std::string chart_of(const std::vector<Bar>& bars) {
  constexpr int left = 190;
  constexpr double width = 400;
  constexpr int row_height = 40;
  constexpr std::string_view our_colour = "#0969da";
  constexpr std::string_view their_colour = "#8c959f";
  std::string shapes = fmt::format(
      R"(<text x="{}" y="20">Time for one call: <tspan fill="{}" font-weight="bold">kubenet</tspan> and )"
      R"(<tspan fill="{}" font-weight="bold">the reference plugins</tspan></text>)"
      "\n",
      left, our_colour, their_colour);
  int y = 36;
  const auto draw = [&](int top, double length, std::string_view colour, const std::string& label) {
    shapes += fmt::format(
        R"(<rect x="{}" y="{}" width="{:.1f}" height="14" fill="{}"/><text x="{:.1f}" y="{}">{}</text>)"
        "\n",
        left, top, length, colour, left + length + 6, top + 12, label);
  };
  for (const Bar& bar : bars) {
    shapes += fmt::format(R"(<text x="{}" y="{}" text-anchor="end">{}</text>)"
                          "\n",
                          left - 8, y + 19, bar.label);
    draw(y, width * bar.ours / bar.theirs, our_colour,
         fmt::format("{:.1f} ms, {:.0f} times as fast", bar.ours, bar.theirs / bar.ours));
    draw(y + 15, width, their_colour, fmt::format("{:.0f} ms", bar.theirs));
    y += row_height;
  }
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{}" font-family="sans-serif" font-size="13">)"
      "\n"
      R"(<rect width="100%" height="100%" fill="white"/>)"
      "\n{}</svg>\n",
      y, shapes);
}

}  // namespace kubenet::lab::bench
