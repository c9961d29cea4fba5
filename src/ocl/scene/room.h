/* ---- The free room among a scene's trees ---- */
#ifndef TOCLI_SCENE_ROOM_H
#define TOCLI_SCENE_ROOM_H

#include "../api.h"
#include "../base/basics.h"

typedef struct tocli_gap {
    uint64_t start, end;
} tocli_gap;

/* The gaps are in order, and none touches another. The last has no end. Their owner keeps the array long enough. */
typedef struct tocli_room {
    tocli_gap *gaps;
    size_t count;
} tocli_room;

static void tocli_reset_room(tocli_room *room, uint64_t used) {
    room->gaps[0].start = used;
    room->gaps[0].end = UINT64_MAX;
    room->count = 1;
}

static void tocli_copy_room(tocli_room *to, const tocli_room *from) {
    memcpy(to->gaps, from->gaps, from->count * sizeof *from->gaps);
    to->count = from->count;
}

/* Where the last tree ends. */
static uint64_t tocli_used_room(const tocli_room *room) { return room->gaps[room->count - 1].start; }

static void tocli_remove_gap(tocli_room *room, tocli_gap *gap) {
    room->count--;
    memmove(gap, gap + 1, (size_t)(room->gaps + room->count - gap) * sizeof *gap);
}

/* Takes from the first gap that is large enough, and returns the offset. */
static uint64_t tocli_take_room(tocli_room *room, uint64_t size) {
    tocli_gap *gap = room->gaps;
    while (gap->end - gap->start < size) gap++;
    const uint64_t start = gap->start;
    gap->start += size;
    if (gap->start == gap->end) tocli_remove_gap(room, gap);
    return start;
}

static void tocli_give_room(tocli_room *room, uint64_t start, uint64_t size) {
    if (size == 0) return;
    tocli_gap *next = room->gaps;
    while (next->start < start) next++;
    if (next->start > start + size) {
        memmove(next + 1, next, (size_t)(room->gaps + room->count - next) * sizeof *next);
        room->count++;
        next->end = start + size;
    }
    next->start = start;
    if (next == room->gaps || next[-1].end < start) return;
    next[-1].end = next->end;
    tocli_remove_gap(room, next);
}

#endif
