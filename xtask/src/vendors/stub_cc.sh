#!/bin/sh
# Stands in for another system's C compiler and archiver: it leaves each object and archive empty.
# `cargo check` runs build scripts but links nothing, so the files only have to exist.
for argument in "$@"; do
    file=${argument#-Fo}
    file=${file#-out:}
    case $file in
        *.o | *.obj | *.a) [ -e "$file" ] || : > "$file" ;;
    esac
done
