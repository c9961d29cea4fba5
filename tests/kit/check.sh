# The test harness for scripts: `check COMMAND...` is one test, and a script ends with `check_summary`.
passed=0
failed=0

# For builds that do not test the library's code generation. Forced inlining is half of their time.
no_forced_inlining=-Dalways_inline=unused

check() {
    if "$@"; then passed=$((passed + 1)); else failed=$((failed + 1)) && echo "FAILED: $*"; fi
}

check_summary() {
    echo "$passed passed, $failed failed"
    [ "$failed" -eq 0 ]
}
