/* The path tracer of path_tracer.c on many machines. Rank 0 reads the scene, builds the tree and broadcasts both. Then
 * every rank takes a tile whenever it is free, and renders it with all its threads.
 *
 * Structs cross as bytes, so all machines need the same byte order and word size. MPI ends the job if one of its own
 * calls fails, so their results are not checked. */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L /* for nanosleep */
#endif
#include "cli.h"
#include "paths.h"
#include "render_setup.h"
#include "support/flags.h"
#include "support/macros.h"
#include "support/scene.h"
#include "support/system.h"
#include "support/vec3.h"
#include "tiles.h"
#include "tiny_bvh.h"
#include <errno.h>
#include <mpi.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ROOT = 0 };
enum { TAG_TILE, TAG_SUMS };
enum { PIXELS_PER_CHUNK = 16, LEAST_CHUNKS_PER_THREAD = 4 };
enum { BROADCAST_BYTES = 1 << 20, NAP_NANOSECONDS = 100000 };

typedef struct machine {
    char name[MPI_MAX_PROCESSOR_NAME];
    unsigned threads;
} machine;

/* What every rank has. */
typedef struct renderer {
    int rank, rank_count;
    unsigned threads; /* 0 = one for each processor of the rank */
    render_setup setup;
    tbvh_bvh *bvh;
    path_tracer tracer;
} renderer;

/* What only the root has. */
typedef struct frame {
    const renderer *root;
    machine *machines; /* one for each rank */
    tile_dealer dealer;
    vec3 *sums;
} frame;

/* MPI's blocking calls spin. A long wait polls and naps instead, which leaves the core to threads that have work. */
static void nap(void) {
    const struct timespec length = {0, NAP_NANOSECONDS};
    nanosleep(&length, NULL);
}

/* ---- Starting and stopping ---- */

/* The root tells the others whether there is a frame to render, and all return its answer. */
static bool agree_to_render(bool answer) {
    int agreed = answer, arrived = 0;
    MPI_Request request;
    MPI_Ibcast(&agreed, 1, MPI_INT, ROOT, MPI_COMM_WORLD, &request);
    for (; !arrived; nap()) MPI_Request_get_status(request, &arrived, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return agreed != 0;
}

static bool others_await_root;

/* The examples exit after --help or an error, and no rank may be left waiting then. Bad input is found before the
 * others have started, so they can be sent home. A later failure aborts the job. */
static void leave_job(void) {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized) return;
    if (!others_await_root) MPI_Abort(MPI_COMM_WORLD, 1);
    agree_to_render(false);
    MPI_Finalize();
}

/* This finds a wrong path before many machines have worked for nothing. A file that exists stays as it is. */
static void check_writable(const char *path) {
    FILE *file = fopen(path, "ab");
    if (!file) die("cannot write %s: %s", path, strerror(errno));
    fclose(file);
}

static void read_and_build(renderer *r, int argc, char **argv) {
    const flag flags[] = {flag_number("--threads", "of each rank (default one for each processor that it may use)",
                                      &r->threads, 1, MAX_THREADS)};
    others_await_root = true;
    setup_open(argc, argv, "Path traces a scene file, or the built-in hall, on the CPUs of an MPI job.", flags,
               COUNT(flags), &r->setup);
    check_writable(r->setup.output);
    r->bvh = build_tree(&r->setup.world, r->threads);
    r->tracer.optics = setup_lens(&r->setup, r->bvh);
    others_await_root = false;
}

/* ---- Sharing the scene ---- */

/* MPI counts in ints, and a tree may have more than 2^31 bytes, so the data goes in pieces. */
static void broadcast(void *data, size_t size) {
    for (size_t done = 0; done < size; done += BROADCAST_BYTES) {
        const int piece = size - done < BROADCAST_BYTES ? (int)(size - done) : BROADCAST_BYTES;
        MPI_Bcast((char *)data + done, piece, MPI_BYTE, ROOT, MPI_COMM_WORLD);
    }
}

