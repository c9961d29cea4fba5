/* Work from several threads at once, for ThreadSanitizer to watch: `make test-races`. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>

enum { THREADS = 4, RAYS = 1024 };

typedef struct worker {
    const backend *shared;
    const tbvh_ray *rays;
    tbvh_hit hits[RAYS];
    size_t sum; /* of all the other answers */
} worker;

static void *query_everything(void *argument) {
    worker *me = (worker *)argument;
    const tbvh_bvh *bvh = me->shared->trees.root;
    tbvh_query query = query_on_threads(2);
    query.time = 0.4f;
    me->sum = tbvh_intersect_batch(bvh, me->rays, RAYS, me->hits, &query);
    tbvh_surface *surfaces = NEW(tbvh_surface, RAYS); /* All threads ask for the first time at once. */
    me->sum += tbvh_get_surface_batch(bvh, me->hits, RAYS, surfaces, &query);
    for (size_t i = 0; i < RAYS; i++) me->sum += surfaces[i].normal[0] > 0;
    free(surfaces);
    float winding = 0;
    me->sum += tbvh_winding_number(bvh, me->rays[0].origin, &winding, &query);
    me->sum += (size_t)(1000 * fabsf(winding));
    tbvh_bvh *copy;
    if (tbvh_convert(bvh, &me->shared->options, &copy) == TBVH_OK) me->sum += stats_of(copy).nodes;
    tbvh_free(copy);
    for (size_t i = 0; i < RAYS; i += 16) {
        const tbvh_sphere sphere = sphere_at(load(me->rays[i].origin), 3);
        tbvh_point point;
        size_t crossed = 0, touched = 0;
        tbvh_intersect_all(bvh, &me->rays[i], NULL, 0, &crossed, NULL);
        tbvh_overlap_sphere(bvh, &sphere, NULL, 0, &touched, NULL);
        me->sum +=
            crossed + touched + tbvh_occluded(bvh, &me->rays[i]) + tbvh_closest_point(bvh, &sphere, &point, NULL);
    }
    const size_t size = tbvh_save(bvh, NULL, 0);
    void *file = NEW(char, size);
    me->sum += tbvh_save(bvh, file, size) + stats_of(bvh).nodes;
    free(file);
    return NULL;
}

/* Each scene takes and gives up a share of the same trees. */
static void *build_scenes(void *argument) {
    worker *me = (worker *)argument;
    const geometry *g = me->shared->geom;
    tbvh_instance instances[8];
    for (size_t i = 0; i < COUNT(instances); i++)
        tbvh_get_instance(me->shared->trees.root, i % g->instance_count, &instances[i]);
    me->sum = 0;
    for (int round = 0; round < 20; round++) {
        tbvh_bvh *scene;
        const tbvh_options *options = &me->shared->options;
        if ((g->general ? tbvh_build_scene(instances, NULL, COUNT(instances), options, &scene)
                        : tbvh_build_instances(instances, COUNT(instances), options, &scene)) != TBVH_OK)
            break;
        me->sum += (g->general ? tbvh_update_scene(scene, instances, NULL, 3)
                               : tbvh_update_instances(scene, instances, 3)) == TBVH_OK;
        tbvh_intersect_batch(scene, me->rays, 64, me->hits, NULL);
        tbvh_free(scene);
    }
    return NULL;
}

static void expect_the_same_from_each_thread(int kind, void *(*job)(void *)) {
    geometry *g = geometry_sample(kind, 200, 1);
    const ray_list list = mixed_rays(g, RAYS, 8, 1);
    worker *workers = NEW(worker, THREADS + 1), *alone = &workers[THREADS];
    for (backend b = backends(g, ON_THE_CPU); backend_next(&b);) {
        if (g->general && b.options.quality != TBVH_QUALITY_DEFAULT) continue;
        pthread_t threads[THREADS];
        for (int i = 0; i <= THREADS; i++) {
            workers[i].shared = &b;
            workers[i].rays = list.rays;
            if (i < THREADS) REQUIRE(pthread_create(&threads[i], NULL, job, &workers[i]) == 0);
        }
        for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
        job(alone);
        for (int i = 0; i < THREADS; i++)
            CHECK(alone->sum > 0 && workers[i].sum == alone->sum &&
                  same_bytes(workers[i].hits, alone->hits, sizeof alone->hits));
    }
    free(workers);
    free(list.rays);
    geometry_free(g);
}

