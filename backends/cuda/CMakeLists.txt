find_package(CUDAToolkit 12.5)
if(NOT CUDAToolkit_FOUND)
  message(WARNING "The CUDA back end needs CUDA 12.5 or later, so this build will run on the CPU only")
  return()
endif()

set(CMAKE_CUDA_ARCHITECTURES OFF)  # Chosen for each file, below.
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)

file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS *.cpp)
file(GLOB_RECURSE portable_sources CONFIGURE_DEPENDS *.cu)
file(GLOB_RECURSE hopper_sources CONFIGURE_DEPENDS *_sm90.cu)
list(FILTER portable_sources EXCLUDE REGEX "_sm90\\.cu$")

set_source_files_properties(${portable_sources} PROPERTIES COMPILE_OPTIONS
  "-gencode=arch=compute_80,code=[sm_80,compute_80];-gencode=arch=compute_90,code=sm_90")
set_source_files_properties(${hopper_sources} PROPERTIES COMPILE_OPTIONS "-gencode=arch=compute_90a,code=sm_90a")

octavo_backend(cuda ${host_sources} ${portable_sources} ${hopper_sources})
# The driver and cuBLASLt are opened at run time, so the library loads on a machine that has neither.
target_link_libraries(octavo-cuda PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
# Without --fmad=false the compiler would round one formula differently in different kernels.
target_compile_options(octavo-cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr;-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers>")
target_compile_definitions(octavo-cuda PRIVATE OCTAVO_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
