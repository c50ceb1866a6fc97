# netkiln_add_model(<name> <model> [<option of `netkiln build`>...])
#
# Adds the static library <name>, with the headers <name>.h and <name>.hpp on its users' include path. It is built
# again when any file of the model changes, or the command does. Paths are relative to the current source folder.
# `netkiln cmake` prints this file.

if(CMAKE_VERSION VERSION_LESS 3.20)
  message(FATAL_ERROR "netkiln_add_model needs CMake 3.20")
endif()
cmake_policy(VERSION 3.20)

find_program(NETKILN netkiln REQUIRED DOC "The netkiln command")

function(netkiln_add_model name model)
  if(NOT name MATCHES "^[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*$")
    message(FATAL_ERROR "netkiln_add_model: `${name}` begins C names, so it must be words joined by underscores")
  endif()
  if(CMAKE_CROSSCOMPILING AND NOT ARGN MATCHES "(^|;)--target[;=]")
    message(FATAL_ERROR "netkiln_add_model: when cross-compiling, give --target; `netkiln targets` lists them")
  endif()

  get_filename_component(model "${model}" ABSOLUTE)
  set(depends "${NETKILN}")
  if(NOT IS_DIRECTORY "${model}")
    # The depfile names it too, but only after a first build, and another rule may make it.
    list(APPEND depends "${model}")
  endif()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.netkiln")
  set(object "${folder}/${name}.o")
  set(outputs "${object}" "${folder}/${name}.h" "${folder}/${name}.hpp")
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND "${NETKILN}" build "${model}" --name ${name} -o "${object}" --depfile "${object}.d" ${ARGN}
    DEPENDS ${depends}
    DEPFILE "${object}.d"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Compiling the model ${name}"
    VERBATIM)

  add_library(${name} STATIC ${outputs})
  if(CMAKE_C_COMPILER_LOADED)
    set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  else()
    set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX)
  endif()
  target_include_directories(${name} INTERFACE "$<BUILD_INTERFACE:${folder}>")
  if(NOT "--no-threads" IN_LIST ARGN)
    find_package(Threads REQUIRED)
    target_link_libraries(${name} INTERFACE Threads::Threads)
  endif()
endfunction()
