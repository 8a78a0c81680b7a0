# What every back end must pass, as bin/octavo-conformance. Tests are named Backend/Conformance.TEST/DEVICE_DTYPE, or
# for quantized weights SCHEME/SUITE.TEST/DEVICE_DTYPE. Those with "Large" in their name are too slow for a sanitizer.

octavo_sources(harness harness)
octavo_sources(cases .)
add_executable(octavo-conformance ${harness} ${cases})
target_link_libraries(octavo-conformance PRIVATE octavo_worker deps::gtest)
add_dependencies(octavo-conformance backends)
set_source_files_properties(${harness} PROPERTIES COMPILE_OPTIONS -fopenmp-simd)
# Unoptimised cases compile in half the time, and what they call is optimised anyway.
set_source_files_properties(${cases} PROPERTIES COMPILE_OPTIONS -O0)
