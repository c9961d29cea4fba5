/* ---- Statuses, and OpenCL's error codes ---- */
#ifndef TOCLI_BASE_STATUS_H
#define TOCLI_BASE_STATUS_H

#include "../api.h"

TOCL_API const char *tocl_status_text(tocl_status status) {
    switch (status) {
    case TOCL_OK: return "no error";
    case TOCL_ERROR_ARGUMENT: return "an argument is NULL or has a value that it cannot have";
    case TOCL_ERROR_MEMORY: return "the host is out of memory: close other programs, or use a smaller scene";
    case TOCL_ERROR_DEVICE_MEMORY:
        return "the device is out of memory: close other programs that use it, or use a smaller scene or the CWBVH "
               "layout";
    case TOCL_ERROR_NO_PLATFORM:
        return "no OpenCL platform was found: install your GPU's OpenCL driver, or PoCL to run on the CPU (Debian and "
               "Ubuntu: pocl-opencl-icd)";
    case TOCL_ERROR_NO_DEVICE:
        return "no device with OpenCL 1.2 and a compiler was found: check that the GPU's driver is loaded and that you "
               "may use it (on Linux, the groups render and video), or install PoCL to run on the CPU";
    case TOCL_ERROR_NO_MATCH:
        return "no OpenCL device matches the one asked for (by option, or in TINY_OCL_DEVICE): give its number in the "
               "list of devices, gpu, cpu, or a part of its name";
    case TOCL_ERROR_LAYOUT:
        return "a device cannot trace TBVH_LAYOUT_CPU: build the tree with the layout that tocl_best_layout gives";
    case TOCL_ERROR_BUILD: return "an OpenCL program did not compile: tocl_last_error has the compiler's log";
    case TOCL_ERROR_WRONG_HITS: return "the device gives wrong hits with every setting: try a newer driver";
    case TOCL_ERROR_OPENCL:
        return "an OpenCL call failed: check that the driver works and that no other program has the device to itself";
    }
    return "unknown status";
}

/* Names the error codes that the driver or the caller's arguments can cause. */
static const char *tocli_code_name(cl_int code) {
#define TOCLI_CODE(name)                                                                                               \
    case name: return #name
    switch (code) {
        TOCLI_CODE(CL_DEVICE_NOT_AVAILABLE);
        TOCLI_CODE(CL_COMPILER_NOT_AVAILABLE);
        TOCLI_CODE(CL_MEM_OBJECT_ALLOCATION_FAILURE);
        TOCLI_CODE(CL_OUT_OF_RESOURCES);
        TOCLI_CODE(CL_OUT_OF_HOST_MEMORY);
        TOCLI_CODE(CL_PROFILING_INFO_NOT_AVAILABLE);
        TOCLI_CODE(CL_MAP_FAILURE);
        TOCLI_CODE(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
        TOCLI_CODE(CL_INVALID_VALUE);
        TOCLI_CODE(CL_INVALID_CONTEXT);
        TOCLI_CODE(CL_INVALID_COMMAND_QUEUE);
        TOCLI_CODE(CL_INVALID_MEM_OBJECT);
        TOCLI_CODE(CL_INVALID_ARG_VALUE);
        TOCLI_CODE(CL_INVALID_ARG_SIZE);
        TOCLI_CODE(CL_INVALID_WORK_GROUP_SIZE);
        TOCLI_CODE(CL_INVALID_GLOBAL_WORK_SIZE);
        TOCLI_CODE(CL_INVALID_EVENT_WAIT_LIST);
        TOCLI_CODE(CL_INVALID_EVENT);
        TOCLI_CODE(CL_INVALID_OPERATION);
        TOCLI_CODE(CL_INVALID_BUFFER_SIZE);
    default: return "an error";
    }
#undef TOCLI_CODE
}

static tocl_status tocli_status_of_error(cl_int code) {
    if (code == CL_OUT_OF_HOST_MEMORY) return TOCL_ERROR_MEMORY;
    if (code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_INVALID_BUFFER_SIZE) return TOCL_ERROR_DEVICE_MEMORY;
    return TOCL_ERROR_OPENCL;
}

#endif
