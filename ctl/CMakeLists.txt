find_package(CLI11 REQUIRED)
find_package(yaml-cpp REQUIRED)

# Where the plugin is installed, as kubenetctl finds it from its own place.
set(KUBENET_INSTALL_PLUGINDIR lib/cni CACHE STRING "The plugin's folder below the installation prefix")
cmake_path(ABSOLUTE_PATH KUBENET_INSTALL_PLUGINDIR BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE plugin_folder)
cmake_path(RELATIVE_PATH plugin_folder BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR})

# What the commands and the agent share: reading configs and publishing files.
add_library(kubenet_setup STATIC
  input/conf_folder.cpp input/files.cpp
  setup/conflist.cpp setup/convert.cpp setup/edit.cpp setup/flannel.cpp setup/patches.cpp setup/publish.cpp
  setup/static_pod.cpp setup/takeover.cpp)
target_compile_definitions(kubenet_setup PRIVATE KUBENET_PLUGIN_FOLDER="${plugin_folder}")
target_link_libraries(kubenet_setup PUBLIC kubenet_config kubenet_node kubenet_kube PRIVATE yaml-cpp)

# What the agent and the commands know of single packets.
add_library(kubenet_drops STATIC
  drops/desk.cpp drops/ledger.cpp drops/listener.cpp packets/directory.cpp packets/packet.cpp)
target_link_libraries(kubenet_drops PUBLIC kubenet_node)

add_library(kubenet_trace STATIC
  trace/answer.cpp trace/course.cpp trace/ending.cpp trace/follow.cpp trace/journey.cpp trace/legacy.cpp
  trace/probe.cpp trace/rules.cpp trace/scene.cpp trace/tap.cpp)
target_link_libraries(kubenet_trace PUBLIC kubenet_drops kubenet_tracing)

add_subdirectory(agent)

add_library(kubenet_ctl STATIC
  cli/completion.cpp cli/flags.cpp cli/help.cpp cli/manual.cpp cli/parser.cpp cli/terminal.cpp

  commands/agent.cpp commands/commands.cpp commands/common.cpp commands/doctor.cpp commands/drops.cpp
  commands/ends.cpp commands/explain.cpp commands/freshness.cpp commands/gc.cpp commands/generate.cpp
  commands/install.cpp commands/pause.cpp commands/setup_flags.cpp commands/status.cpp commands/status_peers.cpp
  commands/sync.cpp commands/trace.cpp commands/uninstall.cpp

  doctor/agent.cpp doctor/audit_pods.cpp doctor/audit_records.cpp doctor/blockages.cpp doctor/facts.cpp
  doctor/firewalls.cpp doctor/locator.cpp doctor/own_state.cpp doctor/paths.cpp doctor/peers.cpp doctor/pods.cpp
  doctor/records.cpp doctor/remedies.cpp doctor/surroundings.cpp)
target_link_libraries(kubenet_ctl PUBLIC kubenet_setup kubenet_trace PRIVATE kubenet_agent kubenet_rehearsal CLI11::CLI11)

add_executable(kubenetctl main.cpp)
target_link_libraries(kubenetctl PRIVATE kubenet_ctl)
add_dependencies(kubenetctl kubenet)  # which it publishes
