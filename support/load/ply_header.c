#include "ply_header.h"
#include "fill.h"
#include "support/macros.h"
#include "words.h"
#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static const ply_type ply_types[] = {
    {"char", "int8", PLY_SIGNED, 1},       {"uchar", "uint8", PLY_UNSIGNED, 1},   {"short", "int16", PLY_SIGNED, 2},
    {"ushort", "uint16", PLY_UNSIGNED, 2}, {"int", "int32", PLY_SIGNED, 4},       {"uint", "uint32", PLY_UNSIGNED, 4},
    {"int64", "int64", PLY_SIGNED, 8},     {"uint64", "uint64", PLY_UNSIGNED, 8}, {"float", "float32", PLY_FLOAT, 4},
    {"double", "float64", PLY_FLOAT, 8},
};

/* Each list is in the order of its enumeration. */
static const char *const format_names[] = {"ascii", "binary_little_endian", "binary_big_endian"};
static const char *const element_names[] = {"vertex", "face", "tristrips"};
static const char *const property_names[] = {"x", "y", "z", "vertex_indices"};

/* Returns `count` if the word is none of the names. */
static size_t find_name(word w, const char *const *names, size_t count) {
    size_t i = 0;
    while (i < count && !word_is(w, names[i])) i++;
    return i;
}

static bool parse_type(const word_reader *text, word name, const ply_type **type) {
    for (*type = ply_types; *type < ply_types + COUNT(ply_types); ++*type)
        if (word_is(name, (*type)->name) || word_is(name, (*type)->sized_name)) return true;
    return refuse_word(text, name, "is not a type of PLY");
}

static bool declare_format(word_reader *text, ply_header *header) {
    word name = read_word(text);
    size_t format = find_name(name, format_names, COUNT(format_names));
    if (format == COUNT(format_names)) return refuse_word(text, name, "is not a format of PLY");
    header->format = (ply_format)format;
    return true;
}

static bool declare_element(word_reader *text, ply_header *header) {
    word name = read_word(text), count = read_word(text);
    if (header->element_count == PLY_MAX_ELEMENTS) return refuse_word(text, name, "is one element too many");
    double records;
    if (!parse_number(text, count, &records)) return false;
    if (!is_index(records)) return refuse_word(text, count, "is not a 32-bit count");
    ply_element_role role = (ply_element_role)find_name(name, element_names, COUNT(element_names));
    ply_element element = {role, name, (uint32_t)records, header->property_count, 0};
    header->elements[header->element_count++] = element;
    if (role != PLY_VERTICES) return true;
    if (header->vertex_count > 0) return refuse_word(text, name, "is declared twice");
    header->vertex_count = element.record_count;
    return true;
}

static ply_property_role property_role(const ply_element *element, word name, bool is_list) {
    ply_property_role role = (ply_property_role)find_name(name, property_names, COUNT(property_names));
    if (word_is(name, "vertex_index")) role = PLY_CORNERS;
    bool is_position = element->role == PLY_VERTICES && !is_list && role <= PLY_Z;
    bool is_face = (element->role == PLY_FACES || element->role == PLY_STRIPS) && is_list && role == PLY_CORNERS;
    return is_position || is_face ? role : PLY_OTHER_PROPERTY;
}

/* The line goes on with "TYPE NAME", or with "list LENGTH_TYPE TYPE NAME". */
static bool declare_property(word_reader *text, ply_header *header) {
    ply_property property = {PLY_OTHER_PROPERTY, NULL, NULL};
    word first = read_word(text);
    bool is_list = word_is(first, "list");
    if (is_list && !parse_type(text, read_word(text), &property.length_type)) return false;
    if (!parse_type(text, is_list ? read_word(text) : first, &property.type)) return false;
    word name = read_word(text);
    if (header->element_count == 0) return refuse_word(text, name, "is a property before any element");
    if (header->property_count == PLY_MAX_PROPERTIES) return refuse_word(text, name, "is one property too many");
    ply_element *element = &header->elements[header->element_count - 1];
    property.role = property_role(element, name, is_list);
    header->properties[header->property_count++] = property;
    element->property_count++;
    return true;
}

static bool require_property(const ply_header *header, const ply_element *element, ply_property_role role, scene *s) {
    for (size_t i = 0; i < element->property_count; i++)
        if (header->properties[element->first_property + i].role == role) return true;
    return scene_fail(s, "its '%s' element has no property '%s'", element_names[element->role], property_names[role]);
}

static bool require_properties(const ply_header *header, scene *s) {
    for (const ply_element *e = header->elements; e < header->elements + header->element_count; e++) {
        if (e->role == PLY_OTHER_ELEMENT || e->record_count == 0) continue;
        bool complete = e->role != PLY_VERTICES
                            ? require_property(header, e, PLY_CORNERS, s)
                            : require_property(header, e, PLY_X, s) && require_property(header, e, PLY_Y, s) &&
                                  require_property(header, e, PLY_Z, s);
        if (!complete) return false;
    }
    return true;
}

/* A character that cannot be seen would hide a declaration, and the data would then be read out of step. */
static bool require_visible(word_reader line) {
    static const char no_break_space[] = "\xc2\xa0";
    for (word w = read_word(&line); w.length > 0; w = read_word(&line))
        for (const char *at = w.start; at < w.start + w.length; at++)
            if (iscntrl((unsigned char)*at) || strncmp(at, no_break_space, strlen(no_break_space)) == 0)
                return scene_fail(line.out, "line %lu: it has a control character or a no-break space", line.line);
    return true;
}

/* Lines that declare nothing are skipped, as some exporters write remarks without a keyword. */
static bool read_declaration(word_reader *text, ply_header *header) {
    word_reader line = *text;
    word keyword = read_word(text);
    if (word_is(keyword, "comment") || word_is(keyword, "obj_info")) return true;
    if (!require_visible(line)) return false;
    if (word_is(keyword, "format")) return declare_format(text, header);
    if (word_is(keyword, "element")) return declare_element(text, header);
    return !word_is(keyword, "property") || declare_property(text, header);
}

/* Returns where the data starts, or NULL if the header has no end. */
static const char *find_data(word_reader text) {
    while (text.at < text.end) {
        bool last_ended_in_cr = text.line > 1 && text.at[-1] == '\r';
        bool is_last = word_is(read_word(&text), "end_header");
        skip_line(&text);
        if (!is_last) continue;
        /* Where lines end in CR alone, an LF after the header is the first byte of the data. */
        return last_ended_in_cr && text.at[-2] == '\r' ? text.at - 1 : text.at;
    }
    return NULL;
}

bool read_ply_header(word_reader *text, ply_header *header) {
    memset(header, 0, sizeof *header);
    const char *data = find_data(*text);
    if (!data) return scene_fail(text->out, "it is truncated, or not PLY: it has no end_header");
    for (; text->at < data; skip_line(text))
        if (!read_declaration(text, header)) return false;
    text->at = data;
    return require_properties(header, text->out);
}
