add_library(scratch STATIC support/scratch.cpp)
target_include_directories(scratch PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(scratch PUBLIC octavo_base)

# Unoptimised tests compile in half the time, and what they call is optimised anyway.
add_library(test_support STATIC support/main.cpp)
target_link_libraries(test_support PUBLIC scratch deps::gtest)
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

# The built-in back ends may refuse nothing. tests/python has the conformance runs of the others.
add_test(NAME conformance_cuda COMMAND octavo-conformance cuda --strict)
set_tests_properties(conformance_cuda PROPERTIES SKIP_RETURN_CODE 77)
# On the CPU a dtype changes only how a packed weight's scales are read, so a few tests of each scheme do.
add_test(NAME conformance_cpu COMMAND octavo-conformance cpu --strict
  --gtest_filter=Backend/*:*_bf16:*.SingleElements/*:*.Ordered/*)
# These ops' only loops that depend on the dtype are the products', so BF16 is enough the second time.
string(JOIN : each_kernel Backend/* *.ExtremeNumbers/* *.RaggedShapes/*_bf16 *.KeepTheRule/*_bf16
  *.SharedManyAndLimited/*_bf16)
string(JOIN : only_in_bf16 *Window*_f* *Wide*_f* *Sinks*_f* *Experts*_f* *Hybrid*_f* *Fp8Cache*_f* *Sparse*_f*
  *Inset*_f* *Encoder*_f* *Guesses*_f* *Tiny*_f*)
add_test(NAME conformance_cpu_avx2 COMMAND octavo-conformance cpu --strict
  --gtest_filter=${each_kernel}-${only_in_bf16})
set_tests_properties(conformance_cpu PROPERTIES ENVIRONMENT_MODIFICATION OCTAVO_CPU_ISA=unset:)
set_tests_properties(conformance_cpu_avx2 PROPERTIES ENVIRONMENT OCTAVO_CPU_ISA=avx2)

add_subdirectory(cann)
add_subdirectory(fuzz)

# Small programs through which the Python tests reach a library. Each names what it links.
add_subdirectory(probes)
