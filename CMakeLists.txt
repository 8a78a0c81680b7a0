cmake_minimum_required(VERSION 3.28)
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version ${version})
project(octavo VERSION ${version} LANGUAGES CXX)

option(OCTAVO_CUDA "Build the CUDA back end if nvcc is found" ON)
option(OCTAVO_TESTS "Build the tests" ON)
option(OCTAVO_FUZZ "Link the fuzz targets with libFuzzer, as the preset fuzz does" OFF)
option(OCTAVO_WERROR "Treat warnings as errors" OFF)

include(cmake/settings.cmake)
include(cmake/dependencies.cmake)
include(cmake/xgrammar.cmake)
include(cmake/targets.cmake)

add_subdirectory(src)
add_subdirectory(backends)
if(OCTAVO_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

# The module is for the Python that pip runs in, or else for the one that runs the tests.
cmake_path(REPLACE_FILENAME OCTAVO_DEPS test/bin/python OUTPUT_VARIABLE test_python)
if(NOT Python_EXECUTABLE AND OCTAVO_TESTS AND EXISTS ${test_python})
  set(Python_EXECUTABLE ${test_python})
endif()
if(Python_EXECUTABLE)
  add_subdirectory(python)
endif()

include(cmake/install.cmake)
