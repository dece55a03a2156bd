#include "kubenet/base/collections.hpp"
#include "kubenet/ctl/commands/commands.hpp"
#include "kubenet/ctl/commands/common.hpp"
#include "kubenet/ctl/input/files.hpp"
#include "kubenet/ctl/setup/convert.hpp"
#include "kubenet/ctl/setup/static_pod.hpp"

#include <nlohmann/json.hpp>

namespace kubenet::ctl {
namespace {

struct InstallOptions {
  SetupOptions setup;
  Path from;
  bool dry_run = false;

  Path manifest_folder;
  AgentOptions agent;
  std::string image;
  std::vector<std::string> setup_arguments;    // as given, to be passed on to the agent
  std::vector<std::string> cluster_arguments;  // likewise

  [[nodiscard]] bool has_static_pod() const { return !manifest_folder.empty(); }
};

// The same flags, which now also note each use in `arguments`.
std::vector<Flag> recorded(std::vector<Flag> flags, std::vector<std::string>& arguments) {
  for (Flag& flag : flags) {
    flag.set = [&arguments, name = flag.name, set = flag.set](std::string_view value) {
      arguments.push_back(fmt::format("{}={}", name, value));
      return set(value);
    };
  }
  return flags;
}

std::optional<std::string> misuse_of(const InstallOptions& options) {
  const bool has_image = !options.image.empty();
  const bool has_kubeconfig = !options.agent.kubeconfig.empty();
  if (options.has_static_pod()) {
    if (!has_image) return "--static-pod-dir needs --image";
    if (!has_kubeconfig) return "--static-pod-dir needs --kubeconfig, as a static pod has no service account";
    if (!options.from.empty())
      return "--from and --static-pod-dir exclude each other: the agent writes its own config";
    return std::nullopt;
  }
  if (has_image || has_kubeconfig) return "--image and --kubeconfig need --static-pod-dir";
  if (!options.cluster_arguments.empty()) {
    return fmt::format("{} is for the agent, and needs --static-pod-dir",
                       cite(options.cluster_arguments.front()));
  }
  if (options.setup.pod_cidrs.empty() && options.from.empty() && options.setup.patch_folder.empty()) {
    return "give the node's pod range with --pod-cidr, or a config to convert with --from";
  }
  return std::nullopt;
}

Result<Conflist> convert_and_render(const InstallOptions& options, std::string& report) {
  const std::string source = argument_name(options.from);
  Json list = TRY(in_context(parse_json(TRY(read_argument(options.from, largest_config))), "{}", source));
  for (const ConvertedEntry& entry : TRY(in_context(convert_reference_config(list), "{}", source))) {
    report += entry.kept_because.empty()
                  ? fmt::format("absorbed {}\n", printable(entry.type))
                  : fmt::format("kept {} in the chain: {}\n", printable(entry.type), entry.kept_because);
  }
  return in_context(render_conflist(options.setup, std::move(list)), "convert {}", source);
}

Result<Conflist> render_for(const InstallOptions& options, std::string& report) {
  if (!options.from.empty()) return convert_and_render(options, report);
  SetupOptions setup = options.setup;
  // The agent will fill in the Node's range. Any range shows now whether the flags and patches are sound.
  if (options.has_static_pod() && setup.pod_cidrs.empty()) setup.pod_cidrs = {*Cidr::parse("10.244.0.0/24")};
  return render_conflist(setup);
}

// What would keep the runtime from using the config as it is meant.
void warn_of_surroundings(const SetupOptions& options, const Conflist& conflist) {
  const ConfFile ours = read_conf_file(conflist_name, conflist.text);
  for (const std::string& type : ours.plugin_types) {
    if (type != plugin_name && type != loopback_name && !file_exists(options.bin_folder / type)) {
      warn(fmt::format("the chain needs the plugin {}, which is not in {}", cite(type),
                       shown(options.bin_folder)));
    }
  }
  for (const ConfFile& other : load_conf_folder(options.conf_folder).value_or(ConfFolder{}).files) {
    if (other.path.filename() < conflist_name) {
      warn(fmt::format("{} sorts first, so the runtime uses it and not {}; move it out of the folder",
                       shown(other.path), conflist_name));
    } else if (other.path.filename() != conflist_name && other.network == ours.network) {
      warn(fmt::format("{} also defines the network {}; move it out of the folder", shown(other.path),
                       cite(ours.network)));
    }
  }
}

Result<std::string> publish_and_list(const std::vector<Publication>& files, bool dry_run) {
  std::vector<Path> changed;
  if (dry_run) {
    for (const Publication& file : outdated(files)) changed.push_back(file.path);
  } else {
    changed = TRY(publish(files));
  }
  std::string text;
  for (const Publication& file : files) {
    const bool changes = contains(changed, file.path);
    const std::string_view verb = dry_run ? "would write" : "wrote";
    text += fmt::format("{} {}\n", changes ? verb : "unchanged", shown(file.path));
    if (dry_run && changes && file.path.has_extension()) text += file.content;
  }
  return text;
}

Result<Answer> install(const InstallOptions& options) {
  if (auto why = misuse_of(options)) return wrong_usage(std::move(*why));

  std::string report;
  auto rendered = render_for(options, report);
  const bool from_flags_alone = options.from.empty() && options.setup.patch_folder.empty();
  if (!rendered && from_flags_alone) return wrong_usage("these flags give a bad " + rendered.error().message);
  const Conflist conflist = TRY(std::move(rendered));
  warn(conflist.warnings);

  const NetworkSettings& network = conflist.config.network;
  if (options.from.empty() && network.addressing == Addressing::host_local && network.ranges.empty()) {
    return wrong_usage("the patches set no pod range; give one with --pod-cidr");
  }

  std::vector<Publication> files = TRY(plugin_files(options.setup.bin_folder));
  if (!options.has_static_pod() || !options.setup.pod_cidrs.empty()) {
    files.push_back(conflist_file(options.setup.conf_folder, conflist));
  }
  if (options.has_static_pod()) {
    StaticPod pod{options.image, options.agent.kubeconfig, options.setup_arguments,
                  options.agent.metrics_bind_address};
    append(pod.arguments, options.cluster_arguments);
    const Manifest manifest = TRY(render_static_pod(options.setup, pod));
    warn(manifest.warnings);
    files.push_back(manifest_file(options.manifest_folder, manifest));
  }
  report += TRY(publish_and_list(files, options.dry_run));
  warn_of_surroundings(options.setup, conflist);
  return Answer{std::move(report)};
}

}  // namespace

Command install_command() {
  const auto options = std::make_shared<InstallOptions>();
  std::vector<Flag> flags = recorded(setup_value_flags(options->setup), options->setup_arguments);
  append(flags, setup_folder_flags(options->setup));
  append(
      flags,
      {file_flag("--from",
                 "Convert this config of the reference plugins. The network keeps its name and leases.",
                 options->from),
       dry_run_flag(options->dry_run),
       folder_flag("--static-pod-dir",
                   "Also publish the agent's static pod in this folder of the kubelet. The flags that follow "
                   "are for that pod.",
                   options->manifest_folder),
       text_flag("--image", "IMAGE", "The agent's image.", options->image),
       file_flag("--kubeconfig", "The file on the node with which the agent reaches the API server.",
                 options->agent.kubeconfig)});
  append(flags, recorded(cluster_flags(options->agent), options->cluster_arguments));
  return {
      .name = "install",
      .summary = "Publish the plugin and its config",
      .description =
          "Checks the config, then publishes the plugin and the config, each atomically. After a failure "
          "nothing "
          "is published. It changes files only: the first pod, or sync, sets up the network.",
      .examples = {{"Set up a node", "kubenetctl install --pod-cidr 10.244.1.0/24"},
                   {"Take over from the reference plugins",
                    "kubenetctl install --from /etc/cni/net.d/10-bridge.conflist"}},
      .flags = std::move(flags),
      .run = [options] { return install(*options); },
  };
}

}  // namespace kubenet::ctl
