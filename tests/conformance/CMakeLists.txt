# What every back end must pass. Tests are named Backend/Conformance.TEST/DEVICE_DTYPE, or for quantized
# weights SCHEME/SUITE.TEST/DEVICE_DTYPE. Those with "Large" in their name are too slow for a sanitizer:
#   compute-sanitizer bin/conformance_test --gtest_filter='*/cuda_bf16-*Large*'

octavo_sources(sources harness)
add_library(conformance_harness STATIC ${sources})
target_include_directories(conformance_harness PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(conformance_harness PUBLIC octavo_base PRIVATE ${CMAKE_DL_LIBS})
target_compile_options(conformance_harness PRIVATE -fopenmp-simd)

octavo_sources(sources .)
add_executable(conformance_test ${sources})
target_link_libraries(conformance_test PRIVATE conformance_harness test_support)
add_dependencies(conformance_test backends)

add_test(NAME conformance_cuda COMMAND conformance_test --gtest_filter=*/cuda_*)
# On the CPU a dtype changes only how a packed weight's scales are read, so a few tests of each scheme do.
add_test(NAME conformance_cpu COMMAND conformance_test
  --gtest_filter=Backend/*/cpu_*:*/cpu_bf16:*.SingleElements/cpu_*:*.Ordered/cpu_*)
# These ops' only loops that depend on the dtype are the products', so BF16 is enough the second time.
string(JOIN : each_kernel Backend/*/cpu_* *.ExtremeNumbers/cpu_* *.RaggedShapes/cpu_bf16 *.KeepTheRule/cpu_bf16
  *.SharedManyAndLimited/cpu_bf16)
string(JOIN : only_in_bf16 *Window*_f* *Wide*_f* *Sinks*_f* *Experts*_f* *Hybrid*_f* *Fp8Cache*_f* *Sparse*_f*
  *Inset*_f* *Encoder*_f* *Guesses*_f*)
add_test(NAME conformance_cpu_avx2 COMMAND conformance_test --gtest_filter=${each_kernel}-${only_in_bf16})
set_tests_properties(conformance_cpu PROPERTIES ENVIRONMENT_MODIFICATION OCTAVO_CPU_ISA=unset:)
set_tests_properties(conformance_cpu_avx2 PROPERTIES ENVIRONMENT OCTAVO_CPU_ISA=avx2)
