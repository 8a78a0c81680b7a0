octavo_sources(sources .)
octavo_backend(ascend ${sources})
target_link_libraries(octavo-ascend PRIVATE host_sampler ${CMAKE_DL_LIBS})
