kubenet_test(runtime_tests LABEL runtimes TIMEOUT 600 PROGRAMS kubenet kubenetctl
             SOURCES machine.cpp engines_test.cpp cluster_test.cpp
                     policy_scene.cpp prometheus.cpp fleet_test.cpp)
