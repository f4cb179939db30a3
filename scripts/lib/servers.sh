# shellcheck shell=bash
# One recipe per kind of server. Each kind defines:
#   KIND_launch DIR PORT OPTION...   installs it, creates its data if absent, and starts it with `detach`
#   KIND_ready DIR PORT              succeeds once it serves
#   KIND_url PORT
#   KIND_clients                     puts its clients on the PATH that `up` prints

# Picks from below the ephemeral range, so that no client takes the port while its server restarts.
free_port() {
    perl -MIO::Socket::INET -e '
        do { $port = 15000 + int rand 17000 }
            until IO::Socket::INET->new(LocalAddr => "127.0.0.1", LocalPort => $port);
        print $port'
}

# remembered_port FILE: a free port the first time, and the same one ever after.
remembered_port() {
    [[ -s $1 ]] || free_port >"$1"
    cat "$1"
}

# detach DIR COMMAND...: starts a server that holds none of our files, pipes or terminal.
detach() {
    local dir=$1 fd
    shift
    (
        for fd in /proc/"$BASHPID"/fd/*; do
            fd=${fd##*/}
            ((fd <= 2)) || exec {fd}>&-
        done
        cd "$dir" || exit
        exec setsid "$@"
    ) </dev/null >"$dir/log" 2>&1 &
    echo $! >"$dir/pid"
}

# quietly DIR COMMAND...: shows the command's output only if it fails.
quietly() {
    local dir=$1
    shift
    (cd "$dir" && "$@") >"$dir/setup.log" 2>&1 || die "could not prepare $dir: $(tail -n 20 "$dir/setup.log")"
}

