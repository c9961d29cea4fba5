/* The section that ends a run. It reads the facts and tables that were reported, and measures nothing itself. */
#ifndef SPEEDTEST_SUMMARY_H
#define SPEEDTEST_SUMMARY_H

#include "bench/options.h"

/* Of several qualities and of several layouts on the CPU, it is about the first. */
void report_summary(const options *o);

#endif
