#!/bin/sh
# runtime.sh NAME PROGRAM [ARGUMENTS] runs a program on one of the OpenCL runtimes that `tools/setup.sh runtimes` has put
# in TOOLCHAINS: intel-cpu, pocl or rusticl. The loader sees that driver alone, and the program must ask for its
# device by name, so no other can stand in for it.
folder=${TOOLCHAINS:-build/toolchains}/$1
if [ ! -d "$folder" ]; then
    echo "There is no runtime in $folder: run tools/setup.sh runtimes" >&2
    exit 1
fi
folder=$(cd "$folder" && pwd)

# conda-forge's drivers need a newer C++ library than the one that a C++ program would load first.
case $1 in
intel-cpu)
    driver=intel-ocl-cpu name='Intel(R) OpenCL'
    export LD_PRELOAD="$folder/lib/libstdc++.so.6"
    ;;
pocl)
    driver=pocl name=cpu- # Debian's PoCL 3.1 calls its device pthread-.
    export LD_PRELOAD="$folder/lib/libstdc++.so.6"
    ;;
rusticl)
    driver=rusticl name=rusticl
    export LP_CL=1 RUSTICL_ENABLE=llvmpipe LD_LIBRARY_PATH="$folder/usr/lib/x86_64-linux-gnu"
    ;;
*)
    echo "The runtimes are intel-cpu, pocl and rusticl, not $1" >&2
    exit 2
    ;;
esac
shift
unset OCL_ICD_FILENAMES
export OCL_ICD_VENDORS="$folder/etc/OpenCL/vendors/$driver.icd" TINY_OCL_DEVICE="$name"
exec "$@"