/* Returns `array` on the root, and a new copy of the root's on the others. */
static void *share_array(const renderer *r, void *array, size_t count, size_t size) {
    if (r->rank != ROOT) array = allocate(count, size);
    broadcast(array, count * size);
    return array;
}

/* Shading needs the triangles and their materials. The pointers in the root's setup mean nothing to the others. */
static void share_setup(renderer *r) {
    broadcast(&r->threads, sizeof r->threads);
    broadcast(&r->tracer.optics, sizeof r->tracer.optics);
    broadcast(&r->setup, sizeof r->setup);
    scene *world = &r->setup.world;
    world->vertices = (vec3 *)share_array(r, world->vertices, world->vertex_count, sizeof(vec3));
    world->indices = (uint32_t *)share_array(r, world->indices, world->triangle_count, 3 * sizeof(uint32_t));
    world->triangle_materials = (uint8_t *)share_array(r, world->triangle_materials, world->triangle_count, 1);
    world->materials = r->setup.materials;
    if (r->rank != ROOT) r->setup.output = NULL;
}

static void share_tree(renderer *r) {
    size_t size = r->rank == ROOT ? tbvh_save(r->bvh, NULL, 0) : 0;
    broadcast(&size, sizeof size);
    char *saved = NEW(char, size);
    if (r->rank == ROOT) tbvh_save(r->bvh, saved, size);
    broadcast(saved, size);
    if (r->rank != ROOT) check_bvh(tbvh_load(saved, size, NULL, &r->bvh));
    free(saved);
}

/* Returns a new array with an entry for each rank on the root, and NULL on the others. */
static machine *gather_machines(const renderer *r) {
    machine own = ZERO, *all = r->rank == ROOT ? NEW(machine, (size_t)r->rank_count) : NULL;
    int length = 0;
    MPI_Get_processor_name(own.name, &length);
    own.threads = r->threads;
    MPI_Gather(&own, sizeof own, MPI_BYTE, all, sizeof own, MPI_BYTE, ROOT, MPI_COMM_WORLD);
    return all;
}

/* ---- Rendering ---- */

typedef struct tile_job {
    const path_tracer *tracer;
    size_t first_pixel;
    vec3 *sums;
} tile_job;

static void render_chunk(void *argument, size_t begin, size_t end, unsigned thread) {
    const tile_job *job = (const tile_job *)argument;
    (void)thread;
    for (size_t i = begin; i < end; i++) job->sums[i] = trace_pixel(job->tracer, job->first_pixel + i);
}

/* `sums` receives just the tile. */
static void render_tile(const renderer *r, tile part, vec3 *sums) {
    tile_job job = {&r->tracer, part.first, sums};
    parallel_for(r->threads, part.count, PIXELS_PER_CHUNK, render_chunk, &job);
}

/* Even the largest picture has fewer floats than an int can count. */
static int floats_in(tile part) { return 3 * (int)part.count; }

