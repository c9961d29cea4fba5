/* The readers of scenes, on any bytes: a message, or a sound scene. From .bin it holds just what the bytes do. */
/* NOLINTBEGIN(bugprone-suspicious-include): these files alone need neither Assimp nor stb */
#include "support/load/bin.c"
#include "support/load/faces.c"
#include "support/load/fill.c"
#include "support/load/obj.c"
#include "support/load/ply.c"
#include "support/load/ply_header.c"
#include "support/load/polygon.c"
#include "support/load/stl.c"
#include "support/load/words.c"
#include "support/scene.c"
/* NOLINTEND(bugprone-suspicious-include) */

static void check_scene(const uint8_t *bytes, size_t size) {
    scene s;
    memset(&s, 0, sizeof s);
    if (!scene_finish(&s, scene_decode_bin(bytes, size, &s))) {
        if (!s.error[0] || s.vertices || s.triangle_count) abort();
        return;
    }
    if (size != 4 + 48 * s.triangle_count || !v3_finite(s.lo) || !v3_finite(s.hi)) abort();
    for (size_t i = 0; i < 3 * s.triangle_count; i++) {
        uint32_t words[3];
        if (s.indices[i] >= s.vertex_count || s.triangle_materials[i / 3] >= s.material_count) abort();
        memcpy(words, &s.vertices[s.indices[i]], sizeof words);
        for (size_t k = 0; k < 3; k++)
            if (words[k] != little_endian_word(bytes + 4 + 16 * i + 4 * k)) abort();
    }
    scene_free(&s);
}

static void check_mesh(scene *s, bool filled) {
    if (!scene_finish(s, filled) && !s->error[0]) abort();
    for (size_t i = 0; i < 3 * s->triangle_count; i++)
        if (s->indices[i] >= s->vertex_count) abort();
    scene_free(s);
    memset(s, 0, sizeof *s);
}

/* OBJ, PLY and STL see the same bytes, after a start that chance would seldom give. */
static void check_other_formats(const char *start, const uint8_t *bytes, size_t size) {
    size_t start_size = strlen(start), whole_size = start_size + size;
    char *text = (char *)calloc(whole_size + 1, 1);
    if (!text) return;
    memcpy(text, start, start_size + 1);
    if (size) memcpy(text + start_size, bytes, size);
    scene s;
    memset(&s, 0, sizeof s);
    check_mesh(&s, scene_decode_obj(text, whole_size, &s));
    check_mesh(&s, scene_decode_ply(text, whole_size, &s));
    if (!scene_prepare_stl(text, &whole_size, &s) && !s.error[0]) abort();
    free(text);
}

#define PLY_ELEMENTS                                                                                                   \
    "element vertex 5\nproperty char x\nproperty char y\nproperty char z\nelement face 2\nproperty list uchar char "   \
    "vertex_indices\n"

static const char *const starts[] = {
    "",
    "v 0 0 0\nv 2 0 0\nv 2 2 0\nv 1 1 0\nv 0 2 0\nf 1 2 3 4 ",
    "format ascii\n" PLY_ELEMENTS "end_header\n0 0 0\n2 0 0\n2 2 0\n1 1 0\n",
    "format binary_big_endian\n" PLY_ELEMENTS "end_header\n",
};

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    check_scene(bytes, size);
    for (size_t i = 0; i < COUNT(starts); i++) check_other_formats(starts[i], bytes, size);
    if (size < 4) return 0;

    /* Again with a count that fits, which chance would seldom give. */
    size_t count = (size - 4) / 48;
    uint8_t *mended = (uint8_t *)malloc(4 + 48 * count);
    if (!mended) return 0;
    memcpy(mended, bytes, 4 + 48 * count);
    for (size_t i = 0; i < 4; i++) mended[i] = (uint8_t)(count >> 8 * i);
    check_scene(mended, 4 + 48 * count);
    free(mended);
    return 0;
}
