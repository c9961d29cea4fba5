/* Tiles shrink towards the end of the frame, so that all workers finish together. This is guided self-scheduling,
 * weighted by each worker's measured speed. */
#include "tiles.h"
#include "cli.h"
#include "support/system.h"
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

/* A tile that takes less time than this loses too much of it to launches or messages. */
#define SHORTEST_TILE_SECONDS 0.005
#define CLOCK_TICK_SECONDS 1e-6

/* A worker takes at least this part of its fair share at a time. */
#define LEAST_PART_OF_SHARE (1.0 / 16)

/* A speed from a small tile, which may have been all sky, is not trusted with a much larger one. */
enum { MAX_GROWTH = 4 };

static unsigned smaller(unsigned a, unsigned b) { return a < b ? a : b; }

static tile deal(tile_dealer *dealer, unsigned count) {
    const tile dealt = {dealer->pixels_dealt, smaller(count, dealer->pixels - dealer->pixels_dealt)};
    dealer->pixels_dealt += dealt.count;
    return dealt;
}

void dealer_open(tile_dealer *dealer, unsigned pixels, const tile_limits *limits, size_t worker_count) {
    dealer->pixels = pixels;
    dealer->pixels_dealt = dealer->pixels_done = 0;
    dealer->workers = NEW(tile_worker, worker_count);
    dealer->worker_count = worker_count;
    if (pthread_mutex_init(&dealer->lock, NULL) != 0) die("cannot create a mutex");
    for (size_t i = 0; i < worker_count; i++) {
        tile_worker *worker = &dealer->workers[i];
        worker->limits = limits[i];
        /* The first tile only measures the speed, which does not matter to a worker that is alone. */
        if (worker_count == 1) worker->limits.least = limits[i].most;
        const unsigned even_part = pixels > worker_count ? pixels / (unsigned)worker_count : 1;
        worker->current = deal(dealer, smaller(even_part, smaller(worker->limits.least, worker->limits.most)));
    }
}

void dealer_close(tile_dealer *dealer) {
    pthread_mutex_destroy(&dealer->lock);
    free(dealer->workers);
}

/* The worker's part of the speed of all, or 0 while one of them has not been measured. */
static double share_of_speed(const tile_dealer *dealer, const tile_worker *worker) {
    double total = 0;
    for (size_t i = 0; i < dealer->worker_count; i++) {
        if (dealer->workers[i].speed == 0) return 0;
        total += dealer->workers[i].speed;
    }
    return worker->speed / total;
}

/* A worker never takes all its fair share of what is left, as those pixels may cost more than its last ones. The slower
 * it is, the longer the others would then wait, so the smaller the part that it takes. */
static unsigned choose_tile_size(const tile_dealer *dealer, const tile_worker *worker) {
    const double share = share_of_speed(dealer, worker);
    const double fair_pixels = share * (dealer->pixels - dealer->pixels_dealt);
    const double wanted = fmax(fair_pixels * fmax(share, LEAST_PART_OF_SHARE), worker->speed * SHORTEST_TILE_SECONDS);
    const double trusted = fmin(wanted, (double)MAX_GROWTH * worker->current.count);
    return (unsigned)fmin(fmax(trusted, worker->limits.least), worker->limits.most);
}

tile first_tile(tile_dealer *dealer, size_t worker) {
    dealer->workers[worker].started = seconds_now();
    return dealer->workers[worker].current;
}

tile next_tile(tile_dealer *dealer, size_t worker) {
    tile_worker *self = &dealer->workers[worker];
    const double now = seconds_now();
    pthread_mutex_lock(&dealer->lock);
    self->speed = self->current.count / fmax(now - self->started, CLOCK_TICK_SECONDS);
    self->pixels_done += self->current.count;
    self->tiles_done++;
    dealer->pixels_done += self->current.count;
    show_progress(dealer->pixels_done, dealer->pixels);
    self->current = deal(dealer, choose_tile_size(dealer, self));
    self->started = now;
    pthread_mutex_unlock(&dealer->lock);
    return self->current;
}

void print_share(const tile_dealer *dealer, size_t worker, const char *name) {
    const tile_worker *self = &dealer->workers[worker];
    printf("%5.1f%% of the pixels, in %u tile%s: %s\n", 100.0 * self->pixels_done / dealer->pixels, self->tiles_done,
           self->tiles_done == 1 ? "" : "s", name);
}
