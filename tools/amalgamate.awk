# Joins a source file and the files it includes with quotes into one text, on standard output.
#   awk -f tools/amalgamate.awk src/bvh/tiny_bvh.h
# An include that names no file beside its includer stays as it is. A line "/* @embed FILE */" becomes FILE's lines as
# string literals, each with a comma: compilers limit the length of one literal.

function readable(path,    line, status) {
    status = (getline line < path)
    close(path)
    return status >= 0
}

function embed(path,    line, text, i, c) {
    if (!readable(path)) {
        print "cannot read " path > "/dev/stderr"
        exit 1
    }
    while ((getline line < path) > 0) {
        text = ""
        for (i = 1; i <= length(line); i++) {
            c = substr(line, i, 1)
            text = text ((c == "\\" || c == "\"") ? "\\" : "") c
        }
        print "    \"" text "\\n\","
    }
    close(path)
}

function expand(path,    line, folder, field) {
    folder = path
    sub(/[^\/]*$/, "", folder)
    while ((getline line < path) > 0) {
        if (line ~ /^#include "/ && split(line, field, "\"") && readable(folder field[2])) {
            print ""
            expand(folder field[2])
        } else if (line ~ /^ *\/\* @embed [^ ]+ \*\/$/ && split(line, field, " ")) {
            embed(field[3])
        } else {
            print line
        }
    }
    close(path)
}

BEGIN {
    if (!readable(ARGV[1])) {
        print "cannot read " ARGV[1] > "/dev/stderr"
        exit 1
    }
    print "/* Generated from " ARGV[1] " by `make generate`. Make changes there. */"
    expand(ARGV[1])
}
