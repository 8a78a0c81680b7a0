# page_files.h, which has the files of src/server/page as strings. The scripts are joined into one module.

set(page_text "#pragma once\n\n#include <string_view>\n")
function(octavo_page_string name)
  string(APPEND page_text "\ninline constexpr std::string_view ${name} =")
  foreach(file ${ARGN})
    set(path ${PROJECT_SOURCE_DIR}/src/server/page/${file})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    file(READ ${path} content)
    string(APPEND page_text " R\"page(${content})page\"")
  endforeach()
  set(page_text "${page_text};\n" PARENT_SCOPE)
endfunction()

octavo_page_string(kPageHtml index.html)
octavo_page_string(kPageStyle style.css)
octavo_page_string(kPageScript api.js charts.js chat.js)

# Only a change touches the header.
file(WRITE ${PROJECT_BINARY_DIR}/page/page_files.new "${page_text}")
configure_file(${PROJECT_BINARY_DIR}/page/page_files.new ${PROJECT_BINARY_DIR}/page/page_files.h COPYONLY)
set_source_files_properties(server/page.cpp PROPERTIES COMPILE_OPTIONS "-isystem;${PROJECT_BINARY_DIR}/page")
