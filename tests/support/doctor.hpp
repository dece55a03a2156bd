#pragma once

#include "support/lab.hpp"

namespace kubenet::lab {

// One run of `kubenetctl doctor`, which is held to its exit status, its remedies and its manual.
class Examination {
 public:
  explicit Examination(const Node& node, Arguments flags = {}) : node_(node) {
    flags.insert(flags.begin(), {"doctor", "-o", "json"});
    const Outcome said = node.ctl(std::move(flags));
    findings_ = Json::parse(said.out).at("findings");
    const std::string manual = file_text(source_folder() / "docs/troubleshooting.md");
    for (const Json& finding : findings_) {
      const std::string check = finding["check"];
      checks.push_back(finding["severity"].get<std::string>() + " " + check);
      EXPECT_TRUE(finding["severity"] == "note" || !finding["remedy"].get<std::string>().empty()) << finding;
      EXPECT_THAT(manual, testing::HasSubstr("`" + check + "`"));
    }
    EXPECT_EQ(said.status, has_fault() ? 1 : 0) << said;
  }

  [[nodiscard]] bool has_fault() const { return !checks.empty() && checks[0].starts_with("fault"); }
  [[nodiscard]] std::string text() const { return findings_.dump(1); }

  // Runs the commands of each remedy, and those of kubenetctl that its text quotes, as they are printed.
  void follow_remedies(const std::string& shell_functions = "") const {
    std::string script = fmt::format("PATH={}:$PATH\n{}\n", bin_folder().native(), shell_functions);
    for (const Json& finding : findings_) {
      const std::string remedy = finding["remedy"];
      for (const std::string_view part : split(remedy, '\'')) {
        if (part.starts_with("kubenetctl ")) script += fmt::format("{}\n", part);
      }
      for (const std::string command : finding["commands"]) script += command + "\n";
    }
    node_.sh(script);
  }

  Arguments checks;  // "SEVERITY CHECK" of each finding

 private:
  const Node& node_;
  Json findings_;
};

}  // namespace kubenet::lab
