# Written by Ricci. BUILD_SHARED_LIBS=OFF makes the library static. An instance takes nvcc about 3 GB.
cmake_minimum_required(VERSION 3.18)
project(ricci_cutlass CXX CUDA)

option(BUILD_SHARED_LIBS "Build a shared library" ON)
set(CUTLASS_DIR "" CACHE PATH "The folder that holds include/cutlass. Default: that of Python's nvidia-cutlass.")
if(NOT CUTLASS_DIR)
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  execute_process(COMMAND "${Python3_EXECUTABLE}" -c "import cutlass_library as c; print(c.source_path)"
                  OUTPUT_VARIABLE CUTLASS_DIR OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT EXISTS "${CUTLASS_DIR}/include/cutlass/cutlass.h")
  message(FATAL_ERROR "CUTLASS's headers were not found. Set CUTLASS_DIR, or run: pip install nvidia-cutlass")
endif()

add_library(ricci_cutlass registry.cpp)
target_include_directories(ricci_cutlass PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}" PRIVATE "${CUTLASS_DIR}/include")
set_target_properties(ricci_cutlass PROPERTIES
  CXX_STANDARD 17 CUDA_STANDARD 17 CUDA_ARCHITECTURES OFF POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden WINDOWS_EXPORT_ALL_SYMBOLS ON)

function(ricci_instances options)
  target_sources(ricci_cutlass PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS "${options}")
endfunction()

include(instances.cmake)
