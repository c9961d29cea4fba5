/* The header of a PLY file, which declares its elements, such as vertices and faces, and the properties of each. */
#ifndef SUPPORT_LOAD_PLY_HEADER_H
#define SUPPORT_LOAD_PLY_HEADER_H

#include "words.h"
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PLY_MAX_ELEMENTS = 256, PLY_MAX_PROPERTIES = 1024 };

typedef enum ply_format { PLY_TEXT, PLY_LITTLE_ENDIAN, PLY_BIG_ENDIAN } ply_format;
typedef enum ply_number_kind { PLY_SIGNED, PLY_UNSIGNED, PLY_FLOAT } ply_number_kind;

/* What an element or a property means for the mesh. A coordinate's role is its axis. */
typedef enum ply_element_role { PLY_VERTICES, PLY_FACES, PLY_STRIPS, PLY_OTHER_ELEMENT } ply_element_role;
typedef enum ply_property_role { PLY_X, PLY_Y, PLY_Z, PLY_CORNERS, PLY_OTHER_PROPERTY } ply_property_role;

typedef struct ply_type {
    const char *name, *sized_name;
    ply_number_kind kind;
    size_t size;
} ply_type;

typedef struct ply_property {
    ply_property_role role;
    const ply_type *type;
    const ply_type *length_type; /* NULL unless it is a list */
} ply_property;

typedef struct ply_element {
    ply_element_role role;
    word name;
    uint32_t record_count;
    size_t first_property, property_count;
} ply_element;

typedef struct ply_header {
    ply_format format;
    uint32_t vertex_count;
    size_t element_count, property_count;
    ply_element elements[PLY_MAX_ELEMENTS];
    ply_property properties[PLY_MAX_PROPERTIES];
} ply_header;

/* Leaves the reader at the first byte of the data. */
bool read_ply_header(word_reader *text, ply_header *header);

#endif
