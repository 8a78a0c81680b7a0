# Unoptimised tests compile in half the time, and what they call is optimised anyway.
add_library(test_support STATIC support/main.cpp support/scratch.cpp)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC octavo_base deps::gtest)
target_compile_options(test_support PUBLIC -O0)

octavo_test(base)
octavo_test(tokenizer octavo_text_tokenizer)
octavo_test(jinja octavo_text_jinja)
octavo_test(parsers octavo_text_parsers)
octavo_test(checkpoint octavo_checkpoint_hub)
octavo_test(program octavo_models)
octavo_test(cache octavo_cache)
octavo_test(schedule octavo_schedule)
octavo_test(engine octavo_engine)
add_dependencies(engine_test backends)
octavo_test(embed liboctavo)

octavo_test(cpu cpu_host)

# The parts of the CUDA back end that need no CUDA.
octavo_test(cuda)
target_sources(cuda_test PRIVATE ${PROJECT_SOURCE_DIR}/backends/cuda/attention/schedule.cpp)
target_include_directories(cuda_test PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/backends)

add_subdirectory(conformance)

# Small programs through which the Python tests reach a library. Each names what it links.
add_subdirectory(probes)
