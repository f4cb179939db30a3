# shellcheck shell=bash
# Installs and caches what the scripts need. Nothing here writes to standard output but results.

set -euo pipefail
shopt -s inherit_errexit

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
TOOLS=${ROWYARD_TOOLS:-/var/tmp/rowyard-tools}

# For JVMs whose time goes into loading classes: the quick compiler alone, no verifier, and no full collections
# while the classes' space grows. The JVM's own warnings stay out of the results.
# shellcheck disable=SC2034
QUICK_JVM=(-XX:+DisplayVMOutputToStderr -XX:+IgnoreUnrecognizedVMOptions
    -XX:TieredStopAtLevel=1 -Xverify:none -XX:+UseSerialGC -XX:MetaspaceSize=256m)

say() { echo "${0##*/}: $*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }

# locked FILE COMMAND...: runs the command in a subshell, while no other holds the file.
locked() {
    local file=$1
    shift
    mkdir -p "$(dirname "$file")"
    (
        flock 9
        "$@"
    ) 9>"$file"
}

# apt_install PACKAGE...: installs those that are absent.
apt_install() {
    local missing=() package as_root=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    have apt-get || die "install your system's equivalent of these Debian packages: ${missing[*]}"
    if ((EUID != 0)); then
        have sudo || die "as root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "installing ${missing[*]}"
    "${as_root[@]}" apt-get -qq update >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}" >&2
}

# need COMMAND PACKAGE: installs the package unless the command is there already.
need() { have "$1" || apt_install "$2"; }

install_build_tools() {
    have cargo || die "install Rust first: https://rustup.rs"
    need cc build-essential
    need make make
    need pkg-config pkg-config
    pkg-config --exists openssl || apt_install libssl-dev
}

# Prints the path of cargo-deny: the machine's own, conda-forge's build, or else one compiled here.
cargo_deny() {
    local prefix=$TOOLS/cargo-deny
    command -v cargo-deny && return
    if [[ ! -x $prefix/bin/cargo-deny ]]; then
        say "installing cargo-deny"
        if have micromamba; then
            micromamba create -y -q -p "$prefix" -c conda-forge cargo-deny >&2
        else
            cargo install --locked --root "$prefix" cargo-deny >&2
        fi
    fi
    echo "$prefix/bin/cargo-deny"
}

# Puts promtool into $TOOLS/bin. It is unpacked from Debian's package, since installing that would start a server.
install_promtool() {
    local package=promtool staging
    have promtool || [[ -x $TOOLS/bin/promtool ]] && return
    say "fetching promtool"
    [[ -n $(apt-cache madison "$package") ]] || package=prometheus
    staging=$(mktemp -d)
    (cd "$staging" && apt-get -qq -o APT::Sandbox::User=root download "$package") >&2
    dpkg-deb --fsys-tarfile "$staging"/*.deb | tar -x -C "$staging" ./usr/bin/promtool
    install -D -t "$TOOLS/bin" "$staging/usr/bin/promtool"
    rm -rf "$staging"
}

# java_project DIR [-DNAME=VALUE...]: prints a folder of jars holding a Maven project's dependencies and its
# own classes. The folder is named after the content and the options, so an edit rebuilds it and nothing else does.
java_project() {
    local project=$1 digest
    shift
    digest=$({ printf %s "$@"; cd "$project" && find . -name pom.xml -o -name '*.java' | sort | xargs cat; } | sha256sum)
    local jars=$TOOLS/java/${project##*/}-${digest:0:12}
    [[ -d $jars ]] || locked "$jars.lock" build_java_project "$project" "$jars" "$@" >&2
    echo "$jars"
}

build_java_project() {
    local project=$1 jars=$2 staging=$2.partial sources
    [[ -d $jars ]] && return
    need javac default-jdk-headless
    need mvn maven
    say "fetching the jars of ${project#"$ROOT"/}"
    rm -rf "$staging"
    mkdir -p "$staging/jars"
    cp "$project/pom.xml" "$staging"
    mvn -B -q -Dstyle.color=never -f "$staging/pom.xml" org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies \
        -DincludeScope=runtime -DoutputDirectory="$staging/jars" "${@:3}"
    mapfile -t sources < <(find "$project" -name '*.java')
    if ((${#sources[@]})); then
        javac -proc:none -cp "$staging/jars/*" -d "$staging/classes" "${sources[@]}"
        jar --create --file "$staging/jars/project.jar" -C "$staging/classes" .
    fi
    mv "$staging/jars" "$jars"
    rm -rf "$staging"
}

# Prints the bin folder of a Python environment that has scripts/requirements.txt installed.
python_tools() {
    cmp -s "$ROOT/scripts/requirements.txt" "$TOOLS/venv/requirements.txt" ||
        locked "$TOOLS/venv.lock" build_python_tools >&2
    echo "$TOOLS/venv/bin"
}

build_python_tools() {
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    python3 -m venv "$TOOLS/venv"
    "$TOOLS/venv/bin/pip" install -q -r "$ROOT/scripts/requirements.txt"
    cp "$ROOT/scripts/requirements.txt" "$TOOLS/venv/"
}
