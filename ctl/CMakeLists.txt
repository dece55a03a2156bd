find_package(yaml-cpp REQUIRED)

# What the commands and the agent share: reading configs and Services, and publishing files.
add_library(kubenet_setup STATIC input/yaml.cpp)
target_link_libraries(kubenet_setup PUBLIC kubenet_cni kubenet_base PRIVATE yaml-cpp)
