/* The saved trees in tests/fixtures. They need not be what today's builders make, but they must always load and give
 * the right answers. */
#ifndef FIXTURES_H
#define FIXTURES_H

#include "expect.h"

/* Checks the file of each layout whose name has that version and subject. With WRITE_FIXTURES=1, writes it first. */
void check_fixtures(const query_set *q, int version, const char *subject);

#endif
