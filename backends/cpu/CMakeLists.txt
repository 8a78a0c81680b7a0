# Apart from the rest, so that tests can link it.
add_library(cpu_host STATIC binding.cpp host.cpp id_list.cpp placement.cpp thread_pool.cpp)
target_include_directories(cpu_host PUBLIC ${PROJECT_SOURCE_DIR}/backends ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(cpu_host PUBLIC deps::headers Threads::Threads)

octavo_backend(cpu adapters.cpp attention.cpp banks.cpp delta_rule.cpp device.cpp executor.cpp experts.cpp kernels.cpp
               kv_cache.cpp linear.cpp memory.cpp model.cpp pages.cpp program.cpp sparse_attention.cpp
               sparse_mask.cpp transfers.cpp weights.cpp)
target_link_libraries(octavo-cpu PRIVATE cpu_host host_sampler deps::hwy)

# On Arm, GCC hoists loads before it allocates registers, and then spills the product's sums.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  set_source_files_properties(kernels.cpp PROPERTIES COMPILE_OPTIONS -fno-schedule-insns)
endif()
