#!/usr/bin/env bash
# Builds build/NAME from NAME.cpp against the ggml that is installed in $GGML_PREFIX, such as conda-forge's llama.cpp.
set -euo pipefail
cd "$(dirname "$0")"
prefix=${GGML_PREFIX:?name the folder that holds include/ggml.h and lib}
name=${1:-adapter}
[[ build/$name -nt $name.cpp && build/$name -nt ops.h ]] && exit
mkdir -p build
# ggml's libraries may need a newer C++ library than the system's, and bring it along.
c++ -std=c++17 "$name.cpp" -o "build/$name" -I"$prefix/include" -L"$prefix/lib" -Wl,-rpath,"$prefix/lib" -lggml -lggml-base
