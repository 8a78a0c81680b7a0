# The locked libraries that `make` installs, as the targets deps::NAME.

set(OCTAVO_DEPS ${PROJECT_SOURCE_DIR}/build/deps/build CACHE PATH "Where the locked libraries are")
if(NOT EXISTS ${OCTAVO_DEPS}/include)
  message(FATAL_ERROR "No dependencies in ${OCTAVO_DEPS}: run `make deps` first")
endif()

find_package(Threads REQUIRED)

# Serves the header-only libraries too: Boost, CLI11, cpp-httplib and nlohmann_json.
add_library(deps::headers INTERFACE IMPORTED)
target_include_directories(deps::headers INTERFACE ${OCTAVO_DEPS}/include)

function(static_dependency name file)
  add_library(deps::${name} STATIC IMPORTED)
  set_target_properties(deps::${name} PROPERTIES IMPORTED_LOCATION ${OCTAVO_DEPS}/lib/${file})
  target_link_libraries(deps::${name} INTERFACE deps::headers ${ARGN})
endfunction()

# Copied into lib/, so that nothing else of the prefix, such as its libstdc++, is ever loaded.
function(shared_dependency name soname)
  configure_file(${OCTAVO_DEPS}/lib/${soname} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${soname} COPYONLY)
  add_library(deps::${name} SHARED IMPORTED)
  set_target_properties(deps::${name} PROPERTIES IMPORTED_LOCATION ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${soname})
  target_link_libraries(deps::${name} INTERFACE deps::headers)
endfunction()

static_dependency(crypto libcrypto.a ${CMAKE_DL_LIBS} Threads::Threads)
static_dependency(ssl libssl.a deps::crypto)
static_dependency(pcre2 libpcre2-8.a)
shared_dependency(fmt libfmt.so.12)
shared_dependency(hwy libhwy.so.1)
shared_dependency(utf8proc libutf8proc.so.3)
shared_dependency(yaml libyaml-cpp.so.0.8)
if(OCTAVO_TESTS)
  file(REAL_PATH ${OCTAVO_DEPS}/lib/libgtest.so gtest_file)
  cmake_path(GET gtest_file FILENAME gtest_soname)
  shared_dependency(gtest ${gtest_soname})
endif()
