#!/bin/sh
# Installs or upgrades the node from this checkout. Running it again keeps the config, model and outbox.
#
#     sudo systemd/install.sh [BUNDLE | light]
#
# BUNDLE is a model folder to install. With neither, a node that has no model downloads the starter.
set -eu

[ "$(id -u)" = 0 ] || { echo "error: run this with sudo" >&2; exit 2; }
[ $# = 0 ] || [ -f "$1/bundle.json" ] || [ "$1" = light ] || { echo "error: $1 is not a model folder" >&2; exit 2; }
checkout=$(cd "$(dirname "$0")/.." && pwd)
umask 022

"$checkout/scripts/apt-install" python3-venv libportaudio2
id geoat >/dev/null 2>&1 ||
    useradd --system --user-group --groups audio,video --home-dir /var/lib/geoat --shell /usr/sbin/nologin geoat
install -d -o geoat -g geoat -m 700 /var/lib/geoat
install -d -g geoat -m 750 /etc/geoat
[ -e /etc/geoat/geoat.toml ] || install -g geoat -m 640 "$checkout/systemd/geoat.toml" /etc/geoat/

if [ -e /etc/nv_tegra_release ] && getent group render >/dev/null; then
    usermod --append --groups render geoat
fi
"$checkout/scripts/make-venv" /opt/geoat
/opt/geoat/bin/python -m pip install --quiet "$checkout"

# `geoat-service doctor` and the like run as the service does: its user, config and state.
cat >/usr/local/sbin/geoat-service <<'END'
#!/bin/sh
exec setpriv --reuid geoat --regid geoat --init-groups env HOME=/var/lib/geoat XDG_CACHE_HOME=/var/lib/geoat/cache \
    GEOAT_STATE_DIR=/var/lib/geoat GEOAT_CONFIG=/etc/geoat/geoat.toml /opt/geoat/bin/geoat-edge "$@"
END
chmod 755 /usr/local/sbin/geoat-service

if [ $# -gt 0 ] && [ -f "$1/bundle.json" ]; then
    copy=$(mktemp -d) # the service's user may not be able to read the original
    trap 'rm -rf "$copy"' EXIT
    cp -RL "$1/." "$copy"
    chown -R geoat "$copy"
    (cd / && /usr/local/sbin/geoat-service model install "$copy")
elif [ $# -gt 0 ]; then
    (cd / && /usr/local/sbin/geoat-service model install light)
fi
(cd / && /usr/local/sbin/geoat-service model info)

first_time=true
[ ! -e /etc/systemd/system/geoat.service ] || first_time=false
install -m 644 "$checkout/systemd/geoat.service" /etc/systemd/system/
systemctl --quiet enable geoat
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart geoat
fi
if $first_time; then
    echo "Installed. Edit /etc/geoat/geoat.toml, check with 'sudo geoat-service doctor',"
    echo "then start with 'sudo systemctl start geoat'."
fi
