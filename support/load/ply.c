#include "ply.h"
#include "faces.h"
#include "fill.h"
#include "ply_header.h"
#include "support/scene.h"
#include "words.h"
#include <ctype.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define END_OF_STRIP (-1.0)

typedef struct ply_reader {
    word_reader text;
    ply_header header;
    face_list faces;
    const ply_element *element; /* the one that is being read */
    unsigned long record;       /* how many of its records have been read */
} ply_reader;

static double decode_number(const char *bytes, const ply_type *type, bool big_endian) {
    uint64_t bits = 0;
    for (size_t i = 0; i < type->size; i++) {
        uint8_t byte = (uint8_t)bytes[big_endian ? i : type->size - 1 - i];
        if (i == 0 && type->kind == PLY_SIGNED && byte > INT8_MAX) bits = UINT64_MAX; /* extends the sign */
        bits = bits << CHAR_BIT | byte;
    }
    if (type->kind != PLY_FLOAT) return type->kind == PLY_SIGNED ? (double)(int64_t)bits : (double)bits;
    uint32_t low_bits = (uint32_t)bits;
    float narrow;
    double wide;
    memcpy(&narrow, &low_bits, sizeof narrow);
    memcpy(&wide, &bits, sizeof wide);
    return type->size == sizeof narrow ? narrow : wide;
}

static bool refuse_as_truncated(const ply_reader *r) {
    const ply_element *e = r->element;
    return scene_fail(r->text.out, "it is truncated: it ends after %lu of its %lu '%.*s' elements", r->record,
                      (unsigned long)e->record_count, (int)e->name.length, e->name.start);
}

/* Skips the value if `number` is NULL. */
static bool read_value(ply_reader *r, const ply_type *type, double *number) {
    word_reader *text = &r->text;
    if (r->header.format == PLY_TEXT) {
        word value = read_word(text);
        if (value.start == text->end) return refuse_as_truncated(r);
        if (value.length == 0)
            return scene_fail(text->out, "line %lu: it has too few values for its header", text->line);
        return !number || parse_number(text, value, number);
    }
    if (type->size > (size_t)(text->end - text->at)) return refuse_as_truncated(r);
    if (number) *number = decode_number(text->at, type, r->header.format == PLY_BIG_ENDIAN);
    text->at += type->size;
    return true;
}

static bool check_corner(const ply_reader *r, double index) {
    return (is_index(index) && index < r->header.vertex_count) ||
           scene_fail(r->text.out, "face %lu: '%.10g' is an index out of range: its %lu vertices count from 0",
                      r->record, index, (unsigned long)r->header.vertex_count);
}

static bool read_polygon(ply_reader *r, const ply_type *type, uint32_t length) {
    for (uint32_t i = 0; i < length; i++) {
        double index = 0;
        if (!read_value(r, type, &index) || !check_corner(r, index) || !faces_add_corner(&r->faces, (uint32_t)index))
            return false;
    }
    return faces_end_face(&r->faces);
}

/* Each corner makes a triangle with the two before it. These swap in every other triangle, to keep the winding. */
static bool read_strips(ply_reader *r, const ply_type *type, uint32_t length) {
    uint32_t edge[2] = {0, 0}, strip_length = 0;
    for (uint32_t i = 0; i < length; i++) {
        double index = 0;
        if (!read_value(r, type, &index)) return false;
        if (index == END_OF_STRIP) {
            strip_length = 0;
            continue;
        }
        if (!check_corner(r, index)) return false;
        if (strip_length >= 2 && !(faces_add_corner(&r->faces, edge[0]) && faces_add_corner(&r->faces, edge[1]) &&
                                   faces_add_corner(&r->faces, (uint32_t)index) && faces_end_face(&r->faces)))
            return false;
        edge[strip_length++ % 2] = (uint32_t)index;
    }
    return true;
}

static bool read_list(ply_reader *r, const ply_property *list) {
    double number = 0;
    if (!read_value(r, list->length_type, &number)) return false;
    if (!is_index(number))
        return scene_fail(r->text.out, "%.*s %lu: '%.10g' is not the length of a list", (int)r->element->name.length,
                          r->element->name.start, r->record, number);
    uint32_t length = (uint32_t)number;
    if (list->role == PLY_CORNERS)
        return r->element->role == PLY_STRIPS ? read_strips(r, list->type, length)
                                              : read_polygon(r, list->type, length);
    for (uint32_t i = 0; i < length; i++)
        if (!read_value(r, list->type, NULL)) return false;
    return true;
}

static void skip_empty_lines(word_reader *text) {
    while (at_line_end(text) && text->at < text->end) skip_line(text);
}

/* In text, a record is a line, and values that the header does not declare may end it. */
static bool read_record(ply_reader *r) {
    const ply_property *properties = r->header.properties + r->element->first_property;
    double position[3] = {0, 0, 0};
    if (r->header.format == PLY_TEXT) skip_empty_lines(&r->text);
    for (const ply_property *p = properties; p < properties + r->element->property_count; p++) {
        double *coordinate = p->role <= PLY_Z ? &position[p->role] : NULL;
        if (!(p->length_type ? read_list(r, p) : read_value(r, p->type, coordinate))) return false;
    }
    if (r->header.format == PLY_TEXT) skip_line(&r->text);
    return r->element->role != PLY_VERTICES || faces_add_vertex(&r->faces, position);
}

static bool read_elements(ply_reader *r) {
    for (r->element = r->header.elements; r->element < r->header.elements + r->header.element_count; r->element++)
        for (r->record = 0; r->element->property_count > 0 && r->record < r->element->record_count; r->record++)
            if (!read_record(r)) return false;
    if (r->header.format != PLY_TEXT) return true;
    /* After a count that is too low, records have been lost, or taken for those of the next element. */
    skip_empty_lines(&r->text);
    return !isdigit((unsigned char)*r->text.at) ||
           scene_fail(r->text.out, "line %lu: there are more elements than the header counts", r->text.line);
}

bool scene_decode_ply(const char *bytes, size_t size, scene *s) {
    ply_reader r;
    memset(&r, 0, sizeof r);
    r.text = start_reading(bytes, size, s);
    r.faces.out = s;
    return faces_finish(&r.faces, read_ply_header(&r.text, &r.header) && read_elements(&r));
}
