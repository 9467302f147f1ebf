#!/bin/sh
# Finder opens this in Terminal. A Mac needs the same steps as Linux.
exec sh "$(dirname "$0")/linux.sh" "$@"
