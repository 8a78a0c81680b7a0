# XGrammar as the target deps::xgrammar. Its own CMake files would bring -Werror and link-time optimisation.

set(xgrammar ${OCTAVO_SOURCES}/xgrammar)
file(GLOB xgrammar_sources ${xgrammar}/cpp/*.cc ${xgrammar}/cpp/converter_ext/*.cc ${xgrammar}/cpp/support/*.cc)
add_library(xgrammar STATIC EXCLUDE_FROM_ALL ${xgrammar_sources})
add_library(deps::xgrammar ALIAS xgrammar)
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 COMPILE_WARNING_AS_ERROR OFF EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(xgrammar SYSTEM PUBLIC ${xgrammar}/include ${xgrammar}/3rdparty/dlpack/include
                           PRIVATE ${xgrammar}/3rdparty/picojson)
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_ENABLE_INTERNAL_CHECK=0)
target_compile_options(xgrammar PRIVATE -w -ffunction-sections -fdata-sections)
target_link_options(xgrammar INTERFACE LINKER:--gc-sections)
target_link_libraries(xgrammar PUBLIC Threads::Threads)
