#!/bin/sh
# example_test.sh PROGRAM [ARGUMENT] runs minimal_vulkan or minimal_cuda, and checks what it prints.
printed=$("$@") || exit 1
echo "$printed" | head -n 1
[ "$(echo "$printed" | sed 1d)" = 'ray 0: triangle 0 at t = 2
ray 1: triangle 1 at t = 1
ray 2: miss' ] || { echo "$printed" && false; }
