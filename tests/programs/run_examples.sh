# What the tests of the examples share. Each takes the folder of the programs as its argument, and works in a temporary
# folder. $launcher, if it is set, is the command that starts a program.
programs=$(cd "$1" && pwd) || exit 1
. "$here/../kit/check.sh"
work=$(mktemp -d) && cd "$work" || exit 1
trap 'rm -rf "$work"' EXIT

# ends STATUS PATTERN PROGRAM ARGUMENT...: it exits with that status, and prints a line that matches.
ends() {
    status=$1 pattern=$2 program=$3
    shift 3
    ${launcher:-} "$programs/$program" "$@" >out 2>&1
    [ $? = "$status" ] && grep -Eq -- "$pattern" out || { cat out && false; }
}

# draw NAME PROGRAM ARGUMENT...: it writes NAME.png.
draw() {
    name=$1
    shift
    check ends 0 "^$name.png: " "$@" --output "$name.png"
}

# shares_are COUNT: in the last run, so many workers each rendered some of the frame, and together all of it.
shares_are() {
    awk -v count="$1" '/% of the pixels/ && $1 + 0 > 0 { workers++; total += $1 }
        END { exit !(workers == count && total > 99.5 && total < 100.5) }' out || { cat out && false; }
}
