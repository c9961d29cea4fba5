/* Loads a file as the speedtest and the examples do, and prints the nine coordinates of each triangle on a line. */
#include "support/load/load.h"
#include "support/scene.h"
#include "support/vec3.h"
#include <stdio.h>

enum { EXIT_REFUSED = 2 };

int main(int argc, char **argv) {
    scene s;
    if (!scene_load(argc > 1 ? argv[1] : NULL, &s)) {
        fprintf(stderr, "%s\n", s.error);
        return EXIT_REFUSED;
    }
    for (size_t triangle = 0; triangle < s.triangle_count; triangle++) {
        for (size_t corner = 0; corner < 3; corner++) {
            vec3 v = scene_vertex(&s, triangle, corner);
            printf("%.9g %.9g %.9g%c", v.x, v.y, v.z, corner < 2 ? ' ' : '\n');
        }
    }
    scene_free(&s);
    return 0;
}
