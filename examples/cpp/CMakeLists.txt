#   cmake -B build && cmake --build build && build/classify < ../digits/sample.txt
cmake_minimum_required(VERSION 3.20)
project(classify CXX)

find_program(NETKILN netkiln REQUIRED)
execute_process(COMMAND "${NETKILN}" cmake OUTPUT_FILE "${PROJECT_BINARY_DIR}/Netkiln.cmake" COMMAND_ERROR_IS_FATAL ANY)
include("${PROJECT_BINARY_DIR}/Netkiln.cmake")

netkiln_add_model(digits ../digits/digits.onnx)
add_executable(classify main.cpp)
target_link_libraries(classify PRIVATE digits)
