#!/bin/sh
# Writes the Python stubs below the folder given. `make stubs` installs the generator and runs this.
set -eu
root=$(dirname "$0")/..
exec "$root/.venv-stubs/bin/python" -m grpc_tools.protoc --proto_path="$root/protos" \
    --python_out="$1" --pyi_out="$1" --grpc_python_out="$1" porecall/v1/basecaller.proto
