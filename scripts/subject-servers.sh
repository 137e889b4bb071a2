#!/usr/bin/env bash
# A throwaway Mosquitto and nats-server on loopback, for the tests that compare MQTT and NATS exchanges with them.
#
#   subject-servers.sh install    unpack both servers into the cache, unless they are there already
#   subject-servers.sh with CMD   install, start both, run CMD with their addresses in its environment, stop
#
# Mosquitto comes from conda-forge, and nats-server from Debian. Neither is installed as a service.
#
# SUBJECT_SERVERS_CACHE  holds the installations
# SUBJECT_SERVERS_PORT   Mosquitto's port (6583); nats-server listens one above it
set -euo pipefail

cache=${SUBJECT_SERVERS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/leveret-subject-servers}
mqtt_port=${SUBJECT_SERVERS_PORT:-6583}
nats_port=$((mqtt_port + 1))

mkdir -p "$cache"
cache=$(cd "$cache" && pwd)
mosquitto=$cache/mosquitto/sbin/mosquitto
nats_server=$cache/nats/usr/sbin/nats-server

install() (
    cd "$cache"
    [[ -x $mosquitto ]] || micromamba create -q -y -p "$cache/mosquitto" -c conda-forge mosquitto >&2
    [[ -x $nats_server ]] && return
    if ! apt-cache show nats-server >/dev/null 2>&1; then
        sudo=()
        ((EUID == 0)) || sudo=(sudo)
        "${sudo[@]}" apt-get update >&2
    fi
    apt-get download nats-server >&2
    dpkg-deb --extract nats-server_*.deb nats
    rm nats-server_*.deb
)

# Waits until a server's log says that it is listening. A port that is taken ends the server, and this script.
await() {
    local pid=$1 log=$2 ready=$3
    for _ in {1..300}; do
        grep -qs "$ready" "$log" && return
        kill -0 "$pid" 2>/dev/null || break
        sleep 0.1
    done
    cat "$log" >&2
    echo "the server did not start" >&2
    exit 1
}

stop() {
    kill "${pids[@]}" 2>/dev/null || true
    wait
    rm -rf "$run"
}

with() {
    install
    run=$(mktemp -d "$cache/run.XXXXXX")
    pids=()
    trap stop EXIT

    printf 'listener %s 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n' "$mqtt_port" >"$run/mosquitto.conf"
    "$mosquitto" -c "$run/mosquitto.conf" >"$run/mosquitto.log" 2>&1 &
    pids+=($!)
    await $! "$run/mosquitto.log" 'mosquitto version .* running'
    "$nats_server" --addr 127.0.0.1 --port "$nats_port" >"$run/nats.log" 2>&1 &
    pids+=($!)
    await $! "$run/nats.log" 'Server is ready'

    LEVERET_TEST_MQTT=127.0.0.1:$mqtt_port LEVERET_TEST_NATS=127.0.0.1:$nats_port \
        LEVERET_TEST_MQTT_VERSION=$(grep -om1 'mosquitto version [0-9.]*' "$run/mosquitto.log") \
        LEVERET_TEST_NATS_VERSION=$("$nats_server" --version) "$@"
}

case ${1:-} in
install | with) "$1" "${@:2}" ;;
*)
    echo "usage: $0 install | with CMD" >&2
    exit 2
    ;;
esac
