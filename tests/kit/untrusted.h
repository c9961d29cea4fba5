/* For trees and files that may hold anything, where the only promise is that no query reads or writes out of bounds. */
#ifndef UNTRUSTED_H
#define UNTRUSTED_H

#include "files.h"
#include "tiny_bvh.h"

/* Where the file header keeps its fields; see docs/formats.md. */
enum { FILE_VERSION_AT = 8, FILE_SIZE_AT = 16, FILE_CHECKSUM_AT = 24, FILE_HEADER_SIZE = 32 };

/* Sets the size and the checksum to match the bytes, so that loading goes on to check their structure. */
void seal(bytes file);

/* Options with shape functions that take any tag and prim. `choice` picks the instruction set and `editable`. */
tbvh_options untrusting_options(unsigned choice);

/* Makes every kind of query from these rays, at most 64. Ends the program if a result names what the tree lacks. */
void query_in_every_way(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count);

/* The same of a copy, if the tree converts. `choice` also picks its layout. */
void convert_and_query(const tbvh_bvh *bvh, unsigned choice, const tbvh_ray *rays, size_t count);

/* If the file loads, queries and converts the tree, refits or updates it, and loads what it then saves. */
tbvh_status load_and_use(bytes file);

/* The same for the bytes of a device's buffer. */
tbvh_status load_buffer_and_use(bytes buffer);

#endif
