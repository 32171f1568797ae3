#!/bin/sh
# Makes the certificates for one pool's etcd. It needs only openssl.
# Run it again to renew them or to change the addresses: the CA in FOLDER is kept.
set -eu

# They last ten years, because at an unattended site an expiry is the greater risk.
DAYS=3650

fail() {
  echo "make-certificates.sh: $1" >&2
  exit 2
}

[ $# -ge 2 ] || fail "too few arguments; give FOLDER and each ADDRESS or NAME at which hubs reach etcd"
command -v openssl >/dev/null || fail "openssl is missing; install it"
folder=$1
shift

names="IP:127.0.0.1"
for host in "$@"; do
  case $host in
    "" | *[!A-Za-z0-9.:-]* | *.*:*) fail "\"$host\" is no address or name; leave out the scheme and the port" ;;
    *:*:*) names="$names,IP:$host" ;;
    *:*) fail "\"$host\" is no address or name; leave out the port" ;;
    *[!0-9.]*) names="$names,DNS:$host" ;;
    *) names="$names,IP:$host" ;;
  esac
done

umask 077
mkdir -p -- "$folder"
cd -- "$folder"
# The new files are made in a separate folder, so that a failure leaves the old ones unchanged.
new=$(mktemp -d ./new.XXXXXX)
trap 'rm -rf "$new"' EXIT

quietly() {
  "$@" 2>"$new/log" || fail "openssl failed: $(head -n 1 "$new/log"); check the addresses"
}

request() {
  printf '[req]\nprompt=no\ndistinguished_name=name\n[name]\nCN=edge-hub-pool-%s\n' "$1" >"$new/request"
  quietly openssl ecparam -name prime256v1 -genkey -noout -out "$new/$1.key"
  quietly openssl req -new -config "$new/request" -key "$new/$1.key" -out "$new/$1.csr"
}

sign() {
  name=$1
  printf '%b\n' "$2" >"$new/extensions"
  shift 2
  quietly openssl x509 -req -sha256 -days $DAYS -set_serial "0x01$(openssl rand -hex 15)" \
    -in "$new/$name.csr" -extfile "$new/extensions" -out "$new/$name.crt" "$@"
}

if [ -f ca.crt ]; then
  [ -f ca.key ] || fail "$folder has ca.crt but no ca.key; bring the key back, or start in an empty folder"
  cp ca.crt ca.key "$new"
else
  request ca
  sign ca 'basicConstraints=critical,CA:TRUE\nkeyUsage=critical,keyCertSign' -signkey "$new/ca.key"
fi

issue() {
  request "$1"
  sign "$1" "keyUsage=critical,digitalSignature\n$2" -CA "$new/ca.crt" -CAkey "$new/ca.key"
}

# etcd is also a client of itself.
issue etcd "extendedKeyUsage=serverAuth,clientAuth\nsubjectAltName=$names"
issue hub "extendedKeyUsage=clientAuth"
mv "$new"/*.crt "$new"/*.key .

echo "For etcd's machine: ca.crt etcd.crt etcd.key"
echo "For each hub:       ca.crt hub.crt hub.key"
echo "Keep ca.key away from the site. They are all in $folder."
