# The test harness for scripts: `check COMMAND...` is one test, and a script ends with `check_summary`.
passed=0
failed=0

check() {
    if "$@"; then passed=$((passed + 1)); else failed=$((failed + 1)) && echo "FAILED: $*"; fi
}

check_summary() {
    echo "$passed passed, $failed failed"
    [ "$failed" -eq 0 ]
}
