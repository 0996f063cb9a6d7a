# Installing and building on Debian 12, for the scripts that source this file.
# shellcheck shell=bash disable=SC2034  # the lists are used by those scripts

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
python=/usr/bin/python3  # the one that sees Debian's modules

run_packages=(
  cmake g++ ninja-build pkgconf libabsl-dev libmimalloc-dev
  libboost1.81-dev libboost-json1.81-dev libboost-url1.81-dev libcli11-dev libpq-dev libspdlog-dev libsqlite3-dev
  libjs-chart.js libssl-dev libsystemd-dev libxxhash-dev libyaml-cpp-dev prometheus-cpp-dev
  python3 python3-pika
)
broker_packages=(rabbitmq-server)
test_packages=(
  doctest-dev librabbitmq-dev
  chromium chromium-driver python3-selenium
  dpkg-dev fakeroot file groff-base prometheus strace systemd
  libfaketime pgbouncer postgresql python3-psycopg2
  iproute2 jq openssl python3-pytest python3-pytest-timeout python3-pytest-xdist python3-yaml
  default-jdk-headless librabbitmq-client-java
  golang-go golang-github-rabbitmq-amqp091-go-dev golang-uber-goleak-dev
  npm php-amqplib php-cli python3-aio-pika python3-kombu ruby-bunny
  python3-paho-mqtt python3-qpid-proton python3-stomp
)
lint_packages=(clang-format-19 clang-tidy-19 flake8 git mypy shellcheck)

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Runs a command and shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || { echo "$output" >&2; return 1; }
}

# What is installed, under its own name or one that it provides.
installed_packages() {
  dpkg-query --show --showformat='${db:Status-Status} ${Package} ${Provides}\n' |
    sed --quiet 's/([^)]*)//g; s/^installed //p' | tr --squeeze-repeats ', ' '\n'
}

enabled_services() {
  find /etc/systemd/system -type l -path '*.wants/*' -printf '%f\n' 2>/dev/null | sort --unique
}

# Debian starts and enables each server that it installs. These are only ever run by hand, on loopback.
install_without_services() (
  local policy=/usr/sbin/policy-rc.d before service
  before=$(enabled_services)
  if [[ ! -e $policy ]]; then
    trap 'as_root rm -f "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root install /dev/stdin "$policy"
  fi
  quietly as_root apt-get update
  quietly as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends --no-remove "$@"
  for service in $(comm -13 <(echo "$before") <(enabled_services) | grep -E '^(epmd|pgbouncer|postgresql|prometheus|rabbitmq)'); do
    as_root rm /etc/systemd/system/*.wants/"$service"
  done
)

install_missing() {
  local missing
  mapfile -t missing < <(printf '%s\n' "$@" | grep --invert-match --line-regexp --fixed-strings --file <(installed_packages))
  ((${#missing[@]})) || return 0
  echo "Installing with apt-get, and starting no service: ${missing[*]}"
  install_without_services "${missing[@]}"
}

install_node_client() {
  local clients=$root/tests/e2e/clients
  [[ $clients/node_modules/.package-lock.json -nt $clients/package-lock.json ]] && return
  echo "Installing amqplib and NestJS with npm, into ${clients#"$root"/}"
  quietly npm ci --prefix "$clients" --ignore-scripts
}

# Makes the tests and scripts use RabbitMQ 4, which is kept in the user's cache.
use_rabbitmq4() {
  local version=4.2.5
  export TARRY_TEST_RABBITMQ=${XDG_CACHE_HOME:-$HOME/.cache}/tarry/rabbitmq-$version
  [[ -e $TARRY_TEST_RABBITMQ/.complete ]] && return
  command -v micromamba >/dev/null || { echo "RabbitMQ $version comes from conda-forge: install micromamba" >&2; return 1; }
  echo "Installing RabbitMQ $version with micromamba, into $TARRY_TEST_RABBITMQ"
  rm -rf "$TARRY_TEST_RABBITMQ"
  quietly micromamba create --yes --prefix "$TARRY_TEST_RABBITMQ" --channel conda-forge "rabbitmq-server=$version"
  touch "$TARRY_TEST_RABBITMQ/.complete"
}

# configure DIRECTORY [CMAKE OPTION...]. A directory that is already configured keeps its generator.
configure() {
  CMAKE_GENERATOR=Ninja CMAKE_CXX_COMPILER_LAUNCHER=$(command -v ccache || true) quietly cmake -S "$root" -B "$@"
}

# build DIRECTORY [CMAKE OPTION...]. Shows its progress only on a terminal.
build() {
  local command=(cmake --build "$@" --parallel "$(nproc)")
  echo "Building in ${1#"$root"/}/"
  if [[ -t 1 ]]; then "${command[@]}"; else quietly "${command[@]}"; fi
}

# The comment at the top of a script is its help.
help_if_asked() {
  [[ ${1:-} == --help || ${1:-} == -h ]] || return 0
  sed --quiet '1d; /^#/!q; s/^# \?//p' "$0"
  exit
}
