# Joins a source file and the files that it includes with quotes into one text, on standard output.
#   awk -f tools/translate.awk -f tools/amalgamate.awk src/bvh/tiny_bvh.h
# Each file comes once, where it is first included, so the include guards are left out. An include of a file outside
# src/, which is a generated one, stays an include. A line with "/* @embed FILE */" becomes FILE's lines as string
# literals, each with a comma: compilers limit the length of one literal. A FILE in src/ is joined first. It is compiled
# after traverse.cl, so what that has is left out.
#
# Under a first file that is CUDA, GLSL or HLSL, the files in other languages are translated. There a line with
# "/* @replaces FILE... */" keeps those files out, and "/* @rename OLD=NEW... */" adds to the words that are changed.

function fail(message) {
    print message > "/dev/stderr"
    exit 1
}

function must_read(path,    line) {
    if ((getline line < path) < 0) fail("cannot read " path)
    close(path)
}

# Never two blank lines in a row.
function emit(line) {
    if (mode == "silent" || line == DROPPED) return
    if (line != "" || previous != "") print (mode == "quoted" ? quote(line) : line)
    previous = line
}

# The path of the file that `includer` calls `name`, with no ".." left in it.
function resolve(includer, name,    path) {
    path = includer
    sub(/[^\/]*$/, "", path)
    path = path name
    while (sub(/[^\/.]+\/\.\.\//, "", path)) continue
    return path
}

function quote(line,    text, i, c) {
    for (i = 1; i <= length(line); i++) {
        c = substr(line, i, 1)
        text = text ((c == "\\" || c == "\"") ? "\\" : "") c
    }
    return "    \"" text "\\n\","
}

# An embedded text has a list of included files of its own, which starts with those of traverse.cl.
function embed(path,    line) {
    must_read(path)
    if (path ~ /^src\//) {
        text_name = path
        mode = "silent"
        expand("src/kernels/traverse.cl")
        mode = "quoted"
        expand(path)
        mode = text_name = ""
        return
    }
    while ((getline line < path) > 0) emit(quote(line))
    close(path)
}

function include(includer, name,    path) {
    path = resolve(includer, name)
    if (path !~ /^src\//) {
        sub(/.*\//, "", path)
        emit("#include \"" path "\"")
    } else if (!((text_name, path) in included)) {
        emit("")
        expand(path)
        emit("")
    }
}

# A guard is an #ifndef and a #define of a private name that ends in _H or _CL, with the #endif on the file's last line.
# What stands before it, which is the file's title, is held back until the files that it includes have been written.
# The first file keeps its guard, which is that of the result.
function expand(path,    lines, count, i, field, title) {
    included[text_name, path] = 1
    must_read(path)
    while ((getline lines[count + 1] < path) > 0) count++
    close(path)
    i = 1
    while (i <= count && lines[i] !~ /^#ifndef (TBVHI|TOCLI)_[A-Z0-9_]+_(H|CL)$/) i++
    if (i > count || path == ARGV[1]) {
        i = 1
    } else {
        title = i - 1
        if (lines[count--] !~ /^#endif/) fail(path " must end with its guard's #endif")
        for (i += 2; lines[i] == "" || lines[i] ~ /^#include "/; i++)
            if (split(lines[i], field, "\"")) include(path, field[2])
        emit_lines(lines, title)
        emit("")
    }
    for (; i <= count; i++) {
        if (lines[i] ~ /^#include "/ && split(lines[i], field, "\"")) {
            include(path, field[2])
        } else if (match(lines[i], /\/\* @embed [^ ]+ \*\/$/) && split(substr(lines[i], RSTART), field, " ")) {
            embed(field[3])
        } else if (lines[i] ~ /^\/\* @(replaces|rename) /) {
            obey(path, lines[i])
        } else if (language ~ /^(cuh|glsl|hlsl)$/ && path !~ "\\." language "$") {
            emit(translate(lines[i]))
        } else {
            emit(lines[i])
        }
    }
}

function obey(path, directive,    field, count, i, pair) {
    count = split(directive, field, " ")
    for (i = 3; i < count; i++) {
        if (field[2] == "@replaces") included[text_name, resolve(path, field[i])] = 1
        else if (split(field[i], pair, "=")) new_name[pair[1]] = pair[2]
    }
}

function emit_lines(lines, count,    i) {
    for (i = 1; i <= count; i++) emit(lines[i])
}

BEGIN {
    emit("/* DO NOT EDIT. -*- buffer-read-only: t -*- vim: set readonly:")
    emit(" * @generated from " ARGV[1] " by `make generate`. Make changes there. */")
    expand(ARGV[1])
}
