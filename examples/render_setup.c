#include "render_setup.h"
#include "cli.h"
#include "support/camera.h"
#include "support/flags.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "support/view.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { SHARED_FLAGS = 7, MAX_BOUNCES = 4096 };

static void light_by_day(render_setup *s) {
    s->light.horizon = v3(0.85f, 1.1f, 1.5f);
    s->light.zenith = v3(0.3f, 0.6f, 1.4f);
    s->light.sun_dir = v3_unit(v3(-0.5f, 0.8f, 0.33f));
    s->light.sun = v3(2.7f, 2.3f, 1.75f);
    s->light.sun_cos = 0.9999f;
}

/* Where nothing absorbs and all light is equal, every pixel shows the sky's value. A darker one has lost paths. */
static void light_as_furnace(render_setup *s) {
    const float radiance = 0.5f;
    s->light.horizon = s->light.zenith = v3(radiance, radiance, radiance);
    s->light.sun = v3(0, 0, 0);
    for (material *m = s->materials; m < s->materials + s->world.material_count; m++)
        m->color[0] = m->color[1] = m->color[2] = m->kind == MATERIAL_EMISSIVE ? radiance : 1;
}

void setup_open(int argc, char **argv, const char *about, const flag *own_flags, size_t own_count, render_setup *out) {
    const char *path = NULL, *view = NULL;
    bool furnace = false;
    memset(out, 0, sizeof *out);
    out->output = "render.png";
    out->width = 960;
    out->height = 540;
    out->samples = 32;
    out->bounces = 6;
    flag flags[SHARED_FLAGS + MAX_OWN_FLAGS] = {
        flag_text("--output", "FILE", "the PNG file to write", &out->output),
        flag_number("--width", "in pixels", &out->width, 1, MAX_SIDE),
        flag_number("--height", "in pixels", &out->height, 1, MAX_SIDE),
        flag_number("--samples", "paths for each pixel", &out->samples, 1, MAX_SAMPLES),
        flag_number("--bounces", "the most that a path makes", &out->bounces, 0, MAX_BOUNCES),
        flag_text("--camera", "NUMBERS", "eye x,y,z, target x,y,z, up x,y,z and vertical field of view, with commas",
                  &view),
        flag_switch("--furnace", "white materials under an even sky: with enough bounces the scene vanishes",
                    &furnace)};
    memcpy(flags + SHARED_FLAGS, own_flags, own_count * sizeof(flag));
    parse_flags(argc, argv, about, flags, SHARED_FLAGS + own_count, &path);
    const char *mistake = view ? camera_parse(view, &out->view) : NULL;
    if (mistake) die("%s", mistake);

    load_scene(path, &out->world);
    memcpy(out->materials, out->world.materials, out->world.material_count * sizeof(material));
    light_by_day(out);
    if (furnace) light_as_furnace(out);
}

lens setup_lens(render_setup *s, const tbvh_bvh *bvh) {
    if (s->view.fov == 0) s->view = scene_camera(&s->world, bvh);
    return camera_lens(&s->view, s->width, s->height);
}

/* As on film, highlights approach white and never clip. */
static float expose(float radiance) { return 1 - expf(-radiance); }

void setup_save(const render_setup *s, vec3 *sums, double seconds) {
    const size_t pixels = (size_t)s->width * s->height;
    for (size_t i = 0; i < pixels; i++) {
        const vec3 mean = v3_scale(sums[i], 1 / (float)s->samples);
        sums[i] = v3(expose(mean.x), expose(mean.y), expose(mean.z));
    }
    save_png(s->output, sums, s->width, s->height);
    printf("%s: %u x %u, %u samples a pixel in %.3f s, %.2f million paths a second\n", s->output, s->width, s->height,
           s->samples, seconds, 1e-6 * (double)pixels * s->samples / seconds);
}
