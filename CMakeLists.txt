# The header-only targets tiny_bvh::tiny_bvh and tiny_bvh::tiny_ocl, for FetchContent and add_subdirectory. Nothing is
# compiled here: the Makefile builds the speedtest, the examples and the tests.
cmake_minimum_required(VERSION 3.14...3.25)

file(STRINGS tiny_bvh.h version_macros REGEX "^#define TBVH_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_macros}")
list(JOIN version_parts . VERSION)
project(tiny_bvh VERSION ${VERSION} LANGUAGES C)

include(tools/package/tiny_bvh-targets.cmake)
tiny_bvh_add_targets("${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/shaders" GLOBAL)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" is_top_level)
option(TINY_BVH_INSTALL "Install the same files as `make install`" ${is_top_level})

function(tiny_bvh_install_filled_in folder)
    foreach(name IN LISTS ARGN)
        configure_file(tools/package/${name} package/${name} @ONLY)
        install(FILES "${PROJECT_BINARY_DIR}/package/${name}" DESTINATION ${folder})
    endforeach()
endfunction()

if(TINY_BVH_INSTALL)
    if(APPLE)
        set(OPENCL_LIBS "-framework OpenCL")
    else()
        set(OPENCL_LIBS -lOpenCL)
    endif()
    install(FILES tiny_bvh.h tiny_ocl.h DESTINATION include)
    install(FILES traverse.cl LICENSE DESTINATION share/tiny_bvh)
    install(FILES shaders/traverse.cuh shaders/traverse.glsl shaders/traverse.hlsl DESTINATION share/tiny_bvh/shaders)
    tiny_bvh_install_filled_in(share/pkgconfig tiny_bvh.pc tiny_ocl.pc)
    tiny_bvh_install_filled_in(share/cmake/tiny_bvh
        tiny_bvh-config.cmake tiny_bvh-config-version.cmake tiny_bvh-targets.cmake)
endif()
