#!/usr/bin/env bash
# A throwaway RabbitMQ node on loopback (user guest, password guest), for the broker tests and benchmarks.
#
#   broker.sh install    fetch RabbitMQ from conda-forge with micromamba, unless it is there already
#   broker.sh start      install, boot an empty node, wait for it and print its addresses
#   broker.sh stop       end that node and delete its data
#   broker.sh ctl ARGS   run rabbitmqctl against it
#   broker.sh with CMD   start, run CMD with the node's addresses in its environment, stop
#
# BROKER_VERSION    the release of RabbitMQ (4.2.5)
# BROKER_CACHE      holds the installation and the nodes' data
# BROKER_PORT       the AMQP port (5672); TLS listens one below it, and clustering 20000 above
# BROKER_HTTP_PORT  the management API's port (10000 above the AMQP port); TLS listens one below it
# BROKER_JOIN       the AMQP port of a running node to form a cluster with
set -euo pipefail

version=${BROKER_VERSION:-4.2.5}
cache=${BROKER_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/leveret-broker}
port=${BROKER_PORT:-5672}
tls_port=$((port - 1))
http_port=${BROKER_HTTP_PORT:-$((port + 10000))}
https_port=$((http_port - 1))
dist_port=$((port + 20000))
# The nodes of a cluster find each other through the first node's port mapper.
first_port=${BROKER_JOIN:-$port}
epmd_port=$((first_port + 21000))

mkdir -p "$cache"
cache=$(cd "$cache" && pwd)
prefix=$cache/$version
run=$cache/node-$port

# Erlang sees only this environment, so no other node's cookie or settings leak in.
in_node=(
    env -i LANG=C.UTF-8 HOME="$run" PATH="$prefix/lib/rabbitmq/sbin:$prefix/bin:$PATH"
    ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT="$epmd_port"
    ERL_AFLAGS="-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
    RABBITMQ_NODENAME="leveret-$port@localhost" RABBITMQ_DIST_PORT="$dist_port"
    RABBITMQ_CONFIG_FILE="$run/rabbitmq.conf" RABBITMQ_ENABLED_PLUGINS_FILE="$run/plugins"
    RABBITMQ_MNESIA_BASE="$run/data" RABBITMQ_LOG_BASE="$run/log"
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="+hmax 134217728" # 1 GiB of heap per Erlang process
    RUNNING_UNDER_SYSTEMD=true # makes the launcher exec the VM, so its pid is the node's
)

# True while the process recorded under this name exists and still runs from one of our installations.
alive() {
    [[ -f $run/$1.pid && $(ps -ww -o args= -p "$(<"$run/$1.pid")") == *"$cache/"* ]]
}

spawn() {
    local name=$1
    shift
    nohup "${in_node[@]}" "$@" >"$run/$name.out" 2>&1 </dev/null &
    echo $! >"$run/$name.pid"
}

install() {
    [[ -x $prefix/bin/rabbitmq-server ]] && return
    if ! command -v micromamba >/dev/null; then
        echo "installing RabbitMQ $version needs micromamba on the PATH" >&2
        exit 1
    fi
    micromamba create -q -y -p "$prefix" -c conda-forge "rabbitmq-server=$version" >&2
}

# A private authority, and a certificate from it that names localhost but not 127.0.0.1.
make_certificates() {
    local new=("$prefix/bin/openssl" req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 30 -quiet)
    "${new[@]}" -subj "/CN=Leveret test authority" -keyout ca.key -out ca.pem &&
        "${new[@]}" -subj /CN=localhost -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE
}

configure() {
    make_certificates 2>openssl.out || { cat openssl.out >&2; exit 1; }
    echo '[rabbitmq_consistent_hash_exchange, rabbitmq_auth_mechanism_ssl, rabbitmq_management].' >plugins
    cat >rabbitmq.conf <<CONF
listeners.tcp.1 = 127.0.0.1:$port
listeners.ssl.1 = 127.0.0.1:$tls_port
ssl_options.cacertfile = $run/ca.pem
ssl_options.certfile = $run/server.pem
ssl_options.keyfile = $run/server.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = false
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = EXTERNAL
distribution.listener.interface = 127.0.0.1
management.tcp.ip = 127.0.0.1
management.tcp.port = $http_port
management.ssl.ip = 127.0.0.1
management.ssl.port = $https_port
management.ssl.cacertfile = $run/ca.pem
management.ssl.certfile = $run/server.pem
management.ssl.keyfile = $run/server.key
CONF
    if [[ $first_port != "$port" ]]; then
        cp -p "$cache/node-$first_port/.erlang.cookie" .
        cat >>rabbitmq.conf <<CONF
cluster_formation.peer_discovery_backend = classic_config
cluster_formation.classic_config.nodes.1 = leveret-$first_port@localhost
cluster_formation.classic_config.nodes.2 = leveret-$port@localhost
CONF
    fi
}

start() (
    if alive node; then
        echo "already running on port $port" >&2
        exit 1
    fi
    install
    stop
    mkdir -m 700 "$run"
    cd "$run"
    configure
    [[ $first_port != "$port" ]] || spawn epmd "$prefix/bin/epmd"
    spawn node rabbitmq-server
    for _ in {1..180}; do
        sleep 1
        if grep -qs 'Server startup complete' log/*.log; then
            echo "amqp://127.0.0.1:$port amqps://localhost:$tls_port (authority: $run/ca.pem)" >&2
            echo "http://127.0.0.1:$http_port https://localhost:$https_port" >&2
            return
        fi
        alive node || break
    done
    tail -n 20 ./*.out >&2
    stop
    echo "the node did not start" >&2
    exit 1
)

stop() {
    for name in node epmd; do
        # The data is about to go, so there is nothing for an orderly shutdown to save.
        if alive $name; then kill -KILL "$(<"$run/$name.pid")"; fi
        while alive $name; do sleep 0.1; done
    done
    rm -rf "$run"
}

with() {
    start
    trap stop EXIT
    LEVERET_TEST_URI=amqp://127.0.0.1:$port LEVERET_TEST_TLS_URI=amqps://localhost:$tls_port \
        LEVERET_TEST_URL=http://127.0.0.1:$http_port LEVERET_TEST_TLS_URL=https://localhost:$https_port \
        LEVERET_TEST_CA_FILE=$run/ca.pem "$@"
}

case ${1:-} in
install | start | stop | with) "$1" "${@:2}" ;;
ctl) exec "${in_node[@]}" rabbitmqctl "${@:2}" ;;
*)
    echo "usage: $0 install | start | stop | ctl ARGS | with CMD" >&2
    exit 2
    ;;
esac
