# Sourced by the demo and the sandbox: a throwaway server on loopback, which ends with the script.
# shellcheck shell=bash

# shellcheck source=scripts/env.sh
. scripts/env.sh

server=${MYSQL_8:-$MARIADB}
folder=$(mktemp -d)
# shellcheck disable=SC2046
trap '{ kill -KILL $(jobs -p) || true; wait; } 2>/dev/null; rm -rf "$folder"' EXIT

# The server's own client, as root.
sql() { "$client" --no-defaults --socket="$folder/socket" --user=root --default-character-set=utf8mb4 "$@"; }
# await PID COMMAND...: polls until the command succeeds, and fails if the process ends first.
await() { until "${@:2}"; do kill -0 "$1" || return; sleep 0.1; done; }

# start_server PORT
start_server() {
    local flags=(--no-defaults --datadir="$folder/data") install
    [ "$(id -u)" != 0 ] || flags+=(--user=root)
    if [ -n "$MYSQL_8" ]; then
        client=${server%d}
        install=("$server" "${flags[@]}" --initialize-insecure)
    else
        client=mariadb
        install=(mariadb-install-db "${flags[@]}" --auth-root-authentication-method=normal --skip-test-db)
    fi
    "${install[@]}" &>"$folder/log" || { cat "$folder/log"; exit 1; }
    "$server" "${flags[@]}" --bind-address=127.0.0.1 --port="$1" --socket="$folder/socket" --loose-mysqlx=OFF \
        --server-id=1 --log-bin=binlog --binlog-format=ROW --innodb-buffer-pool-size=256M &>"$folder/log" &
    await $! sql -e 'DO 1' 2>/dev/null || { cat "$folder/log"; exit 1; }
}
