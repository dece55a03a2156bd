set(KUBENET_SANITIZERS "" CACHE STRING "Passed to -fsanitize=, such as address,undefined")
option(KUBENET_FUZZ "Instrument for libFuzzer and build its targets; needs clang" OFF)
option(KUBENET_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Designated initialisers leave out members on purpose, which -Wextra would report. Optimising, g++ 12 takes
# each checked std::optional for maybe uninitialised; _GLIBCXX_ASSERTIONS guards those instead.
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wno-missing-field-initializers
                    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized> $<$<BOOL:${KUBENET_WERROR}>:-Werror>)

add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_compile_options(-fPIE -fstack-protector-strong -fstack-clash-protection -ffunction-sections -fdata-sections
                    -ffile-prefix-map=${PROJECT_SOURCE_DIR}=.)
add_link_options(-pie LINKER:-z,relro,-z,now,-z,noexecstack,--gc-sections,--as-needed)

if(KUBENET_FUZZ)
  set(KUBENET_SANITIZERS fuzzer-no-link,address,undefined)
endif()
if(KUBENET_SANITIZERS)
  add_compile_options(-fsanitize=${KUBENET_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${KUBENET_SANITIZERS})
  if(NOT KUBENET_FUZZ)
    # These checks give each use of a pointer its own data, some 50 MB that every one of the tests' calls would load.
    # ASan still finds a null or stray pointer, and the fuzzers keep all of them.
    add_compile_options(-fno-sanitize=null,alignment,vptr,pointer-overflow)
  endif()
endif()
