#!/bin/sh
# Runs the MPI path tracer under Open MPI, on this machine alone. Usage:
#   make build/path_tracer build/path_tracer_mpi
#   tests/programs/mpi_test.sh build
set -u
here=$(cd "$(dirname "$0")" && pwd)
. "$here/run_examples.sh"

# The test may run as root, on fewer cores than ranks, and with no network but the loopback.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none
export OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_plm=isolated
# A job that has failed ends at once, and not after a grace of seconds.
export OMPI_MCA_odls_base_sigkill_timeout=0

# A job that hangs fails.
mpirun='timeout 120 mpirun --quiet --bind-to none'

once() { [ "$(grep -c -- "$1" out)" = 1 ] || { cat out && false; }; }

# Any number of ranks gives the picture of the plain path tracer, and each has a part in it.
hall='--width 61 --height 35 --samples 16'
draw plain path_tracer $hall
for ranks in 1 3; do
    launcher="$mpirun -n $ranks"
    draw ranks$ranks path_tracer_mpi $hall --threads 2
    check shares_are $ranks
    check cmp ranks$ranks.png plain.png
done

# The other ranks need neither the file nor the flags: here they start in an empty folder, with no arguments.
printf '%s\n' 'v -9 0 -9' 'v 9 0 -9' 'v 0 0 9' 'v 0 4 0' 'f 1 2 3' 'f 1 2 4' >tent.obj
tent='tent.obj --width 24 --height 16 --samples 4 --bounces 1 --furnace --camera 9,9,9,0,0,0,0,1,0,60'
mkdir empty
launcher=
draw plain path_tracer $tent
launcher="$mpirun -n 1"
check ends 0 '^tent.png: ' path_tracer_mpi $tent --output tent.png \
    : -n 2 --wdir "$work/empty" "$programs/path_tracer_mpi"
check shares_are 3
check cmp tent.png plain.png

launcher="$mpirun -n 3"
check ends 0 '^  0.0% of the pixels, in 0 tiles: rank 2' path_tracer_mpi tent.obj --width 2 --height 1

# says STATUS PATTERN ARGUMENT...: the whole job ends with that status, and with one message.
says() {
    status=$1 pattern=$2
    shift 2
    check ends "$status" "$pattern" path_tracer_mpi "$@"
    check once "$pattern"
}
says 0 '^  --threads N' --help
says 1 "unexpected argument '--colour'" --colour
says 1 'cannot load missing.obj: No such file' missing.obj
says 1 'cannot write missing/a.png: No such file' tent.obj --output missing/a.png
[ ! -c /dev/full ] || says 1 'cannot write /dev/full: No space' tent.obj --width 4 --height 4 --output /dev/full

check_summary