static void work_for_root(const renderer *r) {
    for (;;) {
        tile part;
        MPI_Recv(&part, sizeof part, MPI_BYTE, ROOT, TAG_TILE, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (part.count == 0) return;
        vec3 *sums = NEW(vec3, part.count);
        render_tile(r, part, sums);
        MPI_Send(sums, floats_in(part), MPI_FLOAT, ROOT, TAG_SUMS, MPI_COMM_WORLD);
        free(sums);
    }
}

/* Returns whether the rank now has work. An empty tile tells it to stop. */
static bool send_tile(tile part, int rank) {
    MPI_Send(&part, sizeof part, MPI_BYTE, rank, TAG_TILE, MPI_COMM_WORLD);
    return part.count > 0;
}

static int await_finished_rank(void) {
    for (;; nap()) {
        int arrived = 0;
        MPI_Status status;
        MPI_Iprobe(MPI_ANY_SOURCE, TAG_SUMS, MPI_COMM_WORLD, &arrived, &status);
        if (arrived) return status.MPI_SOURCE;
    }
}

static void serve_other_ranks(frame *f) {
    int busy = 0;
    for (int rank = ROOT + 1; rank < f->root->rank_count; rank++)
        if (send_tile(first_tile(&f->dealer, (size_t)rank), rank)) busy++;
    while (busy > 0) {
        const int rank = await_finished_rank();
        const tile part = f->dealer.workers[rank].current;
        MPI_Recv(f->sums + part.first, floats_in(part), MPI_FLOAT, rank, TAG_SUMS, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (!send_tile(next_tile(&f->dealer, (size_t)rank), rank)) busy--;
    }
}

static void *render_own_tiles(void *argument) {
    frame *f = (frame *)argument;
    for (tile part = first_tile(&f->dealer, ROOT); part.count > 0; part = next_tile(&f->dealer, ROOT))
        render_tile(f->root, part, f->sums + part.first);
    return NULL;
}

/* The root renders on other threads, so that its main thread can answer a free rank at once. */
static void render_frame(frame *f) {
    const size_t ranks = (size_t)f->root->rank_count;
    const unsigned pixels = f->root->setup.width * f->root->setup.height;
    tile_limits *limits = NEW(tile_limits, ranks);
    for (size_t rank = 0; rank < ranks; rank++) {
        limits[rank].least = f->machines[rank].threads * LEAST_CHUNKS_PER_THREAD * PIXELS_PER_CHUNK;
        limits[rank].most = pixels;
    }
    dealer_open(&f->dealer, pixels, limits, ranks);
    free(limits);
    f->sums = NEW(vec3, pixels);

    pthread_t thread;
    if (pthread_create(&thread, NULL, render_own_tiles, f) != 0) die("cannot start a thread");
    serve_other_ranks(f);
    pthread_join(thread, NULL);
}

static void print_shares(const frame *f) {
    for (int rank = 0; rank < f->root->rank_count; rank++) {
        const machine *m = &f->machines[rank];
        char name[2 * MPI_MAX_PROCESSOR_NAME];
        snprintf(name, sizeof name, "rank %d on %s, with %u thread%s", rank, m->name, m->threads,
                 m->threads == 1 ? "" : "s");
        print_share(&f->dealer, (size_t)rank, name);
    }
}

/* The picture is written once the job is over, so that a full disk is an ordinary error. */
static void lead_job(const renderer *r, machine *machines) {
    frame f = ZERO;
    f.root = r;
    f.machines = machines;
    const double start = seconds_now();
    render_frame(&f);
    const double seconds = seconds_now() - start;
    MPI_Finalize();
    setup_save(&r->setup, f.sums, seconds);
    print_shares(&f);
    dealer_close(&f.dealer);
    free(f.sums);
}

int main(int argc, char **argv) {
    renderer r = ZERO;
    int thread_support = 0;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &thread_support);
    atexit(leave_job);
    if (thread_support < MPI_THREAD_FUNNELED) die("this MPI does not allow threads");
    MPI_Comm_rank(MPI_COMM_WORLD, &r.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &r.rank_count);

    if (r.rank == ROOT) read_and_build(&r, argc, argv);
    if (!agree_to_render(true)) {
        MPI_Finalize();
        return 0; /* the job gets the root's status */
    }
    share_setup(&r);
    share_tree(&r);
    r.tracer.setup = &r.setup;
    r.tracer.bvh = r.bvh;
    if (r.threads == 0) r.threads = processor_count();

    machine *machines = gather_machines(&r);
    if (r.rank == ROOT) {
        lead_job(&r, machines);
    } else {
        work_for_root(&r);
        MPI_Finalize();
    }

    free(machines);
    tbvh_free(r.bvh);
    scene_free(&r.setup.world);
    return 0;
}
