# Sourced by the make targets: says where the tools are that scripts/setup installs.
# shellcheck shell=bash

PLIMSOLL_CACHE=${PLIMSOLL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/plimsoll}
ROCKSDB_VERSION=11.8.1
RUST_MINIMUM=1.89
export PLIMSOLL_CACHE RUST_MINIMUM
# The cache holds a toolchain only if the machine had none that would do.
export PATH="$PLIMSOLL_CACHE/rust/bin:$PATH:$HOME/.cargo/bin:/usr/sbin"

# Building RocksDB takes about half an hour for each profile, so the prebuilt one is used where there is one.
# The binary finds it by its rpath, and needs no variable to run.
if [ -e "$PLIMSOLL_CACHE/rocksdb-$ROCKSDB_VERSION/.complete" ]; then
    export ROCKSDB_LIB_DIR="$PLIMSOLL_CACHE/rocksdb-$ROCKSDB_VERSION/lib"
    export CARGO_ENCODED_RUSTFLAGS="-Clink-arg=-Wl,-rpath,$ROCKSDB_LIB_DIR"
    export CARGO_ENCODED_RUSTDOCFLAGS="$CARGO_ENCODED_RUSTFLAGS"
fi

# Each is empty unless that server is installed.
mysqld_in() { [ ! -e "$PLIMSOLL_CACHE/$1/.complete" ] || echo "$PLIMSOLL_CACHE/$1/bin/mysqld"; }
MYSQL_5=$(mysqld_in mysql-5.7)
MYSQL_80=$(mysqld_in mysql-8.0)
MYSQL_8=$(mysqld_in mysql-8.4)
MYSQL_9=$(mysqld_in mysql-9.6)
MARIADB=$(command -v mariadbd || true)
export MYSQL_5 MYSQL_80 MYSQL_8 MYSQL_9 MARIADB
