#!/bin/sh
# unpack.sh VERSION COMMIT FOLDER puts the files of a release in the folder, or says why it cannot.
set -eu
version=$1 commit=$2 folder=$3

# Without the test for .git, a source archive that was unpacked inside another repository would ask that one.
if [ ! -e .git ] || ! git cat-file -e "$commit^{commit}"; then
    echo "Release $version cannot be tested, because git does not find its commit $commit here." >&2
    echo "This test needs git and a clone with the whole history. In a shallow clone, run: git fetch --unshallow" >&2
    exit 1
fi

rm -rf "$folder"
mkdir -p "$folder"
git archive -o "$folder/archive.tar" "$commit"
tar -xmf "$folder/archive.tar" -C "$folder"
rm "$folder/archive.tar"
