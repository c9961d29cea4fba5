# The package's two native modules. pyproject.toml and python.mk both build them from here.
cmake_minimum_required(VERSION 3.18)
project(tiny_bvh_python LANGUAGES C CXX)

set(ROOT "${CMAKE_CURRENT_SOURCE_DIR}/..")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
# The library is tested and measured at -O2.
string(REPLACE -O3 -O2 CMAKE_C_FLAGS_RELEASE "${CMAKE_C_FLAGS_RELEASE}")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 2.10 CONFIG REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenCL)

add_library(library OBJECT "${ROOT}/support/tiny_bvh.c")
target_include_directories(library PUBLIC "${ROOT}")
target_link_libraries(library PUBLIC Threads::Threads)

pybind11_add_module(_core native/core.cpp)
target_link_libraries(_core PRIVATE library)
install(TARGETS _core LIBRARY DESTINATION tiny_bvh)

if(OpenCL_FOUND)
    pybind11_add_module(_opencl native/opencl.cpp "${ROOT}/support/tiny_ocl.c")
    target_link_libraries(_opencl PRIVATE library OpenCL::OpenCL)
    install(TARGETS _opencl LIBRARY DESTINATION tiny_bvh)
else()
    message(WARNING "OpenCL's headers or its library were not found, so tiny_bvh will run on the CPU alone.")
endif()
