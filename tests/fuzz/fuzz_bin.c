/* The .bin reader, on any bytes: a message, or a scene that holds just what the bytes do. */
/* NOLINTBEGIN(bugprone-suspicious-include): these files alone need neither Assimp nor stb */
#include "support/load/bin.c"
#include "support/load/fill.c"
#include "support/load/prepare.c"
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

/* The steps that prepare PLY and STL see the same untrusted bytes, after a start that chance would seldom give. */
static void check_preparing(const char *start, const uint8_t *bytes, size_t size) {
    size_t start_size = strlen(start), ply_size = start_size + size, stl_size = ply_size;
    char *text = (char *)calloc(ply_size + 1, 1), *copy = NULL;
    if (!text) return;
    memcpy(text, start, start_size + 1);
    if (size) memcpy(text + start_size, bytes, size);
    scene s;
    scene_prepare_ply(text, &ply_size, &copy, &s);
    scene_prepare_stl(text, &stl_size, &s);
    free(copy);
    free(text);
}

#define PLY_ELEMENTS "element face 1\nproperty list uchar char vertex_indices\nelement vertex 2\nproperty char x\n"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    check_scene(bytes, size);
    check_preparing("", bytes, size);
    check_preparing("format ascii\n" PLY_ELEMENTS "end_header\n", bytes, size);
    check_preparing(PLY_ELEMENTS "end_header\n", bytes, size);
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
