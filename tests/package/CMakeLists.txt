# A user's project. It takes tiny_bvh from the git repository at URL, or else from find_package with the arguments in
# WANTED, and builds the two smallest programs in the folder EXAMPLES.
cmake_minimum_required(VERSION 3.14)
project(user LANGUAGES C)

if(URL)
    include(FetchContent)
    FetchContent_Declare(tiny_bvh GIT_REPOSITORY "${URL}" GIT_TAG main)
    FetchContent_MakeAvailable(tiny_bvh)
else()
    find_package(tiny_bvh ${WANTED} REQUIRED)
    find_package(tiny_bvh REQUIRED) # as a second dependency of the project might
endif()

file(COPY "${tiny_bvh_SHADER_DIR}/" DESTINATION shaders)
get_target_property(include_path tiny_bvh::tiny_bvh INTERFACE_INCLUDE_DIRECTORIES)
if(NOT tiny_bvh_SHADER_DIR IN_LIST include_path)
    message(FATAL_ERROR "traverse.cuh is not on the include path")
endif()

add_executable(minimal "${EXAMPLES}/minimal.c")
target_link_libraries(minimal PRIVATE tiny_bvh::tiny_bvh)

if(TARGET tiny_bvh::tiny_ocl)
    add_executable(minimal_gpu "${EXAMPLES}/minimal_gpu.c")
    target_link_libraries(minimal_gpu PRIVATE tiny_bvh::tiny_ocl)
endif()
