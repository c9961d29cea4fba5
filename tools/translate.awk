# Turns the lines of the kernels' core, which is OpenCL C, into CUDA, GLSL or HLSL, for amalgamate.awk. It changes
# spellings alone, and relies on clang-format's spaces to tell `*a` from `a * b`. docs/architecture.md lists what the core
# may use. A language's own words come from the @rename lines of its prelude.

# Puts `before` and `after` around each match of `pattern`, from which it cuts `head` and `tail` characters.
function rewrite(code, pattern, head, tail, before, after,    done) {
    while (match(code, pattern)) {
        done = done substr(code, 1, RSTART - 1) before substr(code, RSTART + head, RLENGTH - head - tail) after
        code = substr(code, RSTART + RLENGTH)
    }
    return done code
}

# A word that is renamed to nothing takes the space after it along.
function rename_words(code,    done, word) {
    while (match(code, /[A-Za-z0-9_]+/)) {
        word = substr(code, RSTART, RLENGTH)
        done = done substr(code, 1, RSTART - 1) (word in new_name ? new_name[word] : word)
        code = substr(code, RSTART + RLENGTH)
        if (word in new_name && new_name[word] == "") sub(/^ /, "", code)
    }
    return done code
}

# 0x1p-3f becomes 1.250000000e-01f.
function decimal_powers(code,    power) {
    while (match(code, /0x1p-?[0-9]+/)) {
        power = sprintf("%.9e", 2 ^ substr(code, RSTART + 4, RLENGTH - 4))
        code = substr(code, 1, RSTART - 1) power substr(code, RSTART + RLENGTH)
    }
    return code
}

# (float3)(x, y, z) becomes float3(x, y, z).
function constructors(code) {
    return rewrite(code, "\\((float|uint)[234]\\)\\(", 1, 2, "", "(")
}

# v.yzx becomes v.swizzle(1, 2, 0).
function swizzles(code,    lanes, i) {
    while (match(code, /\.[xyzw][xyzw]+/)) {
        lanes = ""
        for (i = 1; i < RLENGTH; i++) lanes = lanes (i > 1 ? ", " : "") (index("xyzw", substr(code, RSTART + i, 1)) - 1)
        code = substr(code, 1, RSTART) "swizzle(" lanes ")" substr(code, RSTART + RLENGTH)
    }
    return code
}

# A pointer to const becomes a value. Any other pointer, and an array, is a parameter that the function changes.
function without_pointers(code) {
    while (match(code, /const [a-z0-9_]+ \*/)) code = substr(code, 1, RSTART + RLENGTH - 2) substr(code, RSTART + RLENGTH)
    code = rewrite(code, TYPE " (\\*[a-z_]+|[a-z_]+\\[3\\])[,)]", 0, 0, "inout ", "")
    gsub(/const inout /, "const ", code)
    gsub(/->/, ".", code)
    return rewrite(code, "[*&][a-z]", 1, 0, "", "")
}

# (int)key becomes int(key), and a cast to void goes.
function casts(code,    cast) {
    sub(/\(void\) \{/, "() {", code)
    if (code ~ /^ *\(void\)[a-z_]+[,;]/) return DROPPED
    sub(/\(void\)/, "", code)
    while (match(code, /\((int|uint|float|size_t)\)[A-Za-z0-9_.]*/)) {
        split(substr(code, RSTART + 1, RLENGTH - 1), cast, ")")
        code = substr(code, 1, RSTART - 1) cast[1] (cast[2] == "" ? "" : "(" cast[2] ")") substr(code, RSTART + RLENGTH)
    }
    return code
}

# A struct loses its typedef, and any other typedef becomes a macro.
function typedefs(code,    word) {
    if (sub(/^typedef struct/, "struct", code)) in_struct = 1
    if (in_struct && sub(/^\} [a-z_]+;/, "};", code)) in_struct = 0
    if (code ~ /^typedef / && split(code, word, /[ ;]/)) return "#define " word[3] " " word[2]
    return code
}

# A shader's compiler may reorder and fuse arithmetic, except where the result is `precise`. So every variable and
# parameter that receives floats is, except in a prototype, which has to match the user's definition.
function precise_variables(code,    declaration) {
    if (code ~ /^[a-z].*\);$/) return code
    declaration = "^ +(const )?" FLOAT_TYPE " [a-z_]+(\\[[0-9]\\])?(, [a-z_]+)*( =|;)"
    if (!in_struct && code ~ declaration) sub(/^ */, "&precise ", code)
    return rewrite(code, "inout " FLOAT_TYPE " ", 0, 0, "precise ", "")
}

# Mesa refuses a precise result, so a function returns its floats through a variable.
function precise_results(code,    word) {
    if (code ~ /^[a-zA-Z]/ && split(code, word, " "))
        result_type = code ~ "^TBVHI_[A-Z]+ " FLOAT_TYPE " " ? word[2] : ""
    if (result_type == "") return code
    if (sub(/return /, "{ precise " result_type " returned = ", code)) in_return = 1
    if (in_return && sub(/;/, "; return returned; }", code)) in_return = 0
    return code
}

function loop_hint(code) {
    if (language == "glsl") return DROPPED
    return code ~ / 1$/ ? "[loop]" : "[unroll]"
}

function translate_code(code) {
    code = constructors(decimal_powers(code))
    if (language == "cuh") return rename_words(swizzles(code))
    if (code ~ /^#pragma unroll/) return loop_hint(code)
    if (code ~ /^#/) return rename_words(code)
    code = rewrite(code, "TBVH_(INSTANCES|SHAPES|SHAPE_POINTS|CURVES|MOTION|MESH_MASKS|USE_FMA)", 0, 0, "bool(", ")")
    return rename_words(precise_results(precise_variables(typedefs(casts(without_pointers(code))))))
}

# Comments stay as they are. One that starts after code runs to the end of its line.
function translate(line,    start, comment) {
    start = in_comment ? 1 : index(line, "/*")
    if (!start) return translate_code(line)
    comment = substr(line, start)
    in_comment = comment !~ /\*\//
    return translate_code(substr(line, 1, start - 1)) comment
}

BEGIN {
    language = ARGV[1]
    sub(/.*\./, "", language)
    TYPE = "(bool|u?int[234]?|float[234]?|tbvhi?_[a-z_]+)"
    FLOAT_TYPE = "(float[234]?|tbvh_(ray|hit|point)|tbvhi_(wide|gauge|grid|foot|coordinate|search|box_test|range|shear"
    FLOAT_TYPE = FLOAT_TYPE "|moment|segment|basis|passage|contact|spot|patch))"
    DROPPED = "@dropped"
}
