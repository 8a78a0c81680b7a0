# The layers, lowest first. tests/python/test_layout.py checks that includes follow these links.

add_library(octavo_headers INTERFACE)
target_include_directories(octavo_headers INTERFACE ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})

octavo_library(base octavo_headers deps::fmt deps::crypto)
octavo_library(text/tokenizer octavo_base deps::pcre2 deps::utf8proc)
octavo_library(text/jinja octavo_base deps::utf8proc)
octavo_library(text/grammar octavo_text_tokenizer deps::xgrammar)
octavo_library(text/parsers octavo_text_grammar)
octavo_library(text octavo_text_tokenizer octavo_text_grammar octavo_text_jinja octavo_text_parsers)
octavo_library(net octavo_base deps::ssl)
octavo_library(checkpoint octavo_base deps::pcre2)
octavo_library(checkpoint/hub octavo_checkpoint octavo_net)
octavo_library(program octavo_checkpoint)
octavo_library(models octavo_program)
octavo_library(step octavo_base)
octavo_library(media octavo_step octavo_checkpoint octavo_net octavo_text_tokenizer deps::jpeg deps::png deps::webp)
octavo_library(cache octavo_step)
octavo_library(schedule octavo_cache)
octavo_library(worker octavo_models octavo_step ${CMAKE_DL_LIBS})
octavo_library(cluster octavo_worker)
octavo_library(engine octavo_schedule octavo_cluster octavo_text octavo_checkpoint_hub)
octavo_library(server octavo_engine octavo_media deps::ssl)
octavo_library(options octavo_server)
octavo_library(embed octavo_options)
octavo_library(batch octavo_server)
octavo_library(loadgen octavo_text_tokenizer octavo_checkpoint_hub)
octavo_library(cli octavo_options octavo_batch octavo_loadgen deps::yaml)

target_compile_definitions(octavo_server PUBLIC OCTAVO_VERSION="${PROJECT_VERSION}")
include(${PROJECT_SOURCE_DIR}/cmake/page.cmake)
set_source_files_properties(media/resample.cpp PROPERTIES COMPILE_OPTIONS -O3)

# One copy of it all serves the program, the Python module and C++ users. No file of it may be optimised less
# than the rest: the linker could keep that file's copy of a template for them all.
add_library(liboctavo SHARED $<TARGET_OBJECTS:octavo_embed> $<TARGET_OBJECTS:octavo_cli>)
set_target_properties(liboctavo PROPERTIES OUTPUT_NAME octavo EXPORT_NAME octavo SOVERSION ${PROJECT_VERSION_MAJOR}
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_libraries(liboctavo PRIVATE octavo_embed octavo_cli)
target_link_options(liboctavo PRIVATE LINKER:--no-undefined
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(liboctavo INTERFACE $<INSTALL_INTERFACE:include>)
target_compile_features(liboctavo INTERFACE cxx_std_17)
add_dependencies(liboctavo backends)

add_executable(octavo cli/launcher/launcher.cpp)
target_link_libraries(octavo PRIVATE liboctavo octavo_headers)

add_subdirectory(conformance)
add_dependencies(octavo octavo-conformance)
