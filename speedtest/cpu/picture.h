/* The camera's view as a PNG file, shaded or as a heat map. */
#ifndef SPEEDTEST_CPU_PICTURE_H
#define SPEEDTEST_CPU_PICTURE_H

#include "speedtest/bench/bench.h"

void write_picture(bench *b);

#endif
