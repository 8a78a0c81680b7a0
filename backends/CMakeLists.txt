add_custom_target(backends)

add_library(host_sampler STATIC common/sampler.cpp)
target_include_directories(host_sampler PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)

add_subdirectory(cpu)
add_subdirectory(ascend)

if(OCTAVO_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    add_subdirectory(cuda)
  endif()
endif()
