#include "fixtures.h"

#include "backends.h"
#include "check.h"
#include "expect.h"
#include "files.h"
#include "untrusted.h"
#include "tiny_bvh.h"

#include <stdio.h>
#include <stdlib.h>

void check_fixtures(const query_set *q, int version, const char *subject) {
    const char *const layouts[LAYOUTS] = {"cpu", "bvh2", "bvh4", "cwbvh"};
    const bool writes = number_from_environment("WRITE_FIXTURES", 0) != 0;
    for (backend b = backends_of_quality(q->geom, TBVH_QUALITY_HIGH); backend_next(&b);) {
        char path[64];
        snprintf(path, sizeof path, "tests/fixtures/v%d_%s_%s.bvh", version, subject, layouts[b.options.layout]);
        const bytes file = writes ? saved(b.trees.root) : read_file(path);
        if (writes) write_file(path, file);
        CHECK(file.size > FILE_HEADER_SIZE && file.data[FILE_VERSION_AT] == version);
        backend_load(&b, file);
        check_answers(&b, q);
        check_surfaces(&b, q);
        free(file.data);
    }
}
