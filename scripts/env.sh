# Sourced by the make targets: says where the tools are that scripts/setup installs.
# shellcheck shell=bash

PLIMSOLL_CACHE=${PLIMSOLL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/plimsoll}
ROCKSDB_VERSION=11.8.1
LIBRDKAFKA_VERSION=2.14.1
NATIVE=native-$ROCKSDB_VERSION-$LIBRDKAFKA_VERSION
RUST_MINIMUM=1.89
export PLIMSOLL_CACHE RUST_MINIMUM
# The cache holds a toolchain only if the machine had none that would do.
export PATH="$PLIMSOLL_CACHE/rust/bin:$PATH:$HOME/.cargo/bin:/usr/sbin:$PLIMSOLL_CACHE/bin"

# Building RocksDB takes about half an hour for each profile, and librdkafka some minutes, so prebuilt ones are used where
# there are any. The binary finds them by its rpath, and needs no variable to run.
if [ -e "$PLIMSOLL_CACHE/$NATIVE/.complete" ]; then
    export ROCKSDB_LIB_DIR="$PLIMSOLL_CACHE/$NATIVE/lib"
    # rdkafka-sys takes this for its feature of that name. As a real feature, it would rule out the build from source.
    export CARGO_FEATURE_DYNAMIC_LINKING=1
    export PKG_CONFIG_PATH="$ROCKSDB_LIB_DIR/pkgconfig"
    export CARGO_ENCODED_RUSTFLAGS="-Clink-arg=-Wl,-rpath,$ROCKSDB_LIB_DIR"
    export CARGO_ENCODED_RUSTDOCFLAGS="$CARGO_ENCODED_RUSTFLAGS"
fi

# The folder of an llvm-cov that reads this rustc's counts, which takes the same major version of LLVM.
llvm_major() { rustc -vV | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p'; }
llvm_tools() {
    local own
    own=$(dirname "$(rustc --print target-libdir)")/bin
    if [ -x "$own/llvm-cov" ]; then echo "$own"; else echo "$PLIMSOLL_CACHE/llvm-$(llvm_major)/bin"; fi
}

# Each is empty unless that server is installed.
server_in() { [ ! -e "$PLIMSOLL_CACHE/$1/.complete" ] || echo "$PLIMSOLL_CACHE/$1/${2:-bin/mysqld}"; }
MYSQL_5=$(server_in mysql-5.7)
MYSQL_80=$(server_in mysql-8.0)
MYSQL_8=$(server_in mysql-8.4)
MYSQL_9=$(server_in mysql-9.6)
MARIADB=$(command -v mariadbd || true)
MARIADB_11=$(server_in mariadb-11.8 sbin/mariadbd)
REDIS_8=$(server_in redis-8.8 bin/redis-server)
VALKEY=$(server_in valkey-9.1 bin/valkey-server)
POSTGRES_14=$(server_in postgresql-14 bin/postgres)
POSTGRES_18=$(server_in postgresql-18 bin/postgres)
export POSTGRES_14 POSTGRES_18 PLIMSOLL_POSTGRES=${PLIMSOLL_POSTGRES:-$POSTGRES_18}
export MYSQL_5 MYSQL_80 MYSQL_8 MYSQL_9 MARIADB MARIADB_11 REDIS_8 VALKEY
# The folders that hold the sinks' test servers.
export PLIMSOLL_KAFKA=$PLIMSOLL_CACHE/kafka PLIMSOLL_OPENSEARCH=$PLIMSOLL_CACHE/opensearch-3.5
export PLIMSOLL_CONSOLE_TOOLS=$PLIMSOLL_CACHE/console-tools
