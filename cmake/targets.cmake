function(octavo_sources variable folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# A folder of src/ as the library octavo_FOLDER, which links the rest of the arguments.
function(octavo_library folder)
  octavo_sources(sources ${folder})
  string(REPLACE "/" "_" name octavo_${folder})
  if(sources)
    add_library(${name} STATIC ${sources})
    target_link_libraries(${name} PUBLIC ${ARGN})
  else()
    add_library(${name} INTERFACE)
    target_link_libraries(${name} INTERFACE ${ARGN})
  endif()
endfunction()

# lib/liboctavo-NAME.so, from the rest of the arguments.
function(octavo_backend name)
  add_library(octavo-${name} MODULE ${ARGN})
  target_include_directories(octavo-${name} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/backends)
  target_link_libraries(octavo-${name} PRIVATE Threads::Threads)
  target_link_options(octavo-${name} PRIVATE LINKER:--no-undefined
                      LINKER:--version-script=${PROJECT_SOURCE_DIR}/backends/common/exports.map)
  add_dependencies(backends octavo-${name})
  install(TARGETS octavo-${name} LIBRARY DESTINATION lib COMPONENT runtime)
endfunction()

# A folder of tests/ as the program bin/FOLDER_test, which links the rest of the arguments.
function(octavo_test folder)
  octavo_sources(sources ${folder})
  add_executable(${folder}_test ${sources})
  target_link_libraries(${folder}_test PRIVATE test_support ${ARGN})
  add_test(NAME ${folder} COMMAND ${folder}_test)
endfunction()
