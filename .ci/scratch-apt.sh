#!/usr/bin/env bash
# Sourced. Sets up an apt that keeps its state in $scratch, so that it needs no root and installs nothing.
# "${apt[@]}" are its options.

if ! command -v apt-get >/dev/null; then
  echo "${0##*/}: its packages come from apt, which is not on PATH; build on Debian or Ubuntu, or in a container of either" >&2
  exit 1
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch"/{lists/partial,cache/archives/partial}
apt=(-o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch/cache"
  -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)")

# One unreachable third-party source must not matter. A missing package fails in `unpack`.
apt-get -qq "${apt[@]}" update 2>"$scratch/update.log" || cat "$scratch/update.log" >&2

# unpack DIRECTORY PACKAGE...: with the dependencies that this machine lacks.
unpack() {
  local package
  apt-get -qq "${apt[@]}" install --download-only --reinstall --no-install-recommends --yes "${@:2}"
  mkdir -p "$1"
  for package in "$scratch"/cache/archives/*.deb; do
    dpkg-deb --extract "$package" "$1"
  done
}
