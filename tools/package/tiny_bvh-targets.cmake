# Defines the header-only targets over the folders `headers` and `shaders`: tiny_bvh::tiny_bvh, and tiny_bvh::tiny_ocl
# if OpenCL is found. Further arguments go to add_library. The targets name libraries rather than Threads::Threads and
# OpenCL::OpenCL, which a parent project could not see. For the same reason, tiny_bvh_SHADER_DIR is in the cache.
function(tiny_bvh_add_targets headers shaders)
    if(NOT TARGET tiny_bvh::tiny_bvh)
        add_library(tiny_bvh::tiny_bvh INTERFACE IMPORTED ${ARGN})
        target_include_directories(tiny_bvh::tiny_bvh INTERFACE "${headers}" "${shaders}")
        set(tiny_bvh_SHADER_DIR "${shaders}" CACHE INTERNAL "The folder of traverse.cuh, .glsl and .hlsl")
        if(UNIX AND NOT EMSCRIPTEN)
            find_package(Threads REQUIRED)
            target_link_libraries(tiny_bvh::tiny_bvh INTERFACE m ${CMAKE_THREAD_LIBS_INIT})
        endif()
    endif()

    find_package(OpenCL QUIET)
    if(OpenCL_FOUND AND NOT TARGET tiny_bvh::tiny_ocl)
        add_library(tiny_bvh::tiny_ocl INTERFACE IMPORTED ${ARGN})
        target_include_directories(tiny_bvh::tiny_ocl INTERFACE ${OpenCL_INCLUDE_DIRS})
        target_link_libraries(tiny_bvh::tiny_ocl INTERFACE tiny_bvh::tiny_bvh ${OpenCL_LIBRARIES})
    endif()
endfunction()
