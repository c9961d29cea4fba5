#include "obj.h"
#include "faces.h"
#include "fill.h"
#include "support/scene.h"
#include "words.h"
#include <ctype.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct obj_reader {
    word_reader text;
    face_list faces;
    /* A face may come before its vertices, so the highest index is checked at the end. */
    double highest_index;
    unsigned long highest_index_line;
} obj_reader;

/* Ends the word, and the line, at a comment. The # in 1.#INF, as Microsoft's printf writes it, starts none. */
static word cut_comment(word_reader *text, word w) {
    const char *mark = (const char *)memchr(w.start, '#', w.length);
    if (!mark || (mark > w.start && mark[-1] == '.')) return w;
    while (!at_line_end(text)) read_word(text);
    w.length = (size_t)(mark - w.start);
    return w;
}

/* The next word of a statement, which a backslash at the end of a line carries on to the next line. */
static word read_argument(word_reader *text) {
    for (;;) {
        word w = cut_comment(text, read_word(text));
        if (w.length == 0 || w.start[w.length - 1] != '\\' || !at_line_end(text)) return w;
        skip_line(text);
        if (--w.length > 0) return w;
    }
}

/* A weight or a colour may follow the position. The weight is for rational curves, and does not move the vertex. */
static bool read_vertex(obj_reader *r) {
    double position[3];
    for (size_t i = 0; i < 3; i++)
        if (!parse_number(&r->text, read_argument(&r->text), &position[i])) return false;
    return faces_add_vertex(&r->faces, position);
}

/* A corner is v, v/vt, v//vn or v/vt/vn. Vertices count from 1, or backwards from -1 for the latest. */
static bool read_corner(obj_reader *r, word corner) {
    const char *slash = (const char *)memchr(corner.start, '/', corner.length);
    if (slash && slash > corner.start) corner.length = (size_t)(slash - corner.start);
    double index;
    if (!parse_number(&r->text, corner, &index)) return false;
    if (index != floor(index)) return refuse_word(&r->text, corner, "is not a whole number");
    if (index < 0) index += (double)r->faces.out->vertex_count + 1;
    if (!is_index(index - 1))
        return refuse_word(&r->text, corner, "is an index out of range: vertices count from 1, or back from -1");
    if (index > r->highest_index) {
        r->highest_index = index;
        r->highest_index_line = r->text.line;
    }
    return faces_add_corner(&r->faces, (uint32_t)(index - 1));
}

static bool read_face(obj_reader *r) {
    for (word corner = read_argument(&r->text); corner.length > 0; corner = read_argument(&r->text))
        if (!read_corner(r, corner)) return false;
    return faces_end_face(&r->faces);
}

/* Whether the word's only letter is v or f, as when a no-break space or a number is joined to it. To skip such a line
 * would lose a face, or shift every later index. */
static bool is_damaged_keyword(word keyword) {
    word letter = {keyword.start, 0};
    for (size_t i = 0; i < keyword.length; i++) {
        if (!isalpha((unsigned char)keyword.start[i])) continue;
        if (letter.length++ > 0) return false;
        letter.start = keyword.start + i;
    }
    return word_is(letter, "v") || word_is(letter, "f");
}

static bool read_statement(obj_reader *r) {
    /* Files that were joined keep their byte-order marks. */
    r->text.at += byte_order_mark_size(r->text.at);
    word keyword = read_argument(&r->text);
    if (word_is(keyword, "v")) return read_vertex(r);
    if (word_is(keyword, "f")) return read_face(r);
    return !is_damaged_keyword(keyword) || refuse_word(&r->text, keyword, "is not a keyword: v and f must stand alone");
}

static bool read_statements(obj_reader *r, scene *s) {
    for (; r->text.at < r->text.end; skip_line(&r->text))
        if (!read_statement(r)) return false;
    return r->highest_index <= (double)s->vertex_count ||
           scene_fail(s, "line %lu: '%.0f' is an index out of range: the file has %lu vertices", r->highest_index_line,
                      r->highest_index, (unsigned long)s->vertex_count);
}

bool scene_decode_obj(const char *bytes, size_t size, scene *s) {
    obj_reader r;
    memset(&r, 0, sizeof r);
    r.text = start_reading(bytes, size, s);
    r.faces.out = s;
    return faces_finish(&r.faces, read_statements(&r, s));
}
