# shellcheck shell=bash disable=SC2034,SC2154
# An empty venv, made by the image's own Python.
mkdir -p root/{usr,opt} layer
ln -s usr/lib usr/lib64 root/
enter_options=(--ro-bind "$interpreter/usr" /usr)
enter root /usr/bin/python3 -I -B -m venv --without-pip /opt/venv
chmod -R u+w root/opt
mv root/opt layer/
pack layer >"$out"
