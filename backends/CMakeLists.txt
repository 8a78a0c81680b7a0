add_custom_target(backends)

add_subdirectory(cpu)

if(OCTAVO_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    add_subdirectory(cuda)
  endif()
endif()
