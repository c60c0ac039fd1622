#!/usr/bin/env bash
# logged.sh SCRIPT LOG: runs the script, and copies all that it prints to the log.
set -o pipefail
"$BASH" -e -o pipefail "$1" 2>&1 | tee "$2"
