#!/bin/sh
# hipcc for flopwatch's pinned toolchain: clang, with the arguments that ROCm's hipcc would add.
home=$(dirname "$(dirname "$(readlink -f "$0")")")
links=yes
previous=
for argument do
  shift
  case $previous:$argument in
    -o:* | -MF:* | -MT:* | -include:*) set -- "$@" "$argument" ;;
    *:--version)
      version=$(sed -n 's/^HIP_VERSION_\(MAJOR\|MINOR\|PATCH\)=//p' "$home/share/hip/version" | paste -sd.)
      echo "HIP version: $version (flopwatch toolchain)"
      exec "$home/bin/clang++" --version ;;
    *:-c | *:-S | *:-E | *:-M | *:-MM | *:-fsyntax-only) links=; set -- "$@" "$argument" ;;
    *:-*) set -- "$@" "$argument" ;;
    *.cpp | *.cc | *.cxx | *.cu | *.hip) set -- "$@" -x hip "$argument" -x none ;;
    *) set -- "$@" "$argument" ;;
  esac
  previous=$argument
done
if [ -n "$links" ]; then
  set -- "$@" --hip-link "-L$home/lib" -lamdhip64 "-Wl,-rpath,$home/lib"
fi
# Makefiles name folders such as /opt/rocm/include/hip, so the same folders here are searched last.
# shellcheck disable=SC2086
exec "$home/bin/clang++" -O3 "--rocm-path=$home" "--rocm-device-lib-path=$home/lib/amdgcn/bitcode" \
  -D__HIP_PLATFORM_AMD__ -Wno-unused-command-line-argument -idirafter "$home/include/hip" \
  -idirafter "$home/include/rocrand" -idirafter "$home/include/hiprand" "$@" $HIPCC_COMPILE_FLAGS_APPEND
