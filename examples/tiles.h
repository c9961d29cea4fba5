/* Deals out a frame to workers of unknown speed, such as devices or machines. Each takes a tile whenever it is free. */
#ifndef EXAMPLES_TILES_H
#define EXAMPLES_TILES_H

#include <pthread.h>
#include <stddef.h>

/* A run of pixels, counted row by row. */
typedef struct tile {
    unsigned first, count;
} tile;

/* The numbers of pixels between which a worker's tiles lie: enough to keep it busy, and as many as it has room for. */
typedef struct tile_limits {
    unsigned least, most;
} tile_limits;

typedef struct tile_worker {
    tile_limits limits;
    tile current;
    double started; /* when it took the current tile */
    double speed;   /* in pixels a second on its last tile; 0 until it has finished one */
    unsigned pixels_done, tiles_done;
} tile_worker;

typedef struct tile_dealer {
    unsigned pixels, pixels_dealt, pixels_done;
    tile_worker *workers;
    size_t worker_count;
    pthread_mutex_t lock;
} tile_dealer;

/* `limits` has an entry for each worker. Each is sure of a first tile, unless there are fewer pixels than workers. */
void dealer_open(tile_dealer *dealer, unsigned pixels, const tile_limits *limits, size_t worker_count);
void dealer_close(tile_dealer *dealer);

/* A worker calls the first once, and the second whenever it has finished a tile, until it gets an empty one. Several
 * threads may do so at once. */
tile first_tile(tile_dealer *dealer, size_t worker);
tile next_tile(tile_dealer *dealer, size_t worker);

/* Prints a line about how much of the frame the worker has done. */
void print_share(const tile_dealer *dealer, size_t worker, const char *name);

#endif
