#include "import.h"
#include "fill.h"
#include "support/scene.h"
#include "support/vec3.h"
#include <stddef.h>

#ifdef SUPPORT_NO_ASSIMP

bool scene_import(const char *path, const char *bytes, size_t size, scene *s) {
    (void)path, (void)bytes, (void)size;
    return scene_fail(s, "this program was built without Assimp, and reads only .bin scenes");
}

bool scene_import_obj(const char *bytes, scene *s) { return scene_import(NULL, bytes, 0, s); }

#else

#include <assimp/cimport.h>
#include <assimp/postprocess.h>
#include <assimp/scene.h>
#include <limits.h>
#include <string.h>

static bool copy_meshes(const struct aiScene *source, scene *s) {
    size_t vertices = 0, triangles = 0;
    for (unsigned m = 0; m < source->mNumMeshes; m++) {
        const struct aiMesh *mesh = source->mMeshes[m];
        vertices += mesh->mNumVertices;
        for (unsigned f = 0; f < mesh->mNumFaces; f++) triangles += mesh->mFaces[f].mNumIndices == 3;
    }
    if (!scene_reserve(s, vertices, triangles)) return false;
    for (unsigned m = 0; m < source->mNumMeshes; m++) {
        const struct aiMesh *mesh = source->mMeshes[m];
        size_t base = s->vertex_count;
        for (unsigned v = 0; v < mesh->mNumVertices; v++)
            s->vertices[s->vertex_count++] = v3(mesh->mVertices[v].x, mesh->mVertices[v].y, mesh->mVertices[v].z);
        for (unsigned f = 0; f < mesh->mNumFaces; f++) {
            const unsigned *corners = mesh->mFaces[f].mIndices;
            if (mesh->mFaces[f].mNumIndices == 3)
                scene_add_triangle(s, base + corners[0], base + corners[1], base + corners[2], 0);
        }
    }
    return true;
}

bool scene_import(const char *path, const char *bytes, size_t size, scene *s) {
    unsigned steps = aiProcess_ValidateDataStructure | aiProcess_Triangulate | aiProcess_PreTransformVertices;
    const struct aiScene *source = bytes && size < UINT_MAX
                                       ? aiImportFileFromMemory(bytes, (unsigned)size, steps, strrchr(path, '.') + 1)
                                       : aiImportFile(path, steps);
    if (!source) return scene_fail(s, "Assimp cannot read it: %s", aiGetErrorString());
    bool ok = copy_meshes(source, s);
    aiReleaseImport(source);
    return ok;
}

#endif
