# Not a probe but a back end, which the server's tests run on. Only the tests' build makes it.
add_library(octavo-stub MODULE stub_backend.cpp)
target_include_directories(octavo-stub PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/backends)

add_executable(text_probe text_probe.cpp)
target_link_libraries(text_probe PRIVATE octavo_text)
target_compile_options(text_probe PRIVATE -O0)

add_executable(grammar_probe grammar_probe.cpp)
target_link_libraries(grammar_probe PRIVATE octavo_text_grammar)
target_compile_options(grammar_probe PRIVATE -O1)

add_executable(checkpoint_probe checkpoint_probe.cpp)
target_link_libraries(checkpoint_probe PRIVATE octavo_checkpoint_hub)

add_executable(program_probe program_probe.cpp)
target_link_libraries(program_probe PRIVATE octavo_models)
target_compile_options(program_probe PRIVATE -O0)

add_executable(media_probe media_probe.cpp)
target_link_libraries(media_probe PRIVATE octavo_media)
target_compile_options(media_probe PRIVATE -O0)
