octavo_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
octavo_backend(cpu ${sources})
target_link_libraries(octavo-cpu PRIVATE deps::hwy)
