# find_package(tiny_bvh [COMPONENTS tiny_ocl]) reads this from PREFIX/share/cmake/tiny_bvh.
include("${CMAKE_CURRENT_LIST_DIR}/tiny_bvh-targets.cmake")
get_filename_component(tiny_bvh_INCLUDE_DIR "${CMAKE_CURRENT_LIST_DIR}/../../../include" ABSOLUTE)
get_filename_component(tiny_bvh_shaders "${CMAKE_CURRENT_LIST_DIR}/../../tiny_bvh/shaders" ABSOLUTE)
tiny_bvh_add_targets("${tiny_bvh_INCLUDE_DIR}" "${tiny_bvh_shaders}")

foreach(tiny_bvh_component IN LISTS tiny_bvh_FIND_COMPONENTS)
    if(TARGET tiny_bvh::${tiny_bvh_component})
        set(tiny_bvh_${tiny_bvh_component}_FOUND TRUE)
    elseif(tiny_bvh_FIND_REQUIRED_${tiny_bvh_component})
        set(tiny_bvh_FOUND FALSE)
        set(tiny_bvh_NOT_FOUND_MESSAGE "${tiny_bvh_component} is not available. The components are tiny_bvh and \
tiny_ocl, which needs the OpenCL headers and loader (on Debian: ocl-icd-opencl-dev).")
    endif()
endforeach()