# link_clients CHOICE FILE...: the clients of a server that was chosen by a variable only fill a gap,
# because everyone shares the folder.
link_clients() {
    local choice=$1 client link
    shift
    mkdir -p "$TOOLS/bin"
    for client; do
        link=$TOOLS/bin/${client##*/}
        [[ ! -x $client || $client -ef $link || ($choice && -x $link) ]] || ln -sf "$client" "$link"
    done
}

postgres_launch() {
    local dir=$1 port=$2 bin as_owner=()
    shift 2
    bin=$(postgres_bin)
    if ((EUID == 0)); then
        # PostgreSQL refuses to run as root.
        local owner=nobody
        id postgres &>/dev/null && owner=postgres
        chown "$owner" "$dir"
        as_owner=(setpriv --reuid "$owner" --regid "$(id -g "$owner")" --clear-groups)
    fi
    if [[ ! -d $dir/data ]]; then
        quietly "$dir" "${as_owner[@]}" "$bin/initdb" -D "$dir/data" -U postgres -A trust -E UTF8 --locale=C.UTF-8 -N
        # Only the superuser is trusted, so that tests of passwords meet a real check.
        printf '%s\n' 'local all all trust' \
            'host all,replication postgres 127.0.0.1/32 trust' \
            'host all,replication all 127.0.0.1/32 scram-sha-256' >"$dir/data/pg_hba.conf"
    fi
    rm -f "$dir/data/postmaster.pid" "$dir/.s.PGSQL.$port.lock"
    detach "$dir" "${as_owner[@]}" "$bin/postgres" -D "$dir/data" -p "$port" -k "$dir" -h 127.0.0.1 \
        -c password_encryption=scram-sha-256 -c wal_level=logical -c max_replication_slots=100 -c max_wal_senders=100 -c max_connections=300 \
        -c max_prepared_transactions=20 -c fsync=off -c full_page_writes=off -c timezone=UTC "$@"
}
postgres_ready() { grep -qs '^ready' "$1/data/postmaster.pid"; }
postgres_url() { echo "postgres://postgres@127.0.0.1:$1/postgres"; }
postgres_clients() {
    local bin
    bin=$(postgres_bin)
    link_clients "${ROWYARD_POSTGRES_BIN:-}${ROWYARD_POSTGRES_VERSION:-}" "$bin"/{psql,pg_recvlogical}
}

# The options that MySQL and MariaDB share, one to a line. Each server needs its own folder for temporary
# files: one that starts removes those it finds there, which crashes the server that was using them.
innodb_options() {
    printf '%s\n' --no-defaults "--datadir=$1/data" "--tmpdir=$1" "--user=$(id -un)" \
        --innodb-flush-log-at-trx-commit=0 --innodb-doublewrite=0 --innodb-use-native-aio=0
}

# Nothing reads the performance schema, which slows MySQL's start and its statements.
binlog_server_options() {
    printf '%s\n' "--port=$2" "--server-id=$2" --bind-address=127.0.0.1 "--socket=$1/socket" --performance-schema=0 \
        --log-bin=binlog --sync-binlog=0 --max-connections=500 --max-allowed-packet=256M --local-infile=1
}

# copy_empty_data DIR KIND PROGRAM OPTION...: making a server's data takes seconds, so KIND_initialise does
# that once for each build of the program and set of options, and servers start from copies.
copy_empty_data() {
    local dir=$1 kind=$2 digest empty
    shift 2
    digest=$({ stat -Lc '%s %Y' "$1" && echo "$EUID" "$@" && "${kind}_options" .; } | sha256sum)
    empty=$TOOLS/empty/$kind-${digest:0:12}
    installed "$empty" "$1" "${kind}_initialise" "$@"
    cp -a "$empty/data" "$dir/data"
}

mysql_options() {
    innodb_options "$1"
    printf '%s\n' --innodb-flush-method=nosync --loose-innodb-redo-log-capacity=64M
}

# Without auto.cnf, each copy makes a server_uuid of its own.
mysql_initialise() {
    local dir=$1 mysqld=$2 base
    mapfile -t base < <(mysql_options "$dir")
    mkdir -p "$dir"
    quietly "$dir" "$mysqld" "${base[@]}" --initialize-insecure "${@:3}"
    rm "$dir/data/auto.cnf"
}

mysql_launch() {
    local dir=$1 port=$2 mysqld base server always
    read -ra always <<<"${ROWYARD_MYSQL_OPTIONS:-}"
    set -- "${always[@]}" "${@:3}"
    mysqld=$(find_mysqld)
    [[ -n $mysqld ]] || die "$NO_MYSQL"
    mapfile -t base < <(mysql_options "$dir")
    mapfile -t server < <(binlog_server_options "$dir" "$port")
    if [[ ! -d $dir/data ]]; then
        # These are fixed when the data is created.
        local fixed
        mapfile -t fixed < <(printf '%s\n' "$@" | grep -E '^--(lower.case.table.names|innodb.page.size)')
        copy_empty_data "$dir" mysql "$mysqld" "${fixed[@]}"
    fi
    rm -f "$dir/socket" "$dir/socket.lock"
    detach "$dir" "$mysqld" "${base[@]}" "${server[@]}" --loose-mysqlx=OFF \
        --gtid-mode=ON --enforce-gtid-consistency=ON "$@"
}
mysql_ready() { grep -q 'ready for connections' "$1/log"; }
mysql_url() { echo "mysql://root@127.0.0.1:$1"; }
mysql_clients() {
    link_clients "${ROWYARD_MYSQLD:-}${ROWYARD_MYSQL_VERSION:-}" "$(dirname "$(find_mysqld)")"/mysql{,binlog,dump}
}

mariadb_options() {
    innodb_options "$1"
    printf '%s\n' --innodb-log-file-size=32M --debug-no-sync
}

mariadb_initialise() {
    local dir=$1 base
    mapfile -t base < <(mariadb_options "$dir")
    mkdir -p "$dir"
    quietly "$dir" mariadb-install-db "${base[@]}" --auth-root-authentication-method=normal --skip-test-db
}

mariadb_launch() {
    local dir=$1 port=$2 base server programs
    shift 2
    programs=$(mariadb_path)
    local PATH=$programs
    need mariadb mariadb-client-core
    mapfile -t base < <(mariadb_options "$dir")
    mapfile -t server < <(binlog_server_options "$dir" "$port")
    [[ -d $dir/data ]] || copy_empty_data "$dir" mariadb "$(command -v mariadbd)"
    detach "$dir" mariadbd "${base[@]}" "${server[@]}" --binlog-format=ROW "$@"
}
mariadb_ready() { mysql_ready "$@"; }
mariadb_url() { mysql_url "$@"; }
mariadb_clients() { :; }

# Clients have a listener to themselves, so options can give it TLS or SASL and leave the broker's own traffic be.
kafka_properties() {
    local dir=$1 port=$2 internal controller
    shift 2
    internal=$(remembered_port "$dir/internal-port")
    controller=$(remembered_port "$dir/controller-port")
    cat <<PROPERTIES
process.roles=broker,controller
node.id=1
log.dirs=$dir/data
listeners=CLIENT://127.0.0.1:$port,INTERNAL://127.0.0.1:$internal,CONTROLLER://127.0.0.1:$controller
listener.security.protocol.map=CLIENT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
inter.broker.listener.name=INTERNAL
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:$controller
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
transaction.abort.timed.out.transaction.cleanup.interval.ms=1000
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=500
log.retention.ms=-1
log.index.size.max.bytes=1048576
log.cleaner.dedupe.buffer.size=8388608
log.segment.delete.delay.ms=1000
num.network.threads=2
num.io.threads=4
PROPERTIES
    printf '%s\n' "$@"
}

kafka_launch() {
    local dir=$1 jars java cluster option
    jars=$(kafka_jars)
    read -ra java <<<"java ${ROWYARD_KAFKA_JVM:--Xmx768m ${QUICK_JVM[*]}}"
    java+=(-cp "$jars/*" -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -Dorg.slf4j.simpleLogger.showDateTime=true
        -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info)
    # An option that starts with -D is the JVM's.
    for option; do [[ $option != -D* ]] || java+=("$option"); done
    kafka_properties "$@" | grep -v '^-D' >"$dir/server.properties"
    if [[ $(version_of kafka) == 2.* ]]; then
        detach "$dir" "${java[@]}" WithZooKeeper "$dir/server.properties"
        return
    fi
    # The option cluster.id lets several brokers form one cluster.
    cluster=$(sed -n 's/^cluster\.id=//p' "$dir/server.properties")
    : "${cluster:=r$(head -c 16 /dev/urandom | base64 | tr '+/' '_-' | cut -c 2-22)}"
    [[ -d $dir/data ]] || quietly "$dir" "${java[@]}" kafka.tools.StorageTool format \
        --config "$dir/server.properties" --cluster-id "$cluster"
    detach "$dir" "${java[@]}" kafka.Kafka "$dir/server.properties"
}
kafka_ready() { grep -q 'Kafka Server started' "$1/log"; }
kafka_url() { echo "kafka://127.0.0.1:$1"; }
kafka_clients() { need kcat kcat; }

# One worker: in the in-memory store, registrations that overlap time each other out, and so do their retries.
registry_launch() {
    local dir=$1 port=$2 jar
    shift 2
    jar=$(registry_jar)
    mkdir -p "$dir/tmp"
    detach "$dir" java -Xmx192m "${QUICK_JVM[@]}" "-Djava.io.tmpdir=$dir/tmp" \
        -Dquarkus.thread-pool.max-threads=1 -Dquarkus.http.host=127.0.0.1 "-Dquarkus.http.port=$port" "$@" -jar "$jar"
}
registry_ready() { grep -q 'Listening on' "$1/log"; }
registry_url() { echo "http://127.0.0.1:$1/apis/ccompat/v6"; }
registry_clients() { :; }

# It has the bucket `rowyard`, which anyone may read, and the key `rowyard` with `s3cret+/key` may write.
s3_launch() {
    local dir=$1 port=$2 weed part ports=()
    shift 2
    weed=$(find_weed)
    [[ -n $weed ]] || die "$NO_S3"
    need curl curl
    for part in {master,volume,filer}.port{,.grpc} s3.port.grpc; do
        ports+=("-$part=$(remembered_port "$dir/$part")")
    done
    mkdir -p "$dir/data"
    cat >"$dir/s3.json" <<'JSON'
{"identities": [
  {"name": "anonymous", "actions": ["Read", "List"]},
  {"name": "rowyard", "actions": ["Admin", "Read", "List", "Write"],
   "credentials": [{"accessKey": "rowyard", "secretKey": "s3cret+/key"}]}
]}
JSON
    detach "$dir" "$weed" server "-dir=$dir/data" -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
        -master.volumeSizeLimitMB=64 -volume.max=32 -volume.minFreeSpace=0 -volume.preStopSeconds=0 \
        "-filer.localSocket=$dir/filer.sock" -s3 "-s3.port=$port" -s3.port.iceberg=0 "-s3.config=$dir/s3.json" \
        "-s3.localSocket=$dir/s3.sock" "${ports[@]}" "$@"
}
s3_put() {
    curl -fs -o /dev/null -m 10 --noproxy '*' -X PUT -d '' --aws-sigv4 aws:amz:us-east-1:s3 -u 'rowyard:s3cret+/key' \
        -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$1"
}
s3_ready() {
    s3_put "$(s3_url "$2")/rowyard" || true
    s3_put "$(s3_url "$2")/rowyard/ready"
}
s3_url() { echo "http://127.0.0.1:$1"; }
s3_clients() { :; }
