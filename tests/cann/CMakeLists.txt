# The stand-in for CANN, laid out as toolkits that ASCEND_TOOLKIT_HOME may name: cann/whole, and cann/incomplete, which
# lacks some operators.

octavo_sources(sources .)
add_library(cann_stand_in OBJECT ${sources} ${PROJECT_SOURCE_DIR}/src/base/dtype.cpp)
target_include_directories(cann_stand_in PRIVATE ${PROJECT_SOURCE_DIR}/backends ${PROJECT_SOURCE_DIR}/src ..)
target_compile_options(cann_stand_in PRIVATE -fopenmp-simd)

foreach(toolkit whole incomplete)
  set(folder ${PROJECT_BINARY_DIR}/cann/${toolkit}/lib64)
  add_library(cann_${toolkit} MODULE $<TARGET_OBJECTS:cann_stand_in>)
  set_target_properties(cann_${toolkit} PROPERTIES OUTPUT_NAME ascendcl LIBRARY_OUTPUT_DIRECTORY ${folder})
  target_link_options(cann_${toolkit} PRIVATE LINKER:--no-undefined)
  file(MAKE_DIRECTORY ${folder})
  foreach(library nnopbase opapi hccl)
    file(CREATE_LINK libascendcl.so ${folder}/lib${library}.so SYMBOLIC)
  endforeach()
endforeach()
target_link_options(cann_incomplete PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/incomplete.map)