static void queries_share_a_mesh(void) { expect_the_same_from_each_thread(SAMPLE_MESH, query_everything); }
static void queries_share_a_scene(void) { expect_the_same_from_each_thread(SAMPLE_MIXED, query_everything); }
static void scenes_share_their_trees(void) { expect_the_same_from_each_thread(SAMPLE_INSTANCES, build_scenes); }
static void queries_share_every_feature(void) { expect_the_same_from_each_thread(SAMPLE_COMBINED, query_everything); }
static void scenes_share_inner_scenes(void) { expect_the_same_from_each_thread(SAMPLE_NESTED, build_scenes); }

static void threaded_lists(void) {
    for (int kind = SAMPLE_MESH_LIST; kind <= SAMPLE_CURVES; kind++) {
        geometry *g = geometry_sample(kind, THREADED_SIZE * 5 / 4, 1);
        tbvh_options options = options_for(kind % LAYOUTS, 0);
        options.threads = THREADS;
        tree_set built, converted;
        REQUIRE(tree_set_build(&built, g, options) == TBVH_OK);
        options.layout = TBVH_LAYOUT_CWBVH;
        CHECK(tree_set_refit(&built, g) == TBVH_OK);
        CHECK(tree_set_convert(&converted, built.root, g, options) == TBVH_OK);
        tree_set_free(&built);
        tree_set_free(&converted);
        geometry_free(g);
    }
}

static void threaded_builds_refits_and_loads(void) {
    geometry *geoms[] = {geometry_of(mesh_ball(70, 0.3)), geometry_instanced()};
    mesh_absorb(&geoms[0]->objects[0].triangles, mesh_slivers(100, 1));
    geometry_add_mesh(geoms[1], mesh_cube(1));
    rng r = 1;
    for (int i = 0; i < THREADED_SIZE; i++)
        geometry_add_instance(geoms[1], 0, stretched(xyz(1, 1, 1), i ? random_point(&r, 500) : xyz(0, 0, 0)), 0);
    const tbvh_ray ray = ray_along(xyz(0, 0, 0), xyz(1, 2, 3));
    for (int i = 0; i < 2 * LAYOUTS; i++) {
        const geometry *g = geoms[i / LAYOUTS];
        tbvh_options options = options_for(i % LAYOUTS, i % QUALITIES);
        options.threads = THREADS;
        tree_set built, loaded;
        REQUIRE(tree_set_build(&built, g, options) == TBVH_OK);
        CHECK(tree_set_refit(&built, g) == TBVH_OK);
        const bytes file = saved(built.root);
        CHECK(tree_set_load(&loaded, file, g, options) == TBVH_OK && tbvh_occluded(loaded.root, &ray));
        free(file.data);
        tree_set_free(&built);
        tree_set_free(&loaded);
    }
    geometry_free(geoms[0]);
    geometry_free(geoms[1]);
}

enum { OUTER_TASKS = 8, INNER_TASKS = 50, POOL_ROUNDS = 200 };

typedef struct pool_user {
    tbvh_tasks tasks;
    unsigned calls[OUTER_TASKS][INNER_TASKS];
} pool_user;

static void count_call(void *calls, unsigned index) { ((unsigned *)calls)[index]++; }

static void run_inner_tasks(void *job, unsigned index) {
    pool_user *user = (pool_user *)job;
    user->tasks.run(user->tasks.user, count_call, user->calls[index], INNER_TASKS);
}

static void *run_outer_tasks(void *job) {
    const pool_user *user = (const pool_user *)job;
    for (int round = 0; round < POOL_ROUNDS; round++)
        user->tasks.run(user->tasks.user, run_inner_tasks, job, OUTER_TASKS);
    return NULL;
}

static void threads_and_their_tasks_share_a_pool(void) {
    static pool_user users[THREADS];
    pthread_t threads[THREADS];
    tbvh_pool *pool;
    REQUIRE(tbvh_create_pool(0, NULL, &pool) == TBVH_OK);
    for (int i = 0; i < THREADS; i++) {
        users[i].tasks = tbvh_pool_tasks(pool);
        REQUIRE(pthread_create(&threads[i], NULL, run_outer_tasks, &users[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        for (int task = 0; task < OUTER_TASKS * INNER_TASKS; task++)
            CHECK(users[i].calls[task / INNER_TASKS][task % INNER_TASKS] == POOL_ROUNDS);
    }
    tbvh_free_pool(pool);
}

int main(void) {
    RUN(threads_and_their_tasks_share_a_pool);
    RUN(queries_share_a_mesh);
    RUN(queries_share_a_scene);
    RUN(scenes_share_their_trees);
    RUN(queries_share_every_feature);
    RUN(scenes_share_inner_scenes);
    RUN(threaded_lists);
    RUN(threaded_builds_refits_and_loads);
    return check_summary();
}
