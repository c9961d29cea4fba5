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
    case TBVH_ERROR_INDEX:
        return "An index names a vertex past vertex_count; tbvh_check_mesh or tbvh_check_curves tells which.";
    case TBVH_ERROR_TRANSFORM:
        return "An instance's transform is singular or not finite, or only some of its key frames mirror; "
               "tbvh_check_instances or tbvh_check_scene tells which.";
    case TBVH_ERROR_INSTANCE:
        return "An instance's tree is NULL, in another layout than the scene, or a scene itself, which needs "
               "tbvh_build_scene; tbvh_check_instances tells which.";
    case TBVH_ERROR_MISMATCH: return "The tree holds another kind or number of primitives; build a new one.";
    case TBVH_ERROR_ISA: return "This processor or build lacks the instruction set in the options.";
    case TBVH_ERROR_CALLBACK: return "Custom shapes need options.shapes.intersect.";
    case TBVH_ERROR_NOT_A_TREE: return "The data is not a saved tiny_bvh tree.";
    case TBVH_ERROR_TRUNCATED: return "The saved tree is truncated.";
    case TBVH_ERROR_DAMAGED: return "The saved tree is damaged: its checksum or its structure is wrong.";
    case TBVH_ERROR_NEWER: return "The tree was saved by a newer version of tiny_bvh.";
    case TBVH_ERROR_NESTING:
        return "Instances have more than 8 levels or 2^31 - 1 paths, or a scene would hold itself or gain levels while "
               "another holds it.";
    case TBVH_ERROR_KEY_FRAMES:
        return "More than 129 key frames, or the moving parts of one tree differ in their number.";
    case TBVH_ERROR_VALUE: return "A number of the query's input is not finite, or a radius or a length is negative.";
    case TBVH_ERROR_UNSUPPORTED:
        return "The query cannot handle the curves, custom shapes or key frames that it sees, or its filter or skips.";
    default: return "Unknown status.";
    }
}

#endif
