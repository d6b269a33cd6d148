# For the scripts beside this one, which work in a folder outside the checkout.
set -euo pipefail
checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$checkout/tests/package/consumer" "$work"
cd "$work"

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# Shows a command's output only if it fails.
quietly() {
  "$@" >"$work/log" 2>&1 || fail "$* $(printf '\n' && cat "$work/log")"
}

# Builds the consumer with these arguments for CMake, and runs it.
consume() {
  rm -rf built
  quietly cmake -G Ninja -S consumer -B built -DCMAKE_BUILD_TYPE=Release "$@"
  quietly cmake --build built
  quietly built/consumer
}

# Takes a program or library, and the folder that must hold its Highway and fmt.
expect_bundled() {
  local needed
  needed=$(ldd "$1")
  if grep -E 'lib(hwy|fmt)' <<<"$needed" | grep -vF "=> $2"; then
    fail "$1 needs a library from outside $2"
  fi
}

# Takes an install's absolute path.
consume_install() {
  consume -DCMAKE_PREFIX_PATH="$1"
  expect_bundled built/consumer "$1"

  local flags
  flags=$(pkg-config --cflags --libs "$(find "$1" -name jagged.pc)")
  # shellcheck disable=SC2086
  quietly c++ -std=c++20 consumer/main.cpp -o by-pkg-config -MD -MF headers $flags
  quietly ./by-pkg-config
  expect_bundled by-pkg-config "$1"
  if grep -E '/(eigen3|hwy|fmt|nlohmann|cuda[^/]*)/' headers; then
    fail "a public header includes another library's"
  fi
}
