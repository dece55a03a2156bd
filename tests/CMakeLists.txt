find_package(GTest REQUIRED)
include(GoogleTest)

# BUILD/bin holds the product alone.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/bin)

# kubenet_test(NAME LABEL label SOURCES file... [LIBRARIES target...] [PROGRAMS target...] [TIMEOUT seconds])
#
# A GoogleTest program, each of whose cases is one ctest test. PROGRAMS are those that the tests run.
function(kubenet_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "LABEL;TIMEOUT" "SOURCES;LIBRARIES;PROGRAMS")
  if(NOT test_TIMEOUT)
    set(test_TIMEOUT 300)
  endif()
  add_executable(${name} ${test_SOURCES})
  target_link_libraries(${name} PRIVATE ${test_LIBRARIES} kubenet_lab GTest::gmock_main)
  if(test_PROGRAMS)
    add_dependencies(${name} ${test_PROGRAMS})
  endif()
  gtest_discover_tests(${name} TEST_PREFIX ${test_LABEL}. NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST
                       DISCOVERY_TIMEOUT 60 PROPERTIES LABELS ${test_LABEL} TIMEOUT ${test_TIMEOUT})
endfunction()

# Optimising tests costs far more time than it saves.
add_compile_options(-O0 -U_FORTIFY_SOURCE)

add_subdirectory(support)
add_subdirectory(unit)
add_subdirectory(contract)
add_subdirectory(bench)
add_subdirectory(e2e)
add_subdirectory(agent)
add_subdirectory(policy)
if(KUBENET_FUZZ)
  add_subdirectory(fuzz)
endif()
add_subdirectory(runtimes)
add_subdirectory(ctl)
add_subdirectory(trace)
