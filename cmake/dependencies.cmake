# The locked libraries that `make` installs, as the targets deps::NAME.

# pip builds in a folder of its own, and the libraries go there too.
if(SKBUILD AND NOT DEFINED OCTAVO_DEPS)
  # Without pip's isolation, which would hide the installer's own packages from it.
  execute_process(COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH
                          make deps DEPS=${PROJECT_BINARY_DIR}/deps "PYTHON='${Python_EXECUTABLE}'"
                  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)
  set(OCTAVO_DEPS ${PROJECT_BINARY_DIR}/deps/build)
else()
  set(OCTAVO_DEPS ${PROJECT_SOURCE_DIR}/build/deps/build CACHE PATH "Where the locked libraries are")
endif()
cmake_path(REPLACE_FILENAME OCTAVO_DEPS sources OUTPUT_VARIABLE OCTAVO_SOURCES)
if(NOT EXISTS ${OCTAVO_DEPS}/include OR NOT EXISTS ${OCTAVO_SOURCES})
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

# Copied into lib/, so that nothing else of the prefix, such as its libstdc++, is ever loaded. The copy has a
# name of its own, so that it neither stands in for another version in a user's process nor is replaced by one.
function(shared_dependency name soname)
  string(REPLACE ".so" "-octavo.so" own_name ${soname})
  set(copy ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${own_name})
  set(renamed ${PROJECT_BINARY_DIR}/CMakeFiles/${own_name})
  execute_process(COMMAND ${OCTAVO_DEPS}/bin/patchelf --set-soname ${own_name} --output ${renamed}
                          ${OCTAVO_DEPS}/lib/${soname} COMMAND_ERROR_IS_FATAL ANY)
  file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  file(COPY_FILE ${renamed} ${copy} ONLY_IF_DIFFERENT)
  set_property(GLOBAL APPEND PROPERTY OCTAVO_SHIPPED_LIBRARIES ${copy})
  add_library(deps::${name} SHARED IMPORTED)
  set_target_properties(deps::${name} PROPERTIES IMPORTED_LOCATION ${copy})
  target_link_libraries(deps::${name} INTERFACE deps::headers)
endfunction()

static_dependency(crypto libcrypto.a ${CMAKE_DL_LIBS} Threads::Threads)
static_dependency(ssl libssl.a deps::crypto)
static_dependency(pcre2 libpcre2-8.a)
static_dependency(zlib libz.a)
static_dependency(png libpng16.a deps::zlib)
shared_dependency(fmt libfmt.so.12)
shared_dependency(hwy libhwy.so.1)
shared_dependency(jpeg libjpeg.so.8)
shared_dependency(utf8proc libutf8proc.so.3)
shared_dependency(webp libwebpdecoder.so.3)
shared_dependency(yaml libyaml-cpp.so.0.8)
file(REAL_PATH ${OCTAVO_DEPS}/lib/libgtest.so gtest_file)
cmake_path(GET gtest_file FILENAME gtest_soname)
shared_dependency(gtest ${gtest_soname})
