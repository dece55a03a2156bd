find_package(Threads REQUIRED)
pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl>=7.87)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.71)

add_library(kubenet_agent STATIC
  agent.cpp cluster.cpp credentials.cpp endpoint.cpp follower.cpp http.cpp messages.cpp metrics.cpp pacing.cpp
  reconciler.cpp url.cpp)
target_link_libraries(kubenet_agent
  PUBLIC kubenet_setup PkgConfig::prometheus Threads::Threads
  PRIVATE PkgConfig::curl yaml-cpp PkgConfig::microhttpd)
