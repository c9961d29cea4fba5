/* tinyobjloader reads the vertices and the polygons. It splits concave polygons wrongly, so they go on to Assimp as a
 * binary PLY file in memory. */
#include <algorithm>
#include <climits>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <new>
#include <sstream>
#include <string>
#include <tiny_obj_loader.h>

extern "C" {
#include "fill.h"
#include "import.h"
#include "prepare.h"
#include "support/scene.h"
}

struct ply_records {
    std::string vertices, faces;
    size_t vertex_count, face_count;
};

/* tinyobjloader reads a missing or bad coordinate as 0, and so too NaN, which therefore becomes an infinity here. */
static bool check_vertex(std::string &line) {
    char *end = &line[1];
    bool finite = true;
    for (int axis = 0; axis < 3; axis++) {
        const char *start = end;
        finite &= std::isfinite(strtod(start, &end));
        if (end == start || !strchr(" \t", *end)) return false;
    }
    if (!finite) line = "v 1e99 1e99 1e99";
    return true;
}

/* tinyobjloader knows no decimal commas, continued lines or comments after a face. */
static bool tidy_lines(const char *at, std::ostream &text, scene *s) {
    for (std::string line; *(at += strspn(at, " \t\r\n"));) {
        size_t length = strcspn(at, "\r\n");
        line.append(at, length);
        at += length;
        line.resize(line[0] == '#' ? 0 : std::min({line.find(" #"), line.find("\t#"), line.size()}));
        if (!line.empty() && line.back() == '\\') {
            line.back() = ' ';
            continue;
        }
        std::replace(line.begin(), line.end(), ',', '.');
        if (line[0] == 'v' && strchr(" \t", line[1]) && !check_vertex(line))
            return scene_fail(s, "a vertex needs three numbers, and '%.200s' lacks them", line.c_str());
        text << line << '\n';
        line.clear();
    }
    return true;
}

template <typename number> static void append(std::string &bytes, number value) {
    uint32_t word;
    memcpy(&word, &value, sizeof word);
    for (int shift = 0; shift < 32; shift += 8) bytes += (char)(word >> shift);
}

static void add_vertex(void *records, float x, float y, float z, float /* weight */) {
    ply_records &ply = *(ply_records *)records;
    for (float coordinate : {x, y, z}) append(ply.vertices, coordinate);
    ply.vertex_count++;
}

/* Indices count from 1, or back from the latest vertex. Assimp refuses those that are out of range. */
static void add_face(void *records, tinyobj::index_t *corners, int count) {
    ply_records &ply = *(ply_records *)records;
    if (count < 3) return;
    append(ply.faces, count);
    for (int i = 0; i < count; i++) {
        int index = corners[i].vertex_index;
        append(ply.faces, (uint32_t)index + (index < 0 ? (uint32_t)ply.vertex_count : UINT32_MAX));
    }
    ply.face_count++;
}

static bool convert_to_ply(const char *bytes, std::string &file, scene *s) {
    std::stringstream text;
    text.exceptions(std::ios::badbit);
    if (!tidy_lines(bytes, text, s)) return false;
    ply_records ply = {};
    tinyobj::callback_t callbacks;
    callbacks.vertex_cb = add_vertex;
    callbacks.index_cb = add_face;
    tinyobj::LoadObjWithCallback(text, callbacks, &ply);
    if (ply.vertex_count == 0 || ply.face_count == 0) return scene_fail(s, "it holds no triangles");
    file = "ply\nformat binary_little_endian 1.0\nelement vertex " + std::to_string(ply.vertex_count) +
           "\nproperty float x\nproperty float y\nproperty float z\nelement face " + std::to_string(ply.face_count) +
           "\nproperty list uint uint vertex_indices\n" PLY_HEADER_END + ply.vertices + ply.faces;
    return file.size() < UINT_MAX || scene_fail(s, "it is too large: its mesh takes 4 GiB or more");
}

bool scene_import_obj(const char *bytes, scene *s) try {
    std::string file;
    return convert_to_ply(bytes, file, s) && scene_import(".ply", file.data(), file.size(), s);
} catch (const std::bad_alloc &) {
    return scene_fail(s, "out of memory");
}
