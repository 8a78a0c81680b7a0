cmake_minimum_required(VERSION 3.28)
project(octavo VERSION 0.1.0 LANGUAGES CXX)

option(OCTAVO_CUDA "Build the CUDA back end if nvcc is found" ON)
option(OCTAVO_TESTS "Build the tests" ON)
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
