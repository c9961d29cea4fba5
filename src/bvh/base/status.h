/* ---- The version, and the texts of the statuses ---- */
#ifndef TBVHI_BASE_STATUS_H
#define TBVHI_BASE_STATUS_H

#include "../api.h"

TBVH_API uint32_t tbvh_version(void) { return TBVH_VERSION; }

TBVH_API const char *tbvh_status_text(tbvh_status status) {
    switch (status) {
    case TBVH_OK: return "No error.";
    case TBVH_ERROR_ARGUMENT:
        return "A pointer is NULL or misaligned, or an option, stride or index size has no meaning.";
    case TBVH_ERROR_MEMORY: return "Out of memory.";
    case TBVH_ERROR_TOO_LARGE: return "More than 250,000,000 primitives, or more bytes than can be addressed.";
    case TBVH_ERROR_INDEX: return "A triangle names a vertex past vertex_count; tbvh_check_mesh tells which.";
    case TBVH_ERROR_TRANSFORM:
        return "An instance's transform is singular or not finite; tbvh_check_instances tells which.";
    case TBVH_ERROR_INSTANCE:
        return "An instance's tree is NULL, instanced or in another layout than the scene; tbvh_check_instances tells "
               "which.";
    case TBVH_ERROR_MISMATCH: return "The tree holds another kind or number of primitives; build a new one.";
    case TBVH_ERROR_ISA: return "This processor or build lacks the instruction set in the options.";
    case TBVH_ERROR_CALLBACK: return "Custom shapes need options.shapes.intersect.";
    case TBVH_ERROR_NOT_A_TREE: return "The data is not a saved tiny_bvh tree.";
    case TBVH_ERROR_TRUNCATED: return "The saved tree is truncated.";
    case TBVH_ERROR_DAMAGED: return "The saved tree is damaged: its checksum or its structure is wrong.";
    case TBVH_ERROR_NEWER: return "The tree was saved by a newer version of tiny_bvh.";
    default: return "Unknown status.";
    }
}

#endif
